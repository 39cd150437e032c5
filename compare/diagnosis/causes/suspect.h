// A possible cause of a failure, in a form that any case of the op can be held against.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kassay/compare/diagnosis/survey.h"

namespace kassay::diagnosis {

struct Suspect {
  enum class Kind : std::uint8_t {
    Convention,
    Bug,
    Allowance,
    Widened,         // `name` is the type that the tensors had before they were saved as f32
    Format,          // the output `name` holds codes of the type `value`
    FormatAndLimit,  // and a limit that was the format's largest value went with the format
    Parameter,
    Input  // `value` is one of input_faults()
  };

  Kind kind;
  std::string name, value;

  // Cause::key
  [[nodiscard]] std::string key() const;
  static Suspect parse(const std::string& key);
};

// The first is that the input is left out.
std::vector<std::string> input_faults();

// The case as it would be if the suspect were the cause.
struct Hypothesis {
  Problem problem;
  Observed observed;
  std::vector<Variant> variants;  // They differ only in how they round.
  std::string claim;              // what follows "Matches"
  std::string instead_of;
};

// Nothing if the suspect does not apply to this case, or the op refuses the case that it would make.
std::optional<Hypothesis> suppose(const Failure& failure, const Suspect& suspect);

// Every accepted way to round, whatever convention is pinned.
std::vector<Variant> unpinned_variants(const Failure& failure);

// What a known bug or an allowance does, as part of a sentence.
std::string clause_of(const Op& op, const Suspect& suspect);

}  // namespace kassay::diagnosis
