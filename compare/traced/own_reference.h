// An op of the user's own. Its reference is a function that the Python package traces.
#pragma once

#include <memory>

#include "kassay/compare/traced/arrays.h"

namespace kassay {

class OwnReference {
 public:
  struct Expectations {
    std::vector<ExpectedArray> arrays;
    std::shared_ptr<const void> owner;
  };

  OwnReference() = default;
  OwnReference(const OwnReference&) = delete;
  OwnReference& operator=(const OwnReference&) = delete;
  virtual ~OwnReference() = default;

  // All three throw InputError for inputs that the reference does not take.
  [[nodiscard]] virtual std::map<std::string, Shape> output_shapes(const Problem& problem) const = 0;
  [[nodiscard]] virtual Expectations expect(const Problem& problem, const Variant& variant) const = 0;
  // Searches the sets of roundings, which are too many to list as conventions.
  [[nodiscard]] virtual Verdict judge(const Problem& problem, const TensorMap& outputs, const Rules& rules,
                                      const JudgeOptions& options) const = 0;
};

// Sets the op's conventions and its oracle.
void adopt_reference(Op& op, std::shared_ptr<const OwnReference> reference);

// Adds what the numbers say to `verdict`, and gives a variant that admits every set of roundings.
Variant judge_by_reference(const Problem& problem, const Observed& observed, const JudgeOptions& options,
                           Verdict& verdict);

}  // namespace kassay
