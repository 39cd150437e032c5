#include "kassay/compare/judge/bias.h"

#include <algorithm>
#include <utility>

namespace kassay {
namespace {

// A rounding's error averages to nothing only over evenly spread significands, and a 16-bit type has few.
// Fitted: see docs/judging.md.
constexpr double kUnevenSignificands = 0.02;

// The variance of Σ z·sign(exact) from what rows share within and among themselves.
double shared_variance(const NoiseRows& by_kinship) {
  double total = 0, of_kin = 0;
  for (std::size_t i = 0; i < by_kinship.size(); ++i) {
    const NoiseRow& row = *by_kinship[i];
    // A row's largest eigenvalue is at most 1/√freedom. The last rounding has no part in it.
    const double eigenvalue = row.independent ? at_least(1 / row.freedom - 1 / row.distinct, 0)
                                              : row.unrounded_share / std::sqrt(row.freedom);
    of_kin +=
        row.count * std::sqrt(row.aligned * row.sharers * eigenvalue + row.shift_spread * row.shift_spread);
    if (i + 1 < by_kinship.size() && by_kinship[i + 1]->kinship == row.kinship) continue;
    total += of_kin * of_kin;
    of_kin = 0;
  }
  return total;
}

}  // namespace

void EqualValues::merge(const EqualValues& other) {
  std::ranges::transform(counters_, other.counters_, counters_.begin(), std::plus());
}

double EqualValues::squared_counts() const {
  double largest = 0;
  for (int sketch = 0; sketch < kSketches; ++sketch) {
    double sum = 0;
    for (const Index counter : std::span(counters_).subspan(sketch * kCounters, kCounters))
      sum += static_cast<double>(counter) * static_cast<double>(counter);
    largest = std::max(largest, sum);
  }
  return largest;
}

void BiasLedger::add_shifts(std::span<const double> shifts, const NoiseRow& row) {
  shifted_.resize(std::max(shifted_.size(), shifts.size()));
  for (std::size_t way = 0; way < shifts.size(); ++way)
    shifted_[way] += std::llround(shifts[way] * row.gain * row.count * kUnit);
}

void BiasLedger::merge(const BiasLedger& other) {
  equal_values.merge(other.equal_values);
  shifted_.resize(std::max(shifted_.size(), other.shifted_.size()));
  for (std::size_t way = 0; way < other.shifted_.size(); ++way) shifted_[way] += other.shifted_[way];
}

void BiasLedger::pool(const NoiseRows& all, NoiseFigures& figures) const {
  const NoiseRows rows =
      sorted_by(all, [](const NoiseRow& row) { return std::pair(row.kinship, row.first); });
  const double shared = shared_variance(rows);
  double count = 0, bias = 0, rounding = 0, truncation = 0, drift = 0;
  for (const NoiseRow* row : rows) {
    count += row->count;
    bias += row->bias * row->count;
    rounding += row->rounding_bias * row->count;
    truncation += row->truncation_bias * row->count;
    drift += row->drift * row->count;
  }
  // Noise moves the last rounding's bias from that of a perfect kernel towards its mean.
  double least = std::min({0.0, rounding, truncation}), most = std::max(0.0, rounding);
  if (!shifted_.empty()) {
    least += static_cast<double>(std::ranges::min(shifted_)) / kUnit;
    most += static_cast<double>(std::ranges::max(shifted_)) / kUnit;
  }
  figures.bias = (bias - std::clamp(bias, least, most)) / count;
  const double variance = shared + std::max(equal_values.squared_counts(), count);
  figures.bias_margin = tail_limit(3) * std::sqrt(variance) / count;
  // Most of a truncating kernel's drift is its truncations, and those make no value larger.
  if (truncation < 0 && figures.bias > 0) drift = 0;
  figures.bias_limit = figures.bias_margin + drift / count + kUnevenSignificands;
}

}  // namespace kassay
