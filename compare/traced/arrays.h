// Holds outputs against expectations that were worked out beforehand, as those of a traced reference are.
#pragma once

#include <string>
#include <vector>

#include "kassay/compare/judge.h"
#include "kassay/reference/error/arrays/array.h"

namespace kassay {

struct ExpectedArray {
  std::string name;
  arrays::ArrayView value;  // in the shape of the output
};

// The arguments outlive the result.
Oracle oracle_of_arrays(const std::vector<ExpectedArray>& expected, const Problem& problem,
                        const Variant& variant);

// `variant` names the verdict's convention and says how the outputs were rounded. A diagnosis, if the options
// ask for one, describes the wrong elements and names no cause.
Verdict judge_arrays(const std::vector<ExpectedArray>& expected, const Observed& observed,
                     const Variant& variant, const JudgeOptions& options);

}  // namespace kassay
