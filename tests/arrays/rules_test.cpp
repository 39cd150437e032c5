// The rules on arrays, both ways: fp32 code lies inside their intervals, and those are narrow.
#include <doctest/doctest.h>

#include <numeric>

#include "kassay/reference/cases/random.h"
#include "kassay/reference/error/arrays/choices.h"
#include "kassay/reference/error/arrays/curves.h"
#include "kassay/reference/error/arrays/products.h"
#include "kassay/reference/error/arrays/rows.h"
#include "kassay/reference/error/arrays/spread.h"
#include "kassay/reference/error/arrays/steps.h"
#include "kassay/reference/error/elementwise.h"

namespace kassay::arrays {
namespace {

using Numbers = std::vector<double>;

Numbers drawn(Index count, double lo, double hi, DType type = DType::F32) {
  Numbers numbers(count);
  for (Index i = 0; i < count; ++i) numbers[i] = round_to(type, Random(7).uniform(i, lo, hi));
  return numbers;
}

Value row(const Numbers& numbers) { return Value::given(numbers, {1, std::ssize(numbers)}); }

Value ranges(const std::vector<Interval>& intervals) {
  return Value::of({1, std::ssize(intervals)}, [&](Index i) { return intervals[i]; });
}

Value noisy(const Numbers& centres, double sigma) {
  return settled(Value::of({1, std::ssize(centres)}, [&](Index i) {
                   return around(centres[i], 1);
                 }).with_noise([=](Index) { return Noise{sigma * sigma}; }));
}

bool holds(Interval x, double value) { return x.lo <= value && value <= x.hi; }

TEST_CASE("a curve holds its fp32 spellings, and little else") {
  struct Curve {
    Value (*rule)(const Value&);
    float (*in_fp32)(float);
  };
  const Numbers xs = drawn(4096, -0.9, 6);
  for (const auto& [rule, in_fp32] :
       std::vector<Curve>{{tanh, [](float x) { return 1 - 2 / (1 + std::exp(2 * x)); }},
                          {erf, [](float x) { return std::erf(x); }},
                          {expm1, [](float x) { return std::exp(x) - 1; }},
                          {log1p, [](float x) { return std::log(1 + x); }},
                          {sin, [](float x) { return std::sin(x); }},
                          {cos, [](float x) { return std::cos(x); }},
                          {[](const Value& x) { return power(absolute(x), 1.7); },
                           [](float x) { return std::exp2(1.7F * std::log2(std::fabs(x))); }}}) {
    const Value y = rule(row(xs));
    for (Index i = 0; i < y.size(); ++i) {
      REQUIRE(holds(y[i], in_fp32(static_cast<float>(xs[i]))));
      REQUIRE(radius(y[i]) < 5e-6 * (1 + std::fabs(y[i].exact)));
    }
  }
}

TEST_CASE("an interval keeps the turns and poles inside it") {
  CHECK(holds(sin(ranges({{1.5, 1.4, 1.7}}))[0], 1));
  CHECK(holds(power(ranges({{0.5, -1, 1}}), 4)[0], 0));
  CHECK(state_of(power(ranges({{0.5, -1, 1}}), -1)[0]) == State::Unjudged);
  CHECK(state_of(power(row({-2}), 0.3)[0]) == State::NaN);
}

TEST_CASE("one long chain of equal terms is legal, and a lost term is not") {
  const Numbers terms(16384, round_to(DType::F32, 0.1));
  float chain = 0;
  for (const double term : terms) chain += static_cast<float>(term);
  CHECK(holds(row_sum(row(terms))[0], chain));
  const Interval varied = row_sum(row(drawn(8192, 0, 1)))[0];
  CHECK_FALSE(holds(varied, varied.exact - 0.5));
}

TEST_CASE("the errors of equal terms add in full, and others in squares") {
  CHECK(std::sqrt(row_sum(noisy(Numbers(256, 1.0), 1e-3)).noise(0).variance()) == doctest::Approx(0.256));
  CHECK(std::sqrt(row_sum(noisy(drawn(256, 1, 99), 1e-3)).noise(0).variance()) < 0.02);
}

TEST_CASE("softmax masks -Inf and keeps NaN") {
  const Value p = softmax(row({0, -kInfinity, std::log(3.0)}));
  CHECK((holds(p[0], 0.25) && radius(p[0]) < 2e-6 && p[1].hi == 0));
  CHECK(state_of(softmax(row({0, kNaN}))[0]) == State::NaN);
  CHECK(state_of(softmax(row({-kInfinity, -kInfinity}))[0]) == State::NaN);
  const Interval lse = log_sum_exp(row({1000, 1000}))[0];
  CHECK((holds(lse, 1000 + std::log(2.0)) && radius(lse) < 1e-3));
}

TEST_CASE("a rounding is known away from a tie, and adds to large noise") {
  const auto taken = [](const Value& x) {
    return settled(rounded_at(x, Rounds::Taken, DType::BF16, Rounding::NearestEven));
  };
  const Value y = taken(noisy({1.001, 1 + 0x1p-8 + 1e-6}, 1e-6));
  CHECK((y[0].lo == 1 && y[0].hi == 1));
  CHECK((y[1].lo == 1 && y[1].hi == 1 + 0x1p-7));
  CHECK(taken(noisy({1.001}, 0.02)).noise(0).variance() > 0.02 * 0.02);
  CHECK(rounded_at(row({70000}), Rounds::Blind, DType::F16, Rounding::NearestEven)[0].hi == kInfinity);
}

TEST_CASE("a comparison that the intervals do not decide goes both ways") {
  const Value below = less(ranges({{1, 0.9, 1.1}, {0, 0, 0}, kMustBeNaN}), row({1.05, 1, 1}), false);
  CHECK((below[0].lo == 0 && below[0].hi == 1 && below[1].lo == 1 && below[2].hi == 0));
  const Value picked = where(below, row({5, 5, 5}), row({7, 7, 7}));
  CHECK((picked[0].lo == 5 && picked[0].hi == 7 && picked[1].hi == 5 && picked[2].lo == 7));
}

TEST_CASE("a kernel's top k stands only if some values inside the intervals give it") {
  const Value x = ranges({{1, 1, 1}, {5, 4.9, 5.1}, {3, 2.9, 3.1}, {2.95, 2.9, 3}});
  const auto stands = [&](const Numbers& chosen, bool any_order = false) {
    const Value positions = ranked_positions(x, {2, false, any_order}, row(chosen));
    return positions[0].exact == chosen[0] && positions[1].exact == chosen[1];
  };
  CHECK((stands({1, 2}) && stands({1, 3}) && stands({3, 1}, true)));
  CHECK_FALSE((stands({2, 1}) || stands({1, 0}) || stands({1, 1}) || stands({1, 4}) || stands({2, 3}, true)));
}

Interval dot_bounds(const Numbers& a, const Numbers& b) {
  const Index n = std::ssize(a);
  const auto factor = [n](const Numbers& x) { return Factor{{x.data(), kExactFields, n, {n}, {1}}}; };
  const auto dot = [n](const double* x, const double* y) {
    Fields result(1, 1);
    result[0][0] = std::inner_product(x, x + n, y, 0.0);
    return result;
  };
  const Array sum = sum_of_products(factor(a), factor(b), {.terms = n}, dot, 1);
  return ArrayView{sum.storage[0], sum.fields, sum.storage[1] - sum.storage[0]}.read(0, {})[0];
}

TEST_CASE("a dot product holds a chain that truncates, and not one that is rounded to bf16") {
  for (const Numbers& a : {drawn(2048, -1, 1, DType::BF16), Numbers(2048, 0.69921875)}) {
    const Numbers b(a.rbegin(), a.rend());
    const auto chain = [&](DType type, Rounding mode) {
      double sum = 0;
      for (std::size_t i = 0; i < a.size(); ++i) sum = round_to(type, sum + a[i] * b[i], mode);
      return sum;
    };
    CHECK(holds(dot_bounds(a, b), chain(DType::F32, Rounding::NearestEven)));
    CHECK(holds(dot_bounds(a, b), chain(DType::F32, Rounding::Truncate)));
    CHECK_FALSE(holds(dot_bounds(a, b), chain(DType::BF16, Rounding::NearestEven)));
  }
  CHECK(state_of(dot_bounds({1, kNaN}, {1, 1})) == State::NaN);
  CHECK(state_of(dot_bounds({1, kInfinity}, {1, 0})) == State::NaN);
  CHECK(dot_bounds({1, kInfinity}, {1, -2}).hi == -kInfinity);
}

}  // namespace
}  // namespace kassay::arrays
