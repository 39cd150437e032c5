#include "kassay/reference/activation/oracle.h"

#include <algorithm>

#include "kassay/reference/formats/codec.h"

namespace kassay::activation {
namespace {

constexpr Index kBlock = 1024;

// a·b as IEEE arithmetic gives it, for operands that may be NaN or infinite.
Interval special_product(Interval a, Interval b) {
  bool nan = std::isnan(a.exact * b.exact);
  double lo = kInfinity, hi = -kInfinity;
  for (const double p : {a.lo, a.hi, at_most(at_least(0, a.lo), a.hi)}) {
    for (const double q : {b.lo, b.hi}) {
      nan = nan || std::isnan(p * q);
      lo = std::fmin(lo, p * q);
      hi = std::fmax(hi, p * q);
    }
  }
  if (std::isnan(a.lo) || lo > hi) return kMustBeNaN;
  return {nan ? kNaN : a.exact * b.exact, lo, hi};
}

class ActivationOracle {
 public:
  ActivationOracle(Function function, const Problem& problem, const Variant& variant)
      : x_(problem.input("x")),
        n_(problem.dim("n")),
        size_(problem.dim("m") * n_),
        gated_(x_.size() != size_),
        swapped_(variant.is("halves-swapped")),
        second_half_(variant.is("half-aligned-down") ? n_ - n_ % (16 / bytes_of(x_.dtype())) : n_),
        arithmetic_(function, x_.dtype(), variant),
        table_(bytes_of(x_.dtype()) == 2 ? tabulate(arithmetic_).data() : nullptr),
        round_(variant.rounder(x_.dtype())),
        round_gate_(variant.is("round-then-gate") && table_ != nullptr),
        scaled_(problem.has("scale")),
        round_product_(scaled_ && !variant.is("round-once")) {
    if (!scaled_) return;
    const double scale = problem.input("scale").at(0);
    factor_ = variant.is("scale-multiplied") ? scale : 1 / scale;
    qmax_ = problem.parameters.real("qmax");
    q_ = problem.dtype("Q");
    rounds_scaled_ = variant.is("rounds-after-scaling");
    overflows_ = variant.is("no-saturation");
    signs_zero_ = variant.is("negative-zero") && !format_of(q_).has_negative_zero;
  }

  [[nodiscard]] Index blocks() const { return ceil_div(size_, kBlock); }

  void expect(Index block, const Sink& sink) const {
    const Index first = block * kBlock;
    const Index count = std::min(kBlock, size_ - first);
    IntervalRow y = activate(read_half(first, count, swapped_ ? 1 : 0), count);
    if (gated_) {
      Scratch up(count);
      decode(x_.dtype(), read_half(first, count, swapped_ ? 0 : 1).data(), up);
      gate(y, up);
    }
    if (scaled_) y = scale(y);
    sink(y.as("y", first));
  }

 private:
  // The bits of one half of x, for outputs `first` onwards.
  [[nodiscard]] std::vector<std::byte> read_half(Index first, Index count, Index half) const {
    const Index width = bytes_of(x_.dtype());
    std::vector<std::byte> bits(count * width);
    for (Index at = first; at < first + count;) {
      const Index run = gated_ ? std::min(first + count - at, n_ - at % n_) : count;
      x_.read_bits(gated_ ? at + at / n_ * n_ + half * second_half_ : at, run, &bits[(at - first) * width]);
      at += run;
    }
    return bits;
  }

  [[nodiscard]] IntervalRow activate(const std::vector<std::byte>& bits, Index count) const {
    if (table_ != nullptr)
      return look_up(table_, {reinterpret_cast<const std::uint16_t*>(bits.data()), bits.size() / 2});
    Scratch x(count);
    decode(x_.dtype(), bits.data(), x);
    return {count, [&](Index i) { return evaluate(arithmetic_, x[i]); }};
  }

  // Turns f into f·up.
  void gate(IntervalRow& f, const Scratch& up) const {
    if (round_gate_) f.fill([&f, round = round_](Index i) { return rounded(f[i], round); });
    // Two 16-bit values multiply exactly unless the product underflows, so there ties are real.
    const auto held_exactly = [](Interval product) { return flushed(rounded(product, Rounder(DType::F32))); };
    const auto is_special = [&](Index i) {
      return !(std::fabs(f[i].exact + f[i].lo + f[i].hi + up[i]) < kInfinity);
    };
    const auto is_unusual = [&, is_special](Index i) {
      return (Index{is_special(i)} | (Index{std::fabs(up[i]) < kF32MinNormal} & Index{up[i] != 0})) != 0;
    };
    if (count_where(f.size(), is_unusual) > 0) {
      for (Index i = 0; i < f.size(); ++i) {
        const Interval factor = flushed(exactly(up[i])), product = f[i] * factor;
        f.set(i, is_special(i) ? special_product(f[i], factor)
                 : round_gate_ ? held_exactly(product)
                               : in_fp32(product));
      }
    } else if (round_gate_) {
      f.fill([&](Index i) { return held_exactly(f[i] * up[i]); });
    } else {
      f.fill([&](Index i) { return in_fp32(f[i] * up[i]); });
    }
  }

  [[nodiscard]] IntervalRow scale(IntervalRow& product) const {
    if (round_product_)
      product.fill([&product, round = round_](Index i) { return rounded(product[i], round); });
    // A reciprocal and a multiplication.
    IntervalRow y(product.size(), [&product, factor = factor_, qmax = qmax_](Index i) {
      return clamped(in_fp32(product[i] * factor, kMathError + kU), qmax);
    });
    for (Index i = 0; (rounds_scaled_ || overflows_ || signs_zero_) && i < y.size(); ++i)
      y.set(i, miscast(y[i], in_fp32(product[i] * factor_, kMathError + kU)));
    const double limit = kF32Max / std::fmax(1, std::fabs(factor_));
    y.patch([&product, limit](
                Index i) { return !(at_least(std::fabs(product[i].exact), magnitude(product[i])) <= limit); },
            [&](Index i) { return scale_special(product[i]); });
    return y;
  }

  // The known bugs of the cast to fp8.
  [[nodiscard]] Interval miscast(Interval y, Interval unclamped) const {
    const Rounder to_code(q_);
    if (rounds_scaled_) return rounded(y, round_);
    if (signs_zero_) {
      if (!std::signbit(y.exact) || to_code(y.hi) != 0) return y;
      return to_code(y.lo) == 0 ? kMustBeNaN : or_nan(y);
    }
    const double limit = format_of(q_).max + to_code.ulp(format_of(q_).max) / 2;
    if (magnitude(unclamped) < limit) return unclamped;
    if (unclamped.lo <= limit && unclamped.hi >= -limit) return anything(y.exact);
    return format_of(q_).has_infinity ? exactly(y.exact * kInfinity) : kMustBeNaN;
  }

  // An infinity, given or from overflow, may saturate, turn into NaN, or stay where the format has one.
  [[nodiscard]] Interval scale_special(Interval product) const {
    if (std::isnan(product.lo)) return kMustBeNaN;
    const Interval scaled = product * factor_;
    const Interval saturated = clamped(widened(clamped(scaled, 2 * qmax_), kMathError + kU), qmax_);
    const auto overflows = [&](double end) { return end * std::fmax(1, 1 / std::fabs(factor_)) > kF32Max; };
    return {kNaN, overflows(-scaled.lo) ? -kInfinity : saturated.lo,
            overflows(scaled.hi) ? kInfinity : saturated.hi};
  }

  const Tensor& x_;
  Index n_, size_;
  bool gated_, swapped_;
  Index second_half_;
  Arithmetic arithmetic_;
  const Interval* table_;
  Rounder round_;
  bool round_gate_, scaled_, round_product_;
  double factor_ = 1, qmax_ = 0;
  DType q_ = DType::E4M3FN;
  bool rounds_scaled_ = false, overflows_ = false, signs_zero_ = false;
};

}  // namespace

Oracle make_activation_oracle(Function function, const Problem& problem, const Variant& variant) {
  const ActivationOracle oracle(function, problem, variant);
  return {oracle.blocks(), [oracle](Index block, const Sink& sink) { oracle.expect(block, sink); }};
}

}  // namespace kassay::activation
