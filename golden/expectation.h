// What a golden file says of an output: the oracle's intervals, rounded, and joined over the accepted
// variants.
#pragma once

#include <optional>

#include "kassay/reference/op/problem.h"

namespace kassay {

// The judge's noise test, as far as a file records it.
struct NoiseRule {
  struct Row {
    std::uint64_t identity;  // Rows that share it have the same errors.
    double freedom;
  };

  // The deviation of a stored element, from the oracle's σ.
  double (*stored_sigma)(double sigma, double exact, const Rounder& round, Rounding mode);
  std::optional<Row> (*describe_row)(const Expected& expected, DType dtype);
  // The largest RMS of z over errors worth this many independent ones.
  double (*rms_limit)(double freedom);
};

struct Acceptance {
  std::vector<Variant> variants;  // `value` and `exact` follow the first
  NoiseRule noise;
};

// One run of an output, as the file stores it.
struct GoldenRun {
  std::string output;
  Index first = 0;
  std::vector<double> value, exact, lo, hi;
  std::vector<double> sigma;  // empty where no variant has a noise model
  std::optional<NoiseRule::Row> row;
};

class GoldenOracle {
 public:
  // Both outlive it.
  GoldenOracle(const Problem& problem, const Acceptance& acceptance);

  [[nodiscard]] Index blocks() const { return oracles_.front().blocks; }
  // From any thread. `stretch` moves each end of an interval outwards by this share of its width.
  [[nodiscard]] std::vector<GoldenRun> expect(Index block, double stretch = 0) const;

 private:
  const Problem& problem_;
  const Acceptance& acceptance_;
  const TensorMap no_outputs_;
  std::vector<Oracle> oracles_;
};

// The problem with the parameters that Op::pin_for_golden sets.
Problem pinned_for_golden(const Problem& problem);

}  // namespace kassay
