#include "kassay/compare/judge/statistics.h"

#include <fmt/core.h>

#include <iterator>

#include "kassay/reference/support/parallel.h"

namespace kassay {

const NoiseRow* Statistics::add(const Expected& expected, std::span<const double> got, DType dtype,
                                Rounding mode) {
  if (!ledger_) ledger_.emplace();
  const auto row = measure_noise(expected, got, dtype, mode, &ledger_->equal_values);
  if (!row) return nullptr;
  ledger_->add_shifts(expected.shifts, *row);
  return &rows_.emplace_back(*row);
}

void Statistics::merge(Statistics other) {
  if (!other.ledger_) return;
  merged_rows_.push_back(std::move(other.rows_));
  std::ranges::move(other.merged_rows_, std::back_inserter(merged_rows_));
  (ledger_ ? *ledger_ : ledger_.emplace()).merge(*other.ledger_);
}

std::optional<NoiseFigures> Statistics::finish(Resolution& resolution, double share) {
  NoiseRows all;
  for (const NoiseRow& row : rows_) all.push_back(&row);
  for (const std::vector<NoiseRow>& rows : merged_rows_) {
    for (const NoiseRow& row : rows) all.push_back(&row);
  }
  if (all.empty()) return std::nullopt;
  NoiseFigures figures;
  NoiseRows distinct;
  // The two set different figures.
  parallel_for(2, [&](Index test) {
    if (test == 0) {
      ledger_->pool(all, figures);
    } else {
      distinct = pool_noise(all, figures);
    }
  });
  resolution.add(distinct, figures, share);
  return figures;
}

std::vector<Finding> noise_findings(const NoiseFigures& noise, const std::string& output,
                                    const Shape& shape) {
  std::vector<Finding> findings;
  if (noise.rms > noise.rms_limit) {
    findings.push_back(
        {"noise", output,
         fmt::format("the error of {} is {:.2f} times the predicted noise over {} rows; the limit is {:.2f}",
                     output, noise.rms, noise.rows, noise.rms_limit)});
  } else if (noise.worst_row_rms > noise.worst_row_limit) {
    findings.push_back(
        {"noise", output,
         fmt::format("the error of the row at {}{} is {:.2f} times the predicted noise; the limit is {:.2f}",
                     output, format_shape(unflatten(noise.worst_row_first, shape)), noise.worst_row_rms,
                     noise.worst_row_limit)});
  }
  if (std::fabs(noise.bias) > noise.bias_limit) {
    findings.push_back(
        {"bias", output,
         fmt::format("{} errs {} zero by {:.3g} σ on average; the limit is {:.3g}", output,
                     noise.bias < 0 ? "toward" : "away from", std::fabs(noise.bias), noise.bias_limit)});
  }
  return findings;
}

}  // namespace kassay
