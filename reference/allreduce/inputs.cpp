#include "kassay/reference/allreduce/inputs.h"

#include <array>

#include "kassay/reference/allreduce/ranks.h"
#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/cases/patterns.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::allreduce {
namespace {

// A generator of x from a function of its flat index and of the position within a rank's slice.
template <class ValueAt>
Generator by_position(Index size, ValueAt value_at) {
  return each([=](Index i) { return value_at(i, i % size); });
}

Generator addends(const CaseBuilder& b) {
  const DType t = b.dtype("T");
  const Index world = b.setting("ranks"), size = element_count(Shape{b.setting("m"), b.setting("n")});
  const Random x = b.random("x"), where = b.random("where");

  if (b.pattern() == "integers") {
    // Eight of them stay within bf16's 8 bits.
    return each([=](Index i) { return static_cast<double>(x.below(i, 63) - 31); });
  }
  if (b.pattern() == "one-sign") {
    return by_position(size, [=](Index i, Index at) { return where.sign(at) * x.uniform(i, 0.5, 2); });
  }
  if (b.pattern() == "magnitudes") {
    return by_position(
        size, [=](Index i, Index at) { return any_magnitude(t, where, at / 16) * x.uniform(i, -1, 1); });
  }
  if (b.pattern() == "cancelling" && world > 1) {
    // The pair is so large that adding anything to it rounds, even in fp32.
    const double large = t == DType::F16 ? 0x1p14 : 0x1p20;
    return by_position(size, [=](Index i, Index at) {
      const Index turn = (i / size + where.below(at, world)) % world;
      const Index partner = 1 + where.fork(0).below(at, world - 1);
      if (at % 2 == 1 || (turn != 0 && turn != partner)) return x.normal(i);
      return (turn == 0 ? large : -large) * where.fork(1).uniform(at, 1, 2);
    });
  }
  if (b.pattern() == "zeros") {
    const double tiny = format_of(t).min_subnormal();
    return by_position(size, [=](Index i, Index at) {
      const std::array values{-0.0, -0.0, 0.0, -tiny, x.normal(i), x.normal(i)};
      // Alone, in pairs and in whole packs; then on every rank at once.
      const Index run = std::array{i, i / 2, i / 8, at / 8}[at / 64 % 4];
      return values[where.below(run, values.size())];
    });
  }
  if (b.pattern() == "specials") {
    return each(
        [=](Index i) { return where.below(i, 2 * world) == 0 ? special_value(t, x, i) : x.normal(i); });
  }
  return normal_values(x);
}

std::vector<Pattern> addend_patterns() {
  return {{"normal", "Normal values."},
          {"integers", "Integers so small that their sum is exact in any order, even in bf16."},
          {"one-sign", "An element's terms share their sign, so a biased rounding adds up."},
          {"magnitudes", "Each run of 16 elements has its own power of two, over all of T.", "range"},
          {"cancelling", "Two large terms cancel, which shows the order and the accumulator.", "range"},
          {"zeros", "Negative zeros and subnormals, which some kernels take for \"not yet written\"."},
          {"specials", "NaN, infinities, zeros and extremes among normal values.", "specials"}};
}

void bind_dimensions(CaseBuilder& b) {
  b.dim("W", b.setting("ranks"));
  b.dim("m", b.setting("m"));
  b.dim("n", b.setting("n"));
}

void generate_sum(CaseBuilder& b) {
  bind_dimensions(b);
  b.fill("x", addends(b));
}

// What a row of x and of the residual is multiplied by; empty for a pattern that scales no rows.
std::function<double(Index row)> row_scales(const CaseBuilder& b) {
  const Random random = b.random("rows");
  if (b.pattern() == "near-eps") {
    // Unscaled, a row's mean square is about W + 1.
    const double scale = std::sqrt(b.values().real("eps") / static_cast<double>(b.setting("ranks") + 1));
    return [=](Index row) { return scale * power_of_two(row % 5 - 2); };
  }
  if (b.pattern() == "row-magnitudes") {
    // The sum must fit in T, and the sum of its squares in fp32.
    const bool is_f16 = b.dtype("T") == DType::F16;
    const int lowest = is_f16 ? -24 : -70, highest = is_f16 ? 10 : 48;
    return [=](Index row) {
      return power_of_two(row == 0 ? highest : lowest + random.below(row, highest - lowest + 1));
    };
  }
  return {};
}

void fill_rows(CaseBuilder& b) {
  const Index world = b.setting("ranks"), m = b.setting("m"), n = b.setting("n");
  const Index size = element_count(Shape{m, n});
  const Random x = b.random("x"), residual = b.random("residual"), where = b.random("where");

  if (const auto scale = row_scales(b)) {
    b.fill("x", each([=](Index i) { return scale(i / n % m) * x.normal(i); }));
    b.fill("residual", each([=](Index i) { return scale(i / n) * residual.normal(i); }));
  } else if (b.pattern() == "outlier") {
    // Row by row it moves through the ranks, the packs of a wave and the elements of a pack.
    const Index start = where.below(0, n);
    b.fill("x", each([=](Index i) {
             const Index row = i / n % m;
             const bool dominates = i / size == row % world && i % n == (start + 73 * row) % n;
             return dominates ? x.sign(i) * where.uniform(i, 300, 900) : x.normal(i);
           }));
    b.fill("residual", normal_values(residual));
  } else if (b.pattern() == "zero-rows") {
    const auto term = [=](Index i) {
      return i / n % m % 3 == 0 ? 0.0 : static_cast<double>(x.below(i, 15) - 7);
    };
    b.fill("x", each(term));
    b.fill("residual", each([=](Index i) {
             double sum = 0;
             for (Index rank = 0; rank < world; ++rank) sum += term(rank * size + i);
             return i / n % 3 == 2 ? residual.normal(i) : -sum;
           }));
  } else if (b.pattern() == "nonfinite-rows") {
    b.fill("x", each([=](Index i) {
             const Index row = i / n % m;
             if (i / size != row % world || i % n != where.below(row, n)) return x.normal(i);
             return std::array{kNaN, 1.0, kInfinity, -kInfinity}[row % 4];
           }));
    b.fill("residual", normal_values(residual));
  } else {
    b.fill("x", addends(b));
    b.fill("residual", normal_values(residual, b.pattern() == "large-residual" ? 100 : 1.5));
  }
}

void generate_fused(CaseBuilder& b) {
  bind_dimensions(b);
  fill_rows(b);
  b.fill("weight", normal_values(b.random("weight"), 1, 0.25));
  b.fill("bias", normal_values(b.random("bias"), 0.25));
  b.fill("xscale", uniform_values(b.random("xscale"), 0.25, 3));
}

std::vector<Knob> shape_settings() {
  return {integer_knob("ranks", "4", "Ranks, W.", 1, kMostRanks), integer_knob("m", "4", "Rows."),
          integer_knob("n", "1024", "Columns.")};
}

}  // namespace

void add_sum_inputs(Op& op) {
  op.settings = shape_settings();
  op.patterns = addend_patterns();
  op.generate = generate_sum;
}

void add_fused_inputs(Op& op) {
  op.settings = shape_settings();
  const std::vector<Pattern> plain = addend_patterns();
  op.patterns = {*find_named(plain, "normal"),
                 *find_named(plain, "one-sign"),
                 *find_named(plain, "zeros"),
                 {"large-residual", "The residual is 100 times as large as each rank's x."},
                 {"near-eps", "Rows whose mean square is from 1/16 to 16 times eps."},
                 {"row-magnitudes", "Each row has its own power of two, over the domain.", "range"},
                 {"outlier", "One element of 300 or more in each row, each time in another place.", "range"},
                 {"zero-rows", "Of three rows one is zero, and in one the residual cancels the sum."},
                 {"nonfinite-rows", "Rows with one NaN or infinity, beside ordinary ones.", "specials"}};
  op.generate = generate_fused;
}

}  // namespace kassay::allreduce
