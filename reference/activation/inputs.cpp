#include "kassay/reference/activation/inputs.h"

#include <array>

#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/cases/patterns.h"
#include "kassay/reference/formats/codec.h"

namespace kassay::activation {
namespace {

// Both take the flat index of the output.
using ValueAt = std::function<double(Index)>;
struct Halves {
  ValueAt gate, up;
  double scale;
};

// Each 8-bit code, the tie above it, and the 16-bit neighbours of that tie; then values past the largest
// code.
double around_codes(DType q, DType t, Index i) {
  constexpr std::array kPastMax{1.0, 1.02, 1.05, 1.125};
  const Index nudge = i / 256 % 4;
  const double value = decode(q, i % 256);
  if (!std::isfinite(value)) return (i % 512 < 256 ? 1 : -1) * format_of(q).max * kPastMax[i / 512 % 4];
  if (nudge == 0) return value;
  const double tie = value + std::copysign(Rounder(q).ulp(value) / 2, value);
  return tie + static_cast<double>(nudge - 2) * Rounder(t).ulp(tie);
}

// Half of them lie on ±limit or within two steps of it, and the rest anywhere up to twice as far.
double around_limit(DType t, double limit, Random random, Index i) {
  const Index kind = random.fork(0).below(i, 10);
  if (kind >= 5) return random.uniform(i, -2, 2) * limit;
  return random.sign(i) * (limit + static_cast<double>(kind - 2) * Rounder(t).ulp(limit));
}

Halves halves(const CaseBuilder& b) {
  const DType t = b.dtype("T");
  const Random g = b.random("gate"), u = b.random("up");
  const Index first_code = b.setting("part") * element_count(Shape{b.setting("m"), b.setting("n")});
  // Ordinary products reach about 10, so a few saturate.
  const double scale = is_scaled(b.op()) ? g.uniform(-1, 6, 12) / format_of(b.dtype("Q")).max : 1;
  const ValueAt normal_up = [u](Index i) { return u.normal(i); };

  if (b.pattern() == "every" || b.pattern() == "nonfinite") {
    const auto code = b.pattern() == "every" ? finite_code : nonfinite_code;
    return {[=](Index i) { return code(t, first_code + i); }, normal_up, scale};
  }
  if (b.pattern() == "magnitudes") {
    const auto spread = [t](Random random) {
      return [=](Index i) { return any_magnitude(t, random, i / 16) * random.fork(0).uniform(i, -1, 1); };
    };
    return {spread(g), spread(u), -scale};
  }
  if (b.pattern() == "outliers") {
    const auto tailed = [](Random random) {
      return [=](Index i) {
        const Index doublings = random.fork(0).below(i, 32);
        return random.normal(i) * (doublings < 5 ? static_cast<double>(4 << doublings) : 2);
      };
    };
    return {tailed(g), tailed(u), scale};
  }
  if (b.pattern() == "specials") {
    const auto sprinkled = [t](Random random) {
      return [=](Index i) {
        return random.fork(0).below(i, 3) == 0 ? special_value(t, random, i) : random.normal(i);
      };
    };
    return {sprinkled(g), sprinkled(u), scale};
  }
  if (b.pattern() == "ties") {
    // silu(32) is 32 in fp32, and the scale is a power of two, so u reaches the cast as it is.
    return {[](Index) { return 32.0; }, [t, q = b.dtype("Q")](Index i) { return around_codes(q, t, i); }, 32};
  }
  if (b.pattern() == "limits") {
    const auto near = [t, limit = at_most(b.values().real("limit"), 1024)](Random random) {
      return [=](Index i) { return around_limit(t, limit, random, i); };
    };
    return {near(g), near(u), scale};
  }
  return {{}, {}, scale};
}

void generate(CaseBuilder& b) {
  const Index n = b.setting("n");
  b.dim("m", b.setting("m"));
  b.dim("n", n);
  Halves from = halves(b);
  b.fill("scale", each([scale = from.scale](Index) { return scale; }));
  // The halves take turns in runs of so many columns.
  const Index run = is_clamped(b.op()) && b.values().flag("interleaved") ? 1 : n;
  if (!from.gate) {
    // With a clamp, about one value in twelve meets it.
    const double deviation = is_clamped(b.op()) ? 4 : 2;
    const Random x = b.random("x");
    b.fill("x", normal_values(x, deviation));
    const auto half = [=](Index which) {
      return [=](Index i) { return deviation * x.normal(i + (i / run + which) * run); };
    };
    from = {half(0), half(1)};
  } else if (is_gated(b.op())) {
    b.fill("x", each([=](Index i) {
             return (i / run % 2 == 0 ? from.gate : from.up)(i / (2 * run) * run + i % run);
           }));
  } else {
    b.fill("x", each(from.gate));
  }
  b.fill("gate", each(from.gate));
  b.fill("up", each(from.up));
}

}  // namespace

void add_inputs(Op& op) {
  op.settings = {integer_knob("m", "4", "Rows."), integer_knob("n", "1024", "Columns of the output."),
                 integer_knob("part", "0", "Which run of m·n codes `every` and `nonfinite` take.", 0, 16383)};
  op.patterns = {
      {"normal", is_clamped(op) ? "Normal values with deviation 4." : "Normal values with deviation 2."},
      {"every", "Each finite code of T in turn.", "range"},
      {"magnitudes", "Each run of 16 values has its own power of two, over all of T.", "range"},
      {"specials", "NaN, infinities, zeros and extremes among normal values.", "specials"},
      {"nonfinite", "Each NaN and infinity code of T in turn.", "specials"},
      {"outliers", "Normal values, of which one in six is up to 32 times as large."}};
  if (is_scaled(op))
    op.patterns.push_back({"ties", "Each fp8 code, each tie and its neighbours, and overflow."});
  if (is_clamped(op))
    op.patterns.push_back({"limits", "Values on the limit, beside it and up to twice as far."});
  op.generate = generate;
}

}  // namespace kassay::activation
