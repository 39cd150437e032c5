#include "kassay/compare/judge/tally.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "kassay/reference/formats/codec.h"

namespace kassay {
namespace {

// The common case in one vector loop: expectations within the type's range, all met. False if these elements
// need a closer look.
template <class Round>
bool count_quickly(IntervalView expected, const double* got, const Round round, double max,
                   OutputFigures& counts) {
  struct Counts {
    Index plain, misrounded, single_legal, zero_illegal, nonzero;
  };
  const Counts found = vector_loop([=] {
    Index plain = 0, misrounded = 0, single_legal = 0, zero_illegal = 0, nonzero = 0;
    for (Index i = 0; i < expected.size(); ++i) {
      const Interval x = expected[i];
      const double lo = round(x.lo), hi = round(x.hi), value = round(x.exact);
      plain += Index{got[i] >= lo} & Index{got[i] <= hi} & Index{x.lo >= -max} & Index{x.hi <= max} &
               Index{!std::isnan(value)};
      misrounded += Index{got[i] != value};
      single_legal += Index{lo == hi};
      zero_illegal += Index{lo > 0} | Index{hi < 0};
      nonzero += Index{value != 0};
    }
    return Counts{plain, misrounded, single_legal, zero_illegal, nonzero};
  });
  if (found.plain != expected.size()) return false;
  counts.judged += found.plain;
  counts.misrounded += found.misrounded;
  counts.single_legal += found.single_legal;
  counts.zero_illegal += found.zero_illegal;
  counts.nonzero += found.nonzero;
  return true;
}

// In pieces, because a quantised row has one code that may pass the type's range, and needs the slower
// rounding.
bool count_quickly(const Expected& expected, std::span<const double> got, DType dtype, Rounding mode,
                   OutputFigures& counts) {
  constexpr Index kPiece = 512;
  const Rounder round(dtype, mode);
  const auto nearest = [round](double x) { return round.nearest_in_range(x); };
  for (Index i = 0; i < std::ssize(got); i += kPiece) {
    const IntervalView piece(&expected.exact[i], &expected.lo[i], &expected.hi[i],
                             std::min(kPiece, std::ssize(got) - i));
    if (mode == Rounding::NearestEven && count_quickly(piece, &got[i], nearest, format_of(dtype).max, counts))
      continue;
    if (!count_quickly(piece, &got[i], round, format_of(DType::F64).max, counts)) return false;
  }
  return true;
}

// The position of a stored value among all values of its type.
double ordinal(DType dtype, double value) {
  if (format_of(dtype).is_integer()) return value;
  return std::copysign(static_cast<double>(encode(dtype, std::fabs(value))), value);
}

bool within(const Tolerance& tolerance, DType dtype, double got, double exact, double value) {
  return got == value || std::fabs(got - exact) <= tolerance.atol + tolerance.rtol * std::fabs(exact) ||
         std::fabs(ordinal(dtype, got) - ordinal(dtype, value)) <= tolerance.ulp;
}

// The same for rows that differ only in signs and powers of two, whose errors are the same too.
std::uint64_t identity_of(std::span<const double> exact) {
  std::uint64_t sum = 0;
  for (const double value : exact.first(std::min<std::size_t>(exact.size(), 64)))
    sum += std::isnan(value) ? 0 : significand_of(value);
  return sum;
}

// Counts with the same key make one total.
double sum_of_squared_totals(std::vector<std::pair<std::uint64_t, Index>> counts) {
  std::ranges::sort(counts);
  double sum = 0, total = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    total += static_cast<double>(counts[i].second);
    if (i + 1 < counts.size() && counts[i + 1].first == counts[i].first) continue;
    sum += total * total;
    total = 0;
  }
  return sum;
}

// Enough digits to tell neighbouring values apart.
std::string show(double value, DType dtype) {
  return fmt::format("{:.{}g}", value, bytes_of(dtype) > 2 ? 9 : 6);
}

std::string show_legal(const WrongElement& element, DType dtype) {
  if (std::isnan(element.lo)) return "only NaN is legal";
  const char* or_nan = std::isnan(element.exact) ? " or NaN" : "";
  if (element.lo == element.hi) return fmt::format("only {}{} is legal", show(element.lo, dtype), or_nan);
  return fmt::format("the legal range is [{}, {}]{}", show(element.lo, dtype), show(element.hi, dtype),
                     or_nan);
}

}  // namespace

Tally::Tally(std::string name, TensorType type, const Tensor* tensor, Spans unwritten, Rounding mode,
             const JudgeOptions& options)
    : type_(std::move(type)),
      tensor_(tensor),
      unwritten_(std::move(unwritten)),
      mode_(mode),
      options_(options),
      figures_{std::move(name)} {}

bool Tally::add(const Expected& expected, Index ranks, const std::function<void(const JudgedRun&)>& visit) {
  const Index misrounded_before = figures_.misrounded;
  OutputFigures of_rank_0;
  bool right = judge_run(expected, of_rank_0, visit);
  add_counts(of_rank_0);
  // A rank with the bits of a right one is right.
  const bool bits_decide = right && !visit && unwritten_.empty();
  for (Index rank = 1; rank < ranks; ++rank) {
    Expected own = expected;
    own.first += tensor_->size() / ranks * rank;
    if (bits_decide && same_bits(expected.first, own.first, std::ssize(own.exact))) {
      add_counts(of_rank_0);
      continue;
    }
    OutputFigures counts;
    right = judge_run(own, counts, visit) && right;
    add_counts(counts);
  }
  if (figures_.misrounded > misrounded_before)
    misrounded_by_row_.emplace_back(identity_of(expected.exact), figures_.misrounded - misrounded_before);
  return right;
}

void Tally::merge(const Tally& other) {
  add_counts(other.figures_);
  for (const Kind kind : {kOutside, kNonFinite, kUnwritten}) note_wrong(kind, other.wrong_[kind]);
  rows_.insert(rows_.end(), other.rows_.begin(), other.rows_.end());
  misrounded_by_row_.insert(misrounded_by_row_.end(), other.misrounded_by_row_.begin(),
                            other.misrounded_by_row_.end());
}

bool Tally::same_bits(Index first, Index other, Index count) const {
  const std::byte* bits = tensor_->data();
  const Index width = bytes_of(type_.dtype);
  return bits != nullptr && std::memcmp(bits + first * width, bits + other * width, count * width) == 0;
}

bool Tally::judge_run(const Expected& expected, OutputFigures& counts,
                      const std::function<void(const JudgedRun&)>& visit) {
  if (tensor_ != nullptr) {
    stored_.resize(expected.exact.size());
    tensor_->read(expected.first, stored_);
  }
  const std::span<const double> got = tensor_ != nullptr ? stored_ : expected.derived;

  const bool plain = !visit && !options_.tolerance && unwritten_.empty();
  const bool right = (plain && count_quickly(expected, got, type_.dtype, mode_, counts)) ||
                     count_carefully(expected, got, counts, visit);
  const bool noisy = !expected.sigma.empty() && options_.statistics && !options_.tolerance;
  const auto row = noisy ? measure_noise(expected, got, type_.dtype, mode_) : std::nullopt;
  if (row) rows_.push_back(*row);
  return right;
}

void Tally::add_counts(const OutputFigures& counts) {
  for (const auto count :
       {&OutputFigures::judged, &OutputFigures::outside_domain, &OutputFigures::misrounded,
        &OutputFigures::single_legal, &OutputFigures::zero_illegal, &OutputFigures::nonzero}) {
    figures_.*count += counts.*count;
  }
}

bool Tally::count_carefully(const Expected& expected, std::span<const double> got, OutputFigures& counts,
                            const std::function<void(const JudgedRun&)>& visit) {
  const Index size = std::ssize(got);
  const Rounder round(type_.dtype, mode_);
  counts = {};
  std::vector<std::uint8_t> unwritten(size), is_wrong(size);
  for (const Span& span : clipped(unwritten_, {expected.first, expected.first + size})) {
    std::fill(unwritten.begin() + (span.begin - expected.first),
              unwritten.begin() + (span.end - expected.first), 1);
  }
  std::vector<double> lo(size), hi(size);
  std::array<Wrong, kKinds> wrong;
  for (Index i = 0; i < size; ++i) {
    const double exact = expected.exact[i], value = round(exact);
    lo[i] = round(expected.lo[i]);
    hi[i] = round(expected.hi[i]);
    // An integer has no way to say NaN.
    if ((expected.lo[i] == -kInfinity && expected.hi[i] == kInfinity) ||
        (std::isnan(exact) && format_of(type_.dtype).is_integer())) {
      ++counts.outside_domain;
      continue;
    }
    ++counts.judged;
    counts.misrounded += Index{got[i] != value && !std::isnan(exact)};
    counts.single_legal += Index{lo[i] == hi[i] || std::isnan(lo[i])};
    counts.zero_illegal += Index{!(lo[i] <= 0 && hi[i] >= 0)};
    counts.nonzero += Index{value != 0 && !std::isnan(exact)};

    bool legal = got[i] >= lo[i] && got[i] <= hi[i];
    if (options_.tolerance && std::isfinite(exact))
      legal = within(*options_.tolerance, type_.dtype, got[i], exact, value);
    if (std::isnan(got[i])) legal = std::isnan(exact);
    if (legal && unwritten[i] == 0) continue;
    is_wrong[i] = 1;
    Wrong& kind = wrong[unwritten[i] != 0               ? kUnwritten
                        : std::isfinite(got[i] + value) ? kOutside
                                                        : kNonFinite];
    if (kind.count++ > 0) continue;
    kind.first = expected.first + i;
    kind.element = {unflatten(kind.first, type_.shape), got[i], exact, lo[i], hi[i]};
  }
  if (visit) visit({expected, got, lo, hi, is_wrong});
  for (const Kind kind : {kOutside, kNonFinite, kUnwritten}) note_wrong(kind, wrong[kind]);
  return wrong[kOutside].count + wrong[kNonFinite].count + wrong[kUnwritten].count == 0;
}

void Tally::note_wrong(Kind kind, const Wrong& wrong) {
  if (wrong.count == 0) return;
  const Index count = wrong_[kind].count + wrong.count;
  if (wrong_[kind].count == 0 || wrong.first < wrong_[kind].first) wrong_[kind] = wrong;
  wrong_[kind].count = count;
}

Finding Tally::describe(Kind kind) const {
  const WrongElement& element = wrong_[kind].element;
  const std::string where = figures_.name + format_shape(element.index);
  const std::string share = fmt::format("{} of {} elements", wrong_[kind].count, figures_.judged);
  if (kind == kUnwritten) {
    return {"unwritten", figures_.name, fmt::format("{} was never written; {} were not", where, share)};
  }
  const bool plain = kind == kOutside && options_.tolerance;
  const std::string legal = plain ? "that is beyond the tolerance" : show_legal(element, type_.dtype);
  const char* test = kind == kNonFinite           ? "nonfinite"
                     : plain                      ? "tolerance"
                     : bytes_of(type_.dtype) == 1 ? "codes"
                                                  : "interval";
  const std::string exact = std::isnan(element.exact) ? "" : fmt::format(" (exact {:.9g})", element.exact);
  const char* lost = std::isnan(element.lo) ? ": NaN was turned into a number" : "";
  return {test, figures_.name,
          fmt::format("{} = {}, but {}{}{}; {} are wrong", where, show(element.got, type_.dtype), legal,
                      exact, lost, share)};
}

void Tally::test_noise(Trial& trial) {
  const NoiseFigures& noise = figures_.noise.emplace(pool_noise(std::move(rows_), mode_));
  const std::string& name = figures_.name;
  if (figures_.wrong > 0) return;  // The elements say more.
  if (noise.rms > noise.rms_limit) {
    trial.findings.push_back(
        {"noise", name,
         fmt::format("the error of {} is {:.2f} times the predicted noise over {} rows; the limit is {:.2f}",
                     name, noise.rms, noise.rows, noise.rms_limit)});
  } else if (noise.worst_row_rms > noise.worst_row_limit) {
    trial.findings.push_back(
        {"noise", name,
         fmt::format("the error of the row at {}{} is {:.2f} times the predicted noise; the limit is {:.2f}",
                     name, format_shape(unflatten(noise.worst_row_first, type_.shape)), noise.worst_row_rms,
                     noise.worst_row_limit)});
  }
  if (std::fabs(noise.bias) > noise.bias_limit) {
    trial.findings.push_back(
        {"bias", name,
         fmt::format("{} errs {} zero by {:.2f} σ on average; the limit is {:.2f}", name,
                     noise.bias < 0 ? "toward" : "away from", std::fabs(noise.bias), noise.bias_limit)});
  }
}

void Tally::finish(Trial& trial) {
  for (const Kind kind : {kUnwritten, kNonFinite, kOutside}) {
    if (wrong_[kind].count == 0) continue;
    trial.findings.push_back(describe(kind));
    figures_.wrong += wrong_[kind].count;
    const WrongElement& element = wrong_[kind].element;
    if (!figures_.first_wrong || element.index < figures_.first_wrong->index) figures_.first_wrong = element;
  }
  figures_.misrounded_squares = sum_of_squared_totals(std::move(misrounded_by_row_));
  if (!rows_.empty()) test_noise(trial);
  trial.outputs.push_back(figures_);
}

}  // namespace kassay
