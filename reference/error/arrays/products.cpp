#include "kassay/reference/error/arrays/products.h"

#include <algorithm>
#include <atomic>

#include "kassay/reference/error/arrays/spread.h"
#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/error/gemm/fp8_unit.h"
#include "kassay/reference/error/matrix_unit.h"
#include "kassay/reference/error/rounding_point.h"
#include "kassay/reference/support/parallel.h"

namespace kassay::arrays {
namespace {

// A bound that holds for a whole row counts as this many deviations of a shared error. In that form it can
// cancel in a signed sum, as it does in the kernel.
constexpr double kBoundInDeviations = 4;

// The worst case of one run of Hopper's fp8 unit.
constexpr double kFp8Error = kFp8Run / kFp8Products * (kFp8Products + 2) * kFp8Step;

// What the map is given of one factor. Elements that are not ordinary count as 0, except in of_all().
class Terms {
 public:
  explicit Terms(const Factor& factor, Index terms)
      : factor_(factor), root_terms_(std::sqrt(static_cast<double>(terms))) {
    std::atomic<bool> special = false, wide = false;
    for_each_piece([&](Index first, Extent extent) {
      const Value x = bounds(first, extent);
      if (!x.ordinary()) special = true;
      const auto is_wide = [v = Ranges(x)](Index i) { return every(is_ordinary(v[i]), v[i].lo < v[i].hi); };
      if (!wide && !x.exact() && count_where(x.size(), is_wide) > 0) wide = true;
    });
    has_specials_ = special;
    exact_ = !wide;
    centre_ = !has_specials_ && factor.value.is_dense() ? Fields(1, 0, factor.value.data)
                                                        : of_bounds([](Interval v) { return v.exact; });
  }

  [[nodiscard]] bool exact() const { return exact_; }
  [[nodiscard]] bool has_specials() const { return has_specials_; }
  [[nodiscard]] const Fields& centre() const { return centre_; }

  template <class At>
  [[nodiscard]] Fields of_all(At at) const {
    return made([&](Index first, Extent extent, double* out) {
      const Value x = bounds(first, extent);
      fill_values(0, {out, static_cast<std::size_t>(x.size())},
                  [at, v = Ranges(x)](Index i) { return at(v[i]); });
    });
  }
  template <class At>
  [[nodiscard]] Fields of_bounds(At at) const {
    return of_all([at](Interval v) { return pick(is_ordinary(v), at(v), 0); });
  }
  // at(centre, noise, repeats)
  template <class At>
  [[nodiscard]] Fields of_noise(At at) const {
    return made([&](Index first, Extent extent, double* out) {
      const Value x = factor_.value.read(first, extent).with_noise();
      const Value counts =
          factor_.repeats ? factor_.repeats->read(first, extent) : Value(1).broadcast(extent);
      fill_values(0, {out, static_cast<std::size_t>(x.size())},
                  [at, repeats = counts.centres(), v = Ranges(x), noises = Noises(x)](Index i) {
                    return pick(is_ordinary(v[i]), at(v[i].exact, noises[i], repeats[i]), 0);
                  });
    });
  }

  [[nodiscard]] Fields variance() const {
    return of_noise([](double, Noise noise, double m) {
      return m * noise.variance() +
             noise.drift * noise.drift * at_least(m / (kBoundInDeviations * kBoundInDeviations), 1);
    });
  }
  // A drift may follow the signs of the elements.
  [[nodiscard]] Fields shared() const {
    return of_noise([](double centre, Noise noise, double) {
      return merged(noise.shared, std::copysign(noise.drift / kBoundInDeviations, centre));
    });
  }
  // Or it has one sign. And the mean of the elements' own errors is common to all results whose weights do.
  [[nodiscard]] Fields level() const {
    return of_noise([root = root_terms_](double, Noise noise, double m) {
      return std::sqrt(m * noise.own) / root + noise.drift / kBoundInDeviations;
    });
  }

 private:
  [[nodiscard]] Value bounds(Index first, Extent extent) const {
    ArrayView plain = factor_.value;
    plain.fields = std::min(plain.fields, kIntervalFields);
    return plain.read(first, extent);
  }

  template <class Visit>
  void for_each_piece(Visit visit) const {
    constexpr Index kTermsAtOnce = 4096;
    const Index size = factor_.value.size();
    parallel_for(ceil_div(size, kTermsAtOnce), [&](Index piece) {
      visit(piece * kTermsAtOnce, Extent{1, std::min(kTermsAtOnce, size - piece * kTermsAtOnce)});
    });
  }

  template <class Fill>
  [[nodiscard]] Fields made(Fill fill) const {
    Fields out(1, factor_.value.size());
    for_each_piece([&](Index first, Extent extent) { fill(first, extent, out[0] + first); });
    return out;
  }

  const Factor& factor_;
  double root_terms_;
  Fields centre_;
  bool has_specials_ = false, exact_ = true;
};

// The arrays that the errors of the results follow from. Those that do not apply stay empty.
class Sums {
 public:
  Sums(const Terms& a, const Terms& b, const ProductForm& form, const BilinearMap& map) : form_(form) {
    const auto apply = [&](const Fields& x, const Fields& y) { return map(x[0], y[0]); };
    const auto of_both = [&](auto at) { return apply(a.of_bounds(at), b.of_bounds(at)); };
    const auto square = [](Interval v) { return v.exact * v.exact; };
    centre_ = apply(a.centre(), b.centre());
    size_ = widest_ = of_both([](Interval v) { return std::fabs(v.exact); });
    if (!a.exact() || !b.exact())
      widest_ = of_both([](Interval v) { return std::fabs(v.exact) + radius(v); });
    if (form.rounded_partials > 0 || form.accumulator == Accumulator::Fp8Unit) squares_ = of_both(square);
    if (form.rounded_partials > 0 && form.accumulator == Accumulator::Adder)
      nonzero_terms_ = of_both([](Interval v) { return pick(magnitude(v) > 0, 1, 0); });
    const double chance = form.summed_later ? kInfinity : at_least(static_cast<double>(form.terms) / 9, 16);
    if (!a.exact()) {
      const Fields weights =
          b.exact() ? b.of_bounds(square)
                    : b.of_noise([](double v, Noise noise, double) { return v * v + noise.variance(); });
      passed_.push_back({apply(a.variance(), weights), apply(a.shared(), b.centre()),
                         apply(a.level(), b.centre()), chance});
    }
    if (!b.exact()) {
      passed_.push_back({apply(a.of_bounds(square), b.variance()), apply(a.centre(), b.shared()),
                         apply(a.centre(), b.level()), chance});
    }
    if (a.has_specials() || b.has_specials()) find_specials(a, b, apply);
  }

  [[nodiscard]] Value at(Span part) const {
    Value result = bounds(part);
    if (ieee_.count() > 0) {
      result = result.replaced([&](Index i, Interval plain) {
        const Index at = part.begin + i;
        return marks_of_a_[0][at] + marks_of_b_[0][at] > 0 ? special_answer(at) : plain;
      });
    }
    result = with_noise_of_additions(result, part.begin);
    for (const Passed& passed : passed_) result = with_noise_passed(result, passed.from(part.begin));
    if (!form_.related || passed_.size() < 2) return result;
    return result.with_noise(
        [a = passed_[0].from(part.begin), b = passed_[1].from(part.begin), noises = Noises(result)](Index i) {
          const Noise old = noises[i];
          return Noise{old.own + 2 * std::sqrt(a[i].variance()) * std::sqrt(b[i].variance()), old.shared,
                       old.drift};
        });
  }

 private:
  struct PassedNoises {
    Noise operator[](Index i) const {
      const double all = at_least(variance[i], 0);
      // Weights of random signs give a level too. It counts in a later sum, but is no more common to the
      // results than their own errors are, and would blunt the bias test.
      const double counted = pick(level[i] * level[i] * chance <= all, 0, level[i]);
      // Where the weights have one sign, so must the deviation, or it would cancel in a later sum.
      const double sign = pick(16 * counted * counted > all, counted, shared[i] + counted);
      const double common = std::copysign(std::sqrt(shared[i] * shared[i] + counted * counted), sign);
      return {at_least(all - common * common, 0), common};
    }
    const double *variance, *shared, *level;
    double chance;
  };
  // What the errors of one factor come to.
  struct Passed {
    [[nodiscard]] PassedNoises from(Index first) const {
      return {variance[0] + first, shared[0] + first, level[0] + first, chance};
    }
    Fields variance, shared, level;
    double chance;  // A level whose square is this many times below the variance is left out.
  };
  // Marks that a sum of indicators can tell apart. The gravest counts.
  enum Mark : std::uint8_t { kPlain, kInfinite, kUnbounded, kUndefined, kNotANumber };

  // More than any count of lesser marks.
  static double weight_of(Mark mark) { return std::ldexp(1, 64 * (mark - 1)); }

  static Mark mark_of(Interval v) {
    const State state = state_of(v);
    if (state == State::Ordinary) return kPlain;
    if (state == State::NaN || state == State::AnyValue)
      return state == State::NaN ? kNotANumber : kUndefined;
    return state == State::Infinite ? kInfinite : kUnbounded;
  }

  template <class Apply>
  void find_specials(const Terms& a, const Terms& b, Apply apply) {
    const auto weight = [](Interval v) { return mark_of(v) == kPlain ? 0 : weight_of(mark_of(v)); };
    const auto one = [](Interval) { return 1.0; };
    marks_of_a_ = apply(a.of_all(weight), b.of_all(one));
    marks_of_b_ = apply(a.of_all(one), b.of_all(weight));
    // An infinity times a factor of unknown sign may be anything.
    const auto ieee = [](Interval v) { return v.lo > 0 ? v.hi : v.hi < 0 ? v.lo : 0; };
    ieee_ = apply(a.of_all(ieee), b.of_all(ieee));
    exact_ = a.exact() && b.exact();
  }

  [[nodiscard]] Interval special_answer(Index i) const {
    const double marks = marks_of_a_[0][i] + marks_of_b_[0][i], ieee = ieee_[0][i];
    if (marks >= weight_of(kNotANumber)) return kMustBeNaN;
    if (marks >= weight_of(kUndefined)) return kAnyValue;
    if (marks >= weight_of(kUnbounded)) return unjudged();
    // A compensated or rescaled sum turns an infinity into NaN.
    return std::isinf(ieee) ? or_nan(exactly(ieee)) : exact_ ? kMustBeNaN : unjudged();
  }

  [[nodiscard]] RoundingPoint partial() const { return {Rounds::Blind, form_.partial_type}; }

  // Each product and each partial sum may be flushed.
  [[nodiscard]] double underflow() const {
    return kF32MinNormal * static_cast<double>(2 * form_.terms) +
           static_cast<double>(form_.rounded_partials) * partial().absolute_error();
  }

  [[nodiscard]] Value bounds(Span part) const {
    const Extent extent{1, part.end - part.begin};
    const double *centre = centre_[0] + part.begin, *size = size_[0] + part.begin,
                 *widest = widest_[0] + part.begin;
    if (form_.accumulator == Accumulator::Integer)
      return Value::of(extent, [=](Index i) { return around(centre[i], widest[i] - size[i]); });
    const double of_unit =
        dot_error(form_.terms) + (form_.accumulator == Accumulator::Fp8Unit ? kFp8Error : 0);
    // In any order, m terms take m - 1 additions, so the start of a running sum is nearly exact.
    const bool counted = nonzero_terms_.count() > 0;
    const double* terms = counted ? nonzero_terms_[0] + part.begin : widest;
    return Value::of(extent, [=, most = static_cast<double>(form_.rounded_partials),
                              step = partial().relative_error(), lost = underflow()](Index i) {
      const double relative = of_unit + step * pick(counted, at_least(terms[i] - 1, 0), most);
      const double reach = at_least(widest[i] - size[i], 0) + relative * widest[i] + at_most(lost, widest[i]);
      return pick(widest[i] * (1 + relative) > kF32Max, unjudged(centre[i]),
                  flushed(around(centre[i], reach)));
    });
  }

  [[nodiscard]] Value with_noise_of_additions(const Value& bounds, Index first) const {
    if (form_.accumulator == Accumulator::Integer) return bounds.with_noise([](Index) { return Noise(); });
    const double *centre = centre_[0] + first, *widest = widest_[0] + first;
    // One chain whose partial sums are as large as they can be: √terms roundings of u·Σ|ab|/3, and 3 more for
    // the few terms of a step. Errors line up where the terms share a sign, up to the worst case.
    const double chain = (std::sqrt(static_cast<double>(form_.terms)) + 3) * kU / 3;
    Value result =
        bounds.with_noise([=, aligned = dot_error(form_.terms) / kReach, lost = underflow()](Index i) {
          const double sigma = chain * widest[i];
          return Noise{sigma * sigma, aligned * centre[i], at_most(lost, widest[i])};
        });
    if (squares_.count() == 0) return result;
    // An fp8 unit's cut is uniform below a step of the partial sum, which reaches √128 terms.
    const bool is_fp8 = form_.accumulator == Accumulator::Fp8Unit;
    const double cuts = is_fp8 ? kFp8Step * kFp8Step * 4 * kFp8Products / 3 : 0,
                 u = partial().relative_error();
    const double partials = static_cast<double>(form_.rounded_partials) * kRoundingVariance * u * u;
    // The cuts shrink a result by kFp8Error only if the partial sums are as large as Σ|ab|. Terms of random
    // signs take them to 2√128 of 128 terms, and the share of one sign adds to that.
    const double wander = 2 / std::sqrt(kFp8Run);
    return result.with_noise([=, worst = is_fp8 ? kFp8Error / kReach : 0, squares = squares_[0] + first,
                              noises = Noises(result)](Index i) {
      const Noise old = noises[i];
      const double one_sign = pick(widest[i] > 0, std::fabs(centre[i]) / widest[i], 0);
      const double aligned = worst * at_most(wander + one_sign, 1);
      return Noise{old.own + cuts * squares[i] + partials * (squares[i] + centre[i] * centre[i]),
                   old.shared + aligned * centre[i], old.drift};
    });
  }

  static Value with_noise_passed(const Value& x, PassedNoises passed) {
    return x.with_noise([passed, noises = Noises(x)](Index i) {
      const Noise old = noises[i], added = passed[i];
      return Noise{old.own + added.own, merged(old.shared, added.shared), old.drift};
    });
  }

  ProductForm form_;
  Fields centre_, size_, widest_, squares_, nonzero_terms_;
  std::vector<Passed> passed_;
  Fields marks_of_a_, marks_of_b_, ieee_;
  bool exact_ = true;
};

}  // namespace

Array sum_of_products(const Factor& a, const Factor& b, const ProductForm& form, const BilinearMap& map,
                      Index size) {
  const Sums sums(Terms(a, form.terms), Terms(b, form.terms), form, map);
  return made_in_pieces(size, [&](Span part) { return sums.at(part); });
}

}  // namespace kassay::arrays
