#include "error/trials.h"
#include "kassay/reference/error/sums/ring_noise.h"

namespace kassay::test {
namespace {

constexpr Index kElements = 2048;

sums::Addends normal_terms(Draws& draw, Index ranks, DType type, double mean = 0) {
  sums::Addends terms;
  for (Index rank = 0; rank < ranks; ++rank) terms.push_back(draw.normals(kElements, type, mean));
  return terms;
}

// From the term `start` on. The last addition is not rounded.
std::vector<double> ring(const sums::Addends& terms, Index start, const Rounder& round) {
  std::vector<double> sum(kElements);
  for (Index turn = 0; turn < std::ssize(terms); ++turn) {
    for (Index i = 0; i < kElements; ++i)
      sum[i] = round(sum[i]) + terms[(start + turn) % std::ssize(terms)][i];
  }
  return sum;
}

std::vector<double> stored(std::vector<double> sums, const Rounder& round) {
  for (double& sum : sums) sum = round(sum);
  return sums;
}

}  // namespace

TEST_CASE("a sum over ranks holds every ring, in each accumulator") {
  Draws draw("ranks");
  for (const DType t : {DType::F32, DType::BF16, DType::F16}) {
    for (const Rounding mode : {Rounding::NearestEven, Rounding::Truncate}) {
      Trials trials;
      for (const Index ranks : {3, 8}) {
        const sums::Addends terms = normal_terms(draw, ranks, t);
        const Value legal = sum_in_any_order(sums::Totals(terms), t, mode);
        for (Index start = 0; start < ranks; ++start) {
          const std::vector<double> got = ring(terms, start, Rounder(t, mode));
          for (Index i = 0; i < kElements; ++i) trials.add(legal[i], got[i]);
        }
      }
      trials.need(0.95);
    }
  }
}

TEST_CASE("a sum that every order gives exactly, or whose order is known, has one value") {
  const Value integers = sum_in_any_order(sums::Totals({{3}, {-40}, {100}, {7}}), DType::BF16);
  CHECK((integers[0].lo == 70 && integers[0].hi == 70));
  const Value in_turn = sums::sum_in_turn({{1, 1}, {0x1p-24, 0x1p-24}, {0x1p-24, 0x1p-24}}, {0, 1});
  CHECK((in_turn[0].lo == 1 && in_turn[0].hi == 1));
  CHECK((in_turn[1].lo == 1 + 0x1p-23 && in_turn[1].hi == 1 + 0x1p-23));
}

TEST_CASE("a ring's noise is predicted, and a ring is told from an fp32 sum") {
  const Rounder round(DType::BF16), truncate(DType::BF16, Rounding::Truncate), fp32(DType::F32);
  Draws draw("ring");
  for (const Index ranks : {4, 8}) {
    const sums::Addends terms = normal_terms(draw, ranks, DType::BF16, 1);
    const sums::Totals totals(terms);
    const Value legal =
        with_ring_noise(sum_in_any_order(totals, DType::BF16), terms, totals, DType::BF16).sum;
    const std::vector<double> got = ring(terms, 1, round), accurate = ring(terms, 0, fp32);
    NoiseTrials noise;
    for (Index i = 0; i < kElements; ++i) noise.add(legal, i, got[i]);
    noise.need(0.5);

    CHECK_FALSE(looks_truncated(terms, totals, DType::BF16, stored(got, round)));
    CHECK(looks_truncated(terms, totals, DType::BF16, stored(accurate, truncate)));
    CHECK(sums::differs_from_rings(terms, DType::BF16, Rounding::NearestEven, stored(accurate, round)));
    CHECK_FALSE(sums::differs_from_rings(terms, DType::BF16, Rounding::NearestEven,
                                         stored(ring(terms, 0, round), round)));
  }
}

}  // namespace kassay::test
