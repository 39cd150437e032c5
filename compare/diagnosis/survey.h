// One pass over a failing case. It keeps a bounded record, on which the rest of the diagnosis works.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kassay/compare/diagnosis/footprint.h"
#include "kassay/compare/judge/trial.h"

namespace kassay::diagnosis {

// How far from the exact value a noise model lets an element lie.
inline constexpr double kSigmas = 6;

struct Sample {
  Index flat = 0;
  double got = 0, exact = 0;
  double lo = 0, hi = 0;  // before the last rounding, and within a few σ where there is a noise model
  double sigma = 0;       // 0 without a noise model
  bool wrong = false;     // written, and outside its interval
};

struct OutputSurvey {
  std::string name;
  TensorType type;
  std::vector<std::string> dims;
  bool failed = false;
  Footprint judged, wrong, unwritten;
  Footprint noisy;  // rows far above the predicted noise
  // Judged elements by flat index, in whole runs. Runs that hold wrong elements are kept first.
  std::vector<Sample> samples;
  bool has_every_wrong = true;

  // Null if the element was not kept.
  [[nodiscard]] const Sample* find(Index flat) const;
  // Those kept of a run of elements.
  [[nodiscard]] std::span<const Sample> samples_of(const Expected& run) const;
  // One value, such as the largest code, fits many a cause by chance.
  [[nodiscard]] bool has_varied_wrong_values() const;
};

struct Failure {
  const Problem& problem;
  const Observed& observed;
  const Variant& variant;
  const JudgeOptions& options;
  Trial trial;
  std::vector<OutputSurvey> outputs;
  // Blocks of the oracle whose elements were kept, from the one with the most wrong elements down.
  std::vector<Index> blocks;

  // Null for an output that was not judged.
  [[nodiscard]] const OutputSurvey* find(std::string_view output) const;
  [[nodiscard]] std::vector<Index> worst_blocks(std::size_t most) const;
  [[nodiscard]] bool has_unwritten() const;
};

Failure survey_failure(const Problem& problem, const Observed& observed, const Variant& variant,
                       const JudgeOptions& options);

}  // namespace kassay::diagnosis
