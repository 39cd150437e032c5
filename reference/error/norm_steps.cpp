#include "kassay/reference/error/norm_steps.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/error/reductions.h"

namespace kassay {
namespace {

// What may be rounded, in the order of the formula.
enum Step : std::uint32_t {
  kMeasured = 1U << 0,
  kSquares = 1U << 1,
  kTotal = 1U << 2,
  kMean = 1U << 3,
  kEps = 1U << 4,
  kRadicand = 1U << 5,
  kRoot = 1U << 6,
  kFactor = 1U << 7,
  kElements = 1U << 8,
  kCoefficients = 1U << 9,  // gain, bias and xscale
  kNormFirst = 1U << 10,    // v · r
  kGainFirst = 1U << 11,    // v · gain
  kFactorsFirst = 1U << 12,
  kProduct = 1U << 13,
  kY = 1U << 14,
  kZ = 1U << 15,
  kScale = 1U << 16,
};
constexpr std::uint32_t kAllSteps = 2 * kScale - 1;

bool is_usual(std::uint32_t steps) {
  const auto implies = [=](Step a, Step b) { return (steps & a) == 0 || (steps & b) != 0; };
  return implies(kEps, kRadicand) && implies(kMeasured, kElements) &&
         std::popcount(steps & (kNormFirst | kGainFirst | kFactorsFirst)) <= 1;
}

struct Column {
  double v, gain, bias, xscale;
};

struct Spelling {
  [[nodiscard]] double at(Step step, double x) const { return (steps & step) != 0 ? round(x) : x; }

  [[nodiscard]] double total(const double* measured, Index n) const {
    double sum = 0;
    for (Index i = 0; i < n; ++i) {
      const double v = at(kMeasured, measured[i]);
      sum += at(kSquares, v * v);
    }
    return sum;
  }
  [[nodiscard]] double r(double total, double divisor, double eps) const {
    const double radicand = at(kRadicand, at(kMean, at(kTotal, total) / divisor) + at(kEps, eps));
    return at(kFactor, 1 / at(kRoot, std::sqrt(radicand)));
  }
  [[nodiscard]] double y(const Column& column, double r) const {
    const double v = at(kElements, column.v), gain = at(kCoefficients, column.gain);
    const double product = (steps & kGainFirst) != 0      ? round(v * gain) * r
                           : (steps & kFactorsFirst) != 0 ? v * round(r * gain)
                                                          : at(kNormFirst, v * r) * gain;
    return at(kProduct, product) + at(kCoefficients, column.bias);
  }
  [[nodiscard]] double z(const Column& column, double y) const {
    return at(kZ, at(kY, y) * at(kCoefficients, column.xscale));
  }
  [[nodiscard]] double scale(double largest, double qmax, double floor) const {
    return at(kScale, at_least(largest / qmax, floor));
  }

  Rounder round;
  std::uint32_t steps;
};

// The columns of one row.
class Columns {
 public:
  Columns(const NormRows& rows, Index row)
      : v_(of(rows.v, row)),
        gain_(of(rows.gain, row)),
        bias_(of(rows.bias, row)),
        xscale_(of(rows.xscale, row)) {}
  Column operator[](Index i) const {
    return {v_[i], gain_[i], bias_ != nullptr ? bias_[i] : 0, xscale_ != nullptr ? xscale_[i] : 1};
  }

 private:
  static const double* of(const Value& x, Index row) {
    return x.size() == 0 ? nullptr : x.centres() + row % x.extent().rows * x.extent().columns;
  }
  const double *v_, *gain_, *bias_, *xscale_;
};

const double* measured_row(const NormRows& rows, Index row) {
  return rows.measured.centres() + row * rows.measured.extent().columns;
}

// n, unless a known bug has changed the mean square.
double divisor_of(const NormRows& rows, Index row, const Rounder& round) {
  const Index n = rows.v.extent().columns;
  const double divisor = Spelling{round, 0}.total(measured_row(rows, row), n) / rows.mean_square[row].exact;
  return std::fabs(divisor - static_cast<double>(n)) > kU * divisor ? divisor : static_cast<double>(n);
}

}  // namespace

struct NormSample {
  // How many of the row's outputs a spelling gets wrong.
  [[nodiscard]] int misses(const Spelling& spelling, double miscount) const {
    const double r = spelling.r(totals[spelling.steps & (kMeasured | kSquares)], divisor + miscount, eps);
    int count = 0;
    for (const auto& [column, stored] : ys) {
      const double y = spelling.y(column, r);
      count += spelling.round(y_is_z ? spelling.z(column, y) : y) != stored ? 1 : 0;
    }
    if (largest.empty()) return count;
    double most = 0;
    for (const Column& column : largest)
      most = at_least(most, std::fabs(spelling.z(column, spelling.y(column, r))));
    const double own = round_to(scale_type, spelling.scale(most, qmax, scale_floor));
    // An f32 scale shows the last bits of r too, which are worth a few dozen roundings.
    return count + (std::fabs(own - scale) <= roundings(64) * own ? 0 : 1);
  }

  std::array<double, 4> totals;  // by kMeasured and kSquares
  double divisor, eps, qmax, scale_floor;
  std::vector<std::pair<Column, double>> ys;
  bool y_is_z;
  std::vector<Column> largest;
  double scale;
  DType scale_type;
};

SpellingFit::SpellingFit(DType type, Rounding mode) : type_(type), mode_(mode) {}
SpellingFit::~SpellingFit() = default;

void SpellingFit::add(const NormRows& rows, const NormOutputs& outputs) {
  constexpr Index kProbes = 4;
  const auto [count, n] = rows.v.extent();
  const Rounder round(type_, mode_);
  const auto is_off_grid = [round](const Value& x) {
    return x.size() > 0 &&
           count_where(x.size(), [round, v = x.centres()](Index i) { return round(v[i]) != v[i]; }) > 0;
  };
  possible_ |= kSquares | kTotal | kMean | kEps | kRadicand | kRoot | kFactor | kNormFirst | kGainFirst |
               kFactorsFirst;
  if (is_off_grid(rows.v)) possible_ |= kMeasured | kElements;
  if (is_off_grid(rows.gain) || is_off_grid(rows.bias) || is_off_grid(rows.xscale))
    possible_ |= kCoefficients;
  if (rows.bias.size() > 0) possible_ |= kProduct;
  if (!outputs.scales.empty()) possible_ |= kY | kScale | (rows.xscale.size() > 0 ? kZ : kY);
  rows_ += count;
  elements_ += rows.v.size();

  for (Index row = 0; row < count; ++row) {
    if (!is_ordinary(rows.mean_square[row]) || rows.mean_square[row].exact == 0) continue;
    NormSample& sample = samples_.emplace_back(NormSample{.divisor = divisor_of(rows, row, round),
                                                          .eps = rows.eps,
                                                          .qmax = rows.qmax,
                                                          .scale_floor = rows.scale_floor,
                                                          .y_is_z = outputs.y_is_z,
                                                          .scale_type = outputs.scale_type});
    for (std::uint32_t steps = 0; steps < sample.totals.size(); ++steps)
      sample.totals[steps] = Spelling{round, steps}.total(measured_row(rows, row), n);
    const Columns columns(rows, row);
    for (Index probe = 0; !outputs.y.empty() && probe < std::min(kProbes, n); ++probe) {
      // Other columns in each row, and none that is zero.
      Index i = (probe * n / kProbes + std::ssize(samples_)) % n;
      for (Index tried = 1; tried < n && columns[i].v * columns[i].gain == 0; ++tried) i = (i + 1) % n;
      sample.ys.emplace_back(columns[i], outputs.y[row * n + i]);
    }
    if (outputs.scales.empty()) continue;
    const Spelling plain{round, 0};
    const double r = plain.r(sample.totals[0], sample.divisor, rows.eps);
    std::vector<std::pair<double, Index>> sizes;
    for (Index i = 0; i < n; ++i)
      sizes.emplace_back(std::fmin(-std::fabs(plain.z(columns[i], plain.y(columns[i], r))), 0), i);
    std::ranges::partial_sort(sizes, sizes.begin() + std::min(kProbes, n));
    for (Index k = 0; k < std::min(kProbes, n); ++k) sample.largest.push_back(columns[sizes[k].second]);
    sample.scale = outputs.scales[row];
  }
}

bool SpellingFit::has_enough() const {
  return rows_ >= 1024 || (rows_ >= 128 && elements_ >= Index{1} << 22);
}

SpellingFit::Candidate SpellingFit::winner(double miscount) const {
  const Rounder round(type_, mode_);
  std::vector<Candidate> race;
  for (std::uint32_t steps = 0; steps <= kAllSteps; ++steps) {
    if ((steps & ~possible_) == 0 && is_usual(steps)) race.push_back({0, steps});
  }
  // Each round takes twice the rows and a quarter of the spellings, but keeps all that have missed nothing.
  constexpr Index kFinalists = 64;
  for (Index done = 0, next = 4; done < std::ssize(samples_); done = next, next *= 2) {
    for (Candidate& candidate : race) {
      for (Index i = done; i < std::min(next, std::ssize(samples_)); ++i)
        candidate.misses += samples_[i].misses({round, candidate.steps}, miscount);
    }
    std::ranges::stable_sort(race, {}, &Candidate::misses);
    const Index share = std::max(std::ssize(race) / 4, std::min(kFinalists, std::ssize(race)));
    // A row near a tie may cost the true spelling one row's outputs.
    const Index forgiven = std::ssize(samples_.front().ys) + std::ssize(samples_.front().largest) / 4;
    race.resize(std::max<Index>(
        share, std::ranges::count_if(race, [&](const Candidate& c) { return c.misses <= forgiven; })));
  }
  return race.front();
}

NormSpelling SpellingFit::best(Index rows_in_all) const {
  const Rounder round(type_, mode_);
  // A miscounted row can cancel its spelling's own bias, and then resembles a spelling that has none. So find
  // the true spelling in spite of it; the replay counts rightly, and the miscount shows as a bias.
  constexpr Index kMissesNearTies = 24;
  Candidate found = winner(0);
  for (const double miscount : {-1, 1}) {
    if (found.misses <= kMissesNearTies + std::ssize(samples_) / 16) break;
    if (const Candidate other = winner(miscount); other.misses * 4 <= found.misses) found = other;
  }
  // Two spellings that agree on k rows differ in more than 8/k of the rest with a chance of e^-8, and then by
  // one step of r, mostly in either direction.
  const double unseen = 1 - static_cast<double>(rows_) / static_cast<double>(rows_in_all);
  return {round, found.steps, unseen * 8 / static_cast<double>(rows_) * round.ulp(1) / 2};
}

NormReplay::NormReplay(const NormSpelling& fitted, const NormRows& rows)
    : drift_(fitted.drift),
      qmax_(rows.qmax),
      scale_floor_(rows.scale_floor),
      y_(rows.v.size()),
      z_(rows.v.size()) {
  const auto [count, n] = rows.v.extent();
  const Spelling spelling{fitted.round, fitted.steps};
  const Value held = mean_square(rows.sum.without_noise(), Depth::parallel(n));
  for (Index row = 0; row < count; ++row) {
    const double total = spelling.total(measured_row(rows, row), n),
                 divisor = divisor_of(rows, row, fitted.round);
    // What fp32 may do to the sum of squares, with the error of r as one of what is under the root.
    const double doubt = (total > 0 ? radius(held[row]) / held[row].exact : 0) + 4 * kMathError;
    const auto r_at = [&](double error) {
      return spelling.r(total * (1 + error), divisor, rows.eps * (1 + error));
    };
    const double r = r_at(-doubt) <= r_at(doubt) * (1 + 2 * doubt) ? r_at(0) : kNaN;
    const Columns columns(rows, row);
    double largest = 0;
    for (Index i = 0; i < n; ++i) {
      const double y = y_[row * n + i] = spelling.y(columns[i], r);
      largest = at_least(std::fabs(z_[row * n + i] = spelling.z(columns[i], y)), largest);
    }
    scales_.push_back(spelling.scale(largest, qmax_, scale_floor_));
    doubts_.push_back(doubt);
  }
}

// These two scale what is expected, so that a known bug in the quantiser stays in it.
Shifted NormReplay::scales(const Value& scales, const Value& z, const Rounder& store) const {
  const Value largest = max_abs(z.without_noise());
  std::vector<double> replayed;
  for (Index row = 0; row < scales.size(); ++row)
    replayed.push_back(scales_[row] *
                       (scales[row].exact / at_least(largest[row].exact / qmax_, scale_floor_)));
  // The replay knows which element wins the maximum, so only the drift of fp32 is left.
  const auto settled = [&](Index row) {
    return Noise{scales.noise(row).variance(), 0, doubts_[row] * std::fabs(scales[row].exact)};
  };
  return shifted(scales.with_noise(settled), replayed, store);
}

Shifted NormReplay::codes(const Value& codes, const Value& z, const Rounder& store) const {
  std::vector<double> replayed(z_.size());
  fill_values(0, replayed, [&, codes = codes.centres(), z = z.centres()](Index i) {
    return z[i] == 0 ? 0 : at_most(at_least(codes[i] * z_[i] / z[i], -qmax_), qmax_);
  });
  return shifted(codes, replayed, store);
}

Shifted NormReplay::shifted(const Value& expected, std::span<const double> replayed,
                            const Rounder& store) const {
  // A row's roundings are worth about as many errors as it has significands, of which bf16 has this many.
  constexpr Index kErrorsInARow = 128;
  const Value value = expected.with_noise(
      [replayed, drift = drift_, y = expected.centres(), old = Noises(expected)](Index i) {
        return Noise{std::isnan(replayed[i]) ? kInfinity : old[i].own, old[i].shared,
                     old[i].drift + drift * std::fabs(y[i])};
      });
  // Each element weighs as much as it does in the bias test.
  std::vector<double> errors(value.size()), sizes(value.size());
  vector_loop([=, x = Ranges(value), noises = Noises(value), errors = errors.data(), sizes = sizes.data()] {
    KASSAY_INDEPENDENT_ITERATIONS
    for (Index i = 0; i < std::ssize(replayed); ++i) {
      const double y = x[i].exact, step = store.ulp(y), known = store(y) - y, drift = noises[i].drift;
      const double weight =
          1 / std::sqrt(noises[i].variance() + drift * drift + at_least(step * step / 12, known * known));
      const double error = (store(replayed[i]) - y) * std::copysign(weight, y);
      const bool counts =
          (Index{is_ordinary(x[i])} & Index{y != 0} & Index{std::fabs(error) < kInfinity}) != 0;
      errors[i] = counts ? error : 0;
      sizes[i] = counts ? weight * std::fabs(y) : 0;
    }
  });
  const double size = std::reduce(sizes.begin(), sizes.end());
  const auto [rows, n] = value.extent();
  return {value, size > 0 ? std::reduce(errors.begin(), errors.end()) / size : 0,
          static_cast<double>(rows * std::min(n, kErrorsInARow))};
}

}  // namespace kassay
