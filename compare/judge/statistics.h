// The tests that weigh an output's errors together, on the rows that one thread has seen.
#pragma once

#include "kassay/compare/judge/bias.h"
#include "kassay/compare/judge/resolution.h"

namespace kassay {

class Statistics {
 public:
  // Null if the model covers no element of the run. Valid until the next call.
  const NoiseRow* add(const Expected& expected, std::span<const double> got, DType dtype, Rounding mode);
  void merge(Statistics other);
  // Nothing if there was no row. The rows are this share of the output's.
  std::optional<NoiseFigures> finish(Resolution& resolution, double share);

 private:
  std::vector<NoiseRow> rows_;
  std::vector<std::vector<NoiseRow>> merged_rows_;
  std::optional<BiasLedger> ledger_;
};

std::vector<Finding> noise_findings(const NoiseFigures& noise, const std::string& output, const Shape& shape);

}  // namespace kassay
