#include "error/trials.h"

namespace kassay::test {

TEST_CASE("one addition has only the exact sum and its rounding") {
  Draws draw("one addition");
  Trials trials;
  for (int i = 0; i < kTrials; ++i) {
    const float a = draw.number(-8, 8), b = draw.number(-8, 8);
    const Value sum = add(a, b, Grouping::AsWritten);
    trials.add(sum, a + b);
    CHECK(static_cast<float>(sum[0].lo) == static_cast<float>(sum[0].hi));
  }
  trials.need(1);
}

TEST_CASE("a sum of four terms holds every grouping") {
  Draws draw("grouping");
  Trials trials;
  for (int i = 0; i < kTrials; ++i) {
    std::array x{draw.number(-4, 4), draw.number(-4, 4), draw.number(-4, 4), draw.number(-4, 4)};
    Value sum = x[0], open = x[0];
    bool is_inexact = true;
    for (const float term : std::span(x).subspan(1)) {
      sum = sum + term;
      open = add(open, term, Grouping::Distributed);
      is_inexact = is_inexact && sum[0].lo != sum[0].hi;
    }
    std::ranges::sort(x);
    do {
      for (const float got : {((x[0] + x[1]) + x[2]) + x[3], (x[0] + x[1]) + (x[2] + x[3])}) {
        if (is_inexact) trials.add(sum, got);
        trials.add(open, got);
      }
    } while (std::ranges::next_permutation(x).found);
  }
  trials.need(0.3);
}

TEST_CASE("a sum or a product that fp32 holds exactly keeps its ties") {
  const double tie = 1 + 0x1p-8;
  for (const Value& exact : {Value(1) + 0x1p-8, Value(tie) * 1, Value(2 * tie) * 0.5}) {
    CHECK(exact[0].lo == tie);
    CHECK(exact[0].hi == tie);
  }
}

TEST_CASE("a distributed sum holds t·a + t·b") {
  Draws draw("distributed");
  Trials trials;
  for (int i = 0; i < kTrials; ++i) {
    const float t = draw.number(-2, 2), weight = static_cast<float>(round_to(DType::BF16, draw.normal() - 1));
    const Value y = t * add(weight, 1, Grouping::Distributed);
    trials.add(y, t * weight + t);
    trials.add(y, std::fma(t, weight, t));
    trials.add(y, t * (weight + 1));
  }
  trials.need(0.15);
}

TEST_CASE("a chain of products holds every order") {
  Draws draw("products");
  Trials in_turn, at_once, squares;
  for (int i = 0; i < kTrials; ++i) {
    // Two short factors, so that one product is exact as written.
    const auto a = static_cast<float>(round_to(DType::BF16, draw.number(-8, 8))),
               b = static_cast<float>(round_to(DType::BF16, draw.number(-8, 8))), c = draw.number(-8, 8);
    const Value chain = Value(a) * b * c;
    for (const float got : {a * b * c, a * c * b, b * c * a}) {
      if (chain[0].lo != chain[0].hi) in_turn.add(chain, got);
      at_once.add(product(a, b, c), got);
    }
    squares.add(square(c), c * c);
  }
  in_turn.need(0.4);
  at_once.need(0.4);
  squares.need(0.2);
}

TEST_CASE("a product of three may flush a partial product, and gives up where one may overflow") {
  const Interval tiny = product(0x1p-100, 0x1p-30, 0x1p60)[0];
  CHECK(tiny.lo <= 0);
  CHECK(tiny.hi >= 0x1p-70);
  CHECK(state_of(product(0x1p100, 0x1p-100, 0x1p100)[0]) == State::Unjudged);
}

TEST_CASE("a quotient holds an approximate division and an approximate reciprocal") {
  Draws draw("quotient");
  Trials trials;
  for (int i = 0; i < kTrials; ++i) {
    const float a = draw.number(-20, 20), b = draw.number(-20, 20);
    trials.add(Value(a) / b, fast_divide(a, b, draw.sign()));
    trials.add(Value(a) / b, a * off_by(1.0 / b, draw.sign()));
  }
  trials.need(0.75);
}

TEST_CASE("clamp and either add no error") {
  const Interval limited = clamp(filled({}, {1, 0.5, 3}), 0.75, 2)[0],
                 both = either(1, filled({}, {3, 2, 4}))[0];
  CHECK(std::vector{limited.exact, limited.lo, limited.hi} == std::vector{1.0, 0.75, 2.0});
  CHECK(std::vector{both.exact, both.lo, both.hi} == std::vector{1.0, 1.0, 4.0});
}

TEST_CASE("arithmetic on special values follows IEEE 754, and what has no bound keeps none") {
  const Value unknown = filled({}, unjudged(1));
  CHECK(state_of((Value(kInfinity) - kInfinity)[0]) == State::NaN);
  CHECK(state_of((Value(kInfinity) * 0)[0]) == State::NaN);
  CHECK(state_of((Value(kNaN) + 1)[0]) == State::NaN);
  CHECK((Value(-kInfinity) * 2)[0].hi == -kInfinity);
  CHECK(state_of((Value(0x1p127) * 4)[0]) == State::Overflows);
  CHECK(state_of((1 / filled({}, {1, -1, 2}))[0]) == State::Unjudged);
  for (const Value& result : {unknown + 1, unknown * 2, square(unknown), clamp(unknown, 0, 1), exp(unknown)})
    CHECK(state_of(result[0]) == State::Unjudged);
  CHECK((Value(0x1p-130) * 0x1p100)[0].lo == 0);
}

TEST_CASE("an uncertain factor magnifies noise by as much as it may be") {
  const Value noisy = filled({}, around(1, 0.1)).with_noise([](Index) { return Noise{.own = 1e-4}; });
  const Value y = noisy * filled({}, around(0.001, 0.009));
  CHECK(std::sqrt(y.noise(0).variance()) == doctest::Approx(0.01 * 0.01).scale(0));
}

}  // namespace kassay::test
