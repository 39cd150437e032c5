// Small summaries of an output's errors, from which the HTML report draws.
#pragma once

#include <string>
#include <vector>

#include "kassay/reference/formats/tensor.h"

namespace kassay {

struct JudgeOptions;
struct Observed;
struct Problem;
struct Variant;

// An error is counted in bounds: the distance from the exact value to the end of its interval, plus half a
// step for the last rounding. Legal errors fill equal bins up to 1, and wrong ones bins that grow fourfold.
// The last bin also takes unwritten elements and NaN in the wrong place.
inline constexpr int kLegalBins = 20, kErrorBins = kLegalBins + 10;
// The curve has this many equal steps from -kCurveReach to kCurveReach. The outermost take all beyond.
inline constexpr int kCurveSteps = 160;
inline constexpr double kCurveReach = 10;

struct ErrorPicture {
  std::string output;
  std::vector<Index> histogram;  // elements in each bin
  // For an op of one elementwise input: the worst bin at each step of it, as 'A' + bin, or '-' for none.
  std::string curve;
  // For a wrong output, folded to rows and columns: a letter for each cell. '-' was not judged, '.' is right,
  // '1' to '4' have up to so many quarters wrong, and 'u' has an unwritten element.
  std::vector<std::string> map;
  Index rows = 0, columns = 0;
};

// A large output is drawn from a sample of its rows.
std::vector<ErrorPicture> draw_errors(const Problem& problem, const Observed& observed,
                                      const Variant& variant, const JudgeOptions& options, bool failed);

}  // namespace kassay
