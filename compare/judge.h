// Expectation + outputs → verdict.
#pragma once

#include <map>
#include <optional>

#include "kassay/compare/judge/policy.h"
#include "kassay/compare/judge/verdict.h"

namespace kassay {

// The plain comparator: |output - exact| ≤ atol + rtol·|exact|, or at most `ulp` steps from the correctly
// rounded result.
struct Tolerance {
  double atol = 0, rtol = 0, ulp = 0;
};

// When only chosen rows are judged. Verdict::judged_share then says how many.
enum class Sampling : std::uint8_t {
  Never,
  PastAMinute,  // for listed cases: where the whole would take longer than that
  Large         // --sample: past 2^29 output elements or 4·10^11 operations
};

struct JudgeOptions {
  Policy policy;
  bool statistics = true;              // the noise and bias tests
  std::optional<Tolerance> tolerance;  // in place of the interval and the statistics
  bool all_conventions = true;         // false: stop at the first that explains the outputs
  bool diagnose = true;
  Sampling sampling = Sampling::Never;
  bool resolution = true;  // false: it is left NaN, which saves a trial of the widest variant
  bool pictures = false;   // Fill in Verdict::pictures.
  // Causes that other cases offer. In place of a diagnosis, Verdict::grounds says what this case makes of
  // them.
  std::vector<std::string> suspects;
};

// What a kernel left behind.
struct Observed {
  TensorMap outputs;
  // Elements known to hold their poison still, by output. They fail unless anything is legal there.
  std::map<std::string, Spans, std::less<>> unwritten;
  // From the checks that only a device run can make.
  std::vector<Finding> findings;
};

// The outputs have the types in problem.outputs, in any shape with as many elements. An optional one
// may be missing.
Verdict judge(const Problem& problem, const Observed& observed, const JudgeOptions& options = {});

// The same for tensors at hand: works out the problem from them. Throws InputError.
Verdict check(const Op& op, const TensorMap& inputs, const TensorMap& outputs, const Values& parameters = {},
              const JudgeOptions& options = {});
// The problem that check() judges. `parameters` win over a preset's.
Problem problem_for(const Op& op, const TensorMap& inputs, const TensorMap& outputs, const Values& parameters,
                    const Policy& policy);

}  // namespace kassay
