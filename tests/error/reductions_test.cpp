#include "error/trials.h"

namespace kassay::test {
namespace {

float serial_sum(const std::vector<double>& terms) {
  float sum = 0;
  for (const double term : terms) sum += static_cast<float>(term);
  return sum;
}

// 1, and then terms that a chain of fp32 additions loses whole.
std::vector<double> absorbed(Index count, double small) {
  std::vector<double> terms(count, small);
  terms[0] = 1;
  return terms;
}

}  // namespace

TEST_CASE("a sum and a mean hold the worst chain") {
  Draws draw("sums");
  Trials sums, means;
  for (const Index n : {2, 7, 100, 512}) {
    for (const std::vector<double>& x :
         {absorbed(n, 0x1p-24), draw.normals(n, DType::F32), draw.normals(n, DType::F32, 3)}) {
      sums.add(sum(row_of(x), Depth::any_order(n)), serial_sum(x));
      means.add(mean(row_of(x), Depth::parallel(n)), fast_divide(serial_sum(x), static_cast<float>(n), -1));
    }
  }
  sums.need(0.99);
  means.need(0.99);
}

TEST_CASE("a mean square holds the worst chain of its depth, and at 8192 still tells n from n - 1") {
  const std::vector<double> x = absorbed(512, 0x1p-12);
  Trials trials;
  trials.add(mean_square(row_of(x), Depth::parallel(512)), serial_sum(absorbed(512, 0x1p-24)) / 512);
  trials.need(0.98);

  const Interval wide =
      mean_square(row_of(Draws("wide").normals(8192, DType::BF16)), Depth::parallel(8192))[0];
  CHECK(wide.hi < wide.exact * 8192 / 8191);
}

TEST_CASE("long chains get what they are seen to lose, and no more") {
  constexpr Index kLong = 20000;
  const Value x = row_of(absorbed(kLong, 0x1p-12));
  const double got = serial_sum(absorbed(kLong, 0x1p-24)) / kLong;
  CHECK(got < mean_square(x, Depth::parallel(kLong))[0].lo);
  Trials trials;
  trials.add(mean_square(x, Depth::long_chains(kLong)), got);
  trials.need(0.95);

  const Interval usual =
      mean_square(row_of(Draws("long").normals(kLong, DType::F32)), Depth::long_chains(kLong))[0];
  CHECK(usual.hi < usual.exact * kLong / (kLong - 1));
}

TEST_CASE("reductions of special rows") {
  const auto state_of_sum = [](const std::vector<double>& x) {
    return state_of(sum(row_of(x), Depth::any_order(3))[0]);
  };
  CHECK(state_of_sum({1, kNaN, 2}) == State::NaN);
  CHECK(state_of_sum({1, kInfinity, -kInfinity}) == State::NaN);
  CHECK(state_of_sum({1, kInfinity, 2}) == State::Infinite);
  CHECK(state_of_sum({0x1p127, 0x1p127, -0x1p127}) == State::Unjudged);
  CHECK(state_of(max_abs(row_of({1, kNaN}))[0]) == State::AnyValue);
  const Interval largest = max_abs(row_of({1, -3, 2}))[0];
  CHECK(largest.lo == 3);
  CHECK(largest.hi == 3);
}

TEST_CASE("the error of a sum of products is the worst that a matrix unit can lose") {
  Draws draw("units");
  Trials all;
  for (const MatrixUnit& unit : kMatrixUnits) {
    Trials own;
    for (const Index count : {1, 5, 64, 577, 4096}) {
      // Each product has all the bits that the unit cuts, and a step's sum the ones that its rounding drops.
      const double last_bit = std::ldexp(1, -unit.kept_bits);
      std::vector<double> worst(count, last_bit * 0.999);
      for (Index k = 1; k < count; k += unit.products) worst[k] += 0x1p-23 - last_bit;
      worst[0] = 1;
      for (const std::vector<double>& products :
           {worst, draw.normals(count, DType::F16), draw.normals(count, DType::F16, 4)}) {
        double exact = 0, size = 0;
        for (const double p : products) {
          exact += p;
          size += std::fabs(p);
        }
        all.add(around(exact, dot_error(count) * size), on_unit(unit, products));
        own.add(around(exact, dot_error(count) * size), on_unit(unit, products));
      }
    }
    own.need(0.35);
  }
  all.need(0.8);
}

TEST_CASE("a matrix unit's mean loss on positive terms is within the drift") {
  constexpr Index kTerms = 2048;
  Draws draw("drift");
  Trials trials;
  for (const MatrixUnit& unit : {kAmpereUnit, kHopperUnit}) {
    for (int i = 0; i < 20; ++i) {
      const double scale = draw.size(0, 1);
      std::vector<double> products(kTerms);
      double exact = 0, so_far = 0;
      for (double& p : products) so_far += exact += p = round_to(DType::F32, scale * draw.uniform(0, 1));
      trials.add(around(exact, kMeanDotError * so_far), on_unit(unit, products));
    }
  }
  trials.need(0.6);
}

}  // namespace kassay::test
