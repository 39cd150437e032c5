#include "kassay/compare/judge/tally.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "kassay/reference/formats/codec.h"

namespace kassay {
namespace {

// Whether zero is a wrong answer: not so where a subnormal may be flushed, or where any number will do.
bool is_nonzero(Interval x, double value, double largest) {
  return (Index{std::fabs(value) >= kF32MinNormal} & (Index{x.lo != -largest} | Index{x.hi != largest})) != 0;
}

// The common case in one vector loop: expectations within the type's range, all met. False if these elements
// need a closer look.
template <class Round>
bool count_quickly(IntervalView expected, const double* got, const Round round, double max, double largest,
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
      nonzero += Index{is_nonzero(x, value, largest)};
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
  const double largest = format_of(dtype).max;
  const auto nearest = [round](double x) { return round.nearest_in_range(x); };
  for (Index i = 0; i < std::ssize(got); i += kPiece) {
    const IntervalView piece(&expected.exact[i], &expected.lo[i], &expected.hi[i],
                             std::min(kPiece, std::ssize(got) - i));
    if (mode == Rounding::NearestEven && count_quickly(piece, &got[i], nearest, largest, largest, counts))
      continue;
    if (!count_quickly(piece, &got[i], round, format_of(DType::F64).max, largest, counts)) return false;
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

void extend(Spans& spans, Span span) {
  if (spans.empty() || spans.back().end != span.begin) return spans.push_back(span);
  spans.back().end = span.end;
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
      figures_{std::move(name)},
      resolution_(type_) {}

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

void Tally::merge(Tally other) {
  add_counts(other.figures_);
  for (const Kind kind : kEveryKind) note_wrong(kind, other.wrong_[kind]);
  statistics_.merge(std::move(other.statistics_));
  resolution_.merge(other.resolution_);
  unjudged_.insert(unjudged_.end(), other.unjudged_.begin(), other.unjudged_.end());
  blind_.insert(blind_.end(), other.blind_.begin(), other.blind_.end());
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

  const bool noisy = !expected.sigma.empty() && options_.statistics && !options_.tolerance;
  const auto within =
      noisy ? std::optional(within_noise(expected, element_count(type_.shape))) : std::nullopt;
  Expected narrow = expected;
  if (within) {
    const Expected cut = within->as(expected.output, expected.first);
    narrow.lo = cut.lo;
    narrow.hi = cut.hi;
  }
  const bool plain = !visit && !options_.tolerance && unwritten_.empty();
  const bool right = (plain && count_quickly(narrow, got, type_.dtype, mode_, counts)) ||
                     count_carefully(narrow, expected, got, counts, visit);
  if (options_.tolerance) return right;

  const NoiseRow* row = noisy ? statistics_.add(expected, got, type_.dtype, mode_) : nullptr;
  if (options_.resolution) resolution_.add(narrow, mode_);
  if (counts.nonzero > 0 && counts.zero_illegal == 0 &&
      (row == nullptr || std::sqrt(row->gain_square) <= noise_limit(row->freedom, 1))) {
    counts.blind = counts.nonzero;
    // Zero is what a short cut really gives in a gate's tail. For a long sum it never is.
    if (!expected.sigma.empty() && !expected.independent)
      extend(blind_, {expected.first, expected.first + std::ssize(got)});
  }
  return right;
}

void Tally::add_counts(const OutputFigures& counts) {
  for (const auto count : {&OutputFigures::judged, &OutputFigures::outside_domain, &OutputFigures::any_value,
                           &OutputFigures::blind, &OutputFigures::misrounded, &OutputFigures::single_legal,
                           &OutputFigures::zero_illegal, &OutputFigures::nonzero}) {
    figures_.*count += counts.*count;
  }
}

bool Tally::count_carefully(const Expected& expected, const Expected& wide, std::span<const double> got,
                            OutputFigures& counts, const std::function<void(const JudgedRun&)>& visit) {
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
    // An integer or e2m1 has no way to say NaN.
    if ((expected.lo[i] == -kInfinity && expected.hi[i] == kInfinity) ||
        (std::isnan(exact) && !format_of(type_.dtype).has_nan())) {
      ++counts.outside_domain;
      counts.any_value += Index{std::isnan(exact)};
      if (!std::isnan(exact)) extend(unjudged_, {expected.first + i, expected.first + i + 1});
      continue;
    }
    ++counts.judged;
    counts.misrounded += Index{got[i] != value && !std::isnan(exact)};
    counts.single_legal += Index{lo[i] == hi[i] || std::isnan(lo[i])};
    counts.zero_illegal += Index{!(lo[i] <= 0 && hi[i] >= 0)};
    counts.nonzero +=
        Index{is_nonzero({exact, expected.lo[i], expected.hi[i]}, value, format_of(type_.dtype).max)};

    bool legal = got[i] >= lo[i] && got[i] <= hi[i];
    if (options_.tolerance && std::isfinite(exact))
      legal = within(*options_.tolerance, type_.dtype, got[i], exact, value);
    if (std::isnan(got[i])) legal = std::isnan(exact);
    if (legal && unwritten[i] == 0) continue;
    is_wrong[i] = 1;
    const bool in_interval =
        !options_.tolerance && got[i] >= round(wide.lo[i]) && got[i] <= round(wide.hi[i]);
    Wrong& kind = wrong[unwritten[i] != 0                ? kUnwritten
                        : !std::isfinite(got[i] + value) ? kNonFinite
                        : in_interval                    ? kOutlier
                                                         : kOutside];
    if (kind.count++ > 0) continue;
    kind.first = expected.first + i;
    kind.element = {unflatten(kind.first, type_.shape), got[i], exact, lo[i], hi[i]};
  }
  if (visit) {
    const std::vector<double> deviations = expected.deviations();
    Expected shown = wide;
    shown.sigma = deviations;
    shown.drift = shown.shifts = {};
    visit({shown, got, lo, hi, is_wrong});
  }
  for (const Kind kind : kEveryKind) note_wrong(kind, wrong[kind]);
  return std::ranges::all_of(wrong, [](const Wrong& kind) { return kind.count == 0; });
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
  const Index count = wrong_[kind].count + (kind == kOutside ? wrong_[kOutlier].count : 0);
  const std::string share = fmt::format("{} of {} elements", count, figures_.judged);
  if (kind == kUnwritten) {
    return {"unwritten", figures_.name, fmt::format("{} was never written; {} were not", where, share)};
  }
  const bool plain = kind == kOutside && options_.tolerance;
  const std::string legal = plain ? "that is beyond the tolerance" : show_legal(element, type_.dtype);
  const char* test = kind == kNonFinite           ? "nonfinite"
                     : kind == kOutlier           ? "outlier"
                     : plain                      ? "tolerance"
                     : bytes_of(type_.dtype) == 1 ? "codes"
                                                  : "interval";
  const std::string exact = std::isnan(element.exact) ? "" : fmt::format(" (exact {:.9g})", element.exact);
  const char* lost = std::isnan(element.lo) ? ": NaN was turned into a number" : "";
  return {test, figures_.name,
          fmt::format("{} = {}, but {}{}{}; {} are wrong", where, show(element.got, type_.dtype), legal,
                      exact, lost, share)};
}

void Tally::finish(Trial& trial) {
  for (const Kind kind : kEveryKind) {
    if (wrong_[kind].count == 0) continue;
    if (kind != kOutlier || wrong_[kOutside].count == 0) trial.findings.push_back(describe(kind));
    figures_.wrong += wrong_[kind].count;
    const WrongElement& element = wrong_[kind].element;
    if (!figures_.first_wrong || element.index < figures_.first_wrong->index) figures_.first_wrong = element;
  }
  figures_.misrounded_squares = sum_of_squared_totals(std::move(misrounded_by_row_));
  figures_.noise = statistics_.finish(resolution_, trial.judged_share);
  // Elements outside their intervals say more.
  if (figures_.noise && figures_.wrong == wrong_[kOutlier].count) {
    for (Finding& finding : noise_findings(*figures_.noise, figures_.name, type_.shape))
      trial.findings.push_back(std::move(finding));
  }
  figures_.resolution = options_.tolerance || !options_.resolution ? kNaN : resolution_.estimate();
  if (!unjudged_.empty()) trial.unjudged[figures_.name] = normalised(std::move(unjudged_));
  if (!blind_.empty()) trial.blind[figures_.name] = normalised(std::move(blind_));
  trial.outputs.push_back(figures_);
}

}  // namespace kassay
