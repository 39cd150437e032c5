#include "kassay/reference/error/scan/history.h"

#include <bit>
#include <numeric>

#include "kassay/reference/cases/random.h"

namespace kassay::scan {
namespace {

// The share of repeated rows from which the noise model is given up. Fitted; docs/rules.md has the method.
constexpr double kCommon = 1.0 / 8;

// Sign and exponent are left out: they do not change a relative rounding error.
std::uint64_t hash_of(std::span<const double> row) {
  return vector_loop([row] {
    std::uint64_t hash = 0;
    for (std::size_t i = 0; i < row.size(); ++i)
      hash += Random(0).bits(static_cast<Index>(std::bit_cast<std::uint64_t>(row[i]) << 12 >> 12 ^ i << 52));
    return hash;
  });
}

}  // namespace

double DecayHistory::add(double exponent) {
  double& oldest = falls_[next_++ % falls_.size()];
  const double fall = std::isfinite(exponent) ? std::fabs(exponent) : 0, dropped = oldest;
  oldest = fall;
  sum_ += fall - dropped;
  // Start afresh where the subtraction may have cancelled.
  if (dropped > 0x1p10 * sum_) sum_ = std::accumulate(falls_.begin(), falls_.end(), 0.0);
  return sum_;
}

void DecayHistory::skip(const Value& d) {
  for (Index t = 0; t < d.size(); ++t) add(a_ * d[t].exact);
}

std::vector<Step> DecayHistory::take(const Value& d) {
  std::vector<Step> steps;
  for (Index t = 0; t < d.size(); ++t) {
    const double exponent = a_ * d[t].exact;
    memory_ = 1 + memory_ * at_most(std::exp(exponent), 1);
    steps.push_back({d[t], exponent, std::fabs(a_), add(exponent), memory_});
  }
  return steps;
}

void Repeats::add(const Matrix& rows) {
  constexpr std::size_t kRemembered = 1 << 14;
  if (seen_.size() > kRemembered) seen_.clear();
  for (Index t = 0; t < rows.rows(); ++t) {
    const std::uint64_t hash = hash_of(row_of(rows, t));
    const bool constant = rows.cols() > 1 && (rows.row(t) == rows(t, 0)).all();
    repeats_ += Index{!seen_.insert(hash).second || constant};
  }
  count_ += rows.rows();
}

bool Repeats::are_common() const {
  return static_cast<double>(repeats_) > kCommon * static_cast<double>(count_);
}

}  // namespace kassay::scan
