#include "error/trials.h"

namespace kassay::test {

TEST_CASE("a rounding that is taken is known, and one that may be skipped spans both") {
  Draws draw("taken");
  Trials either_way;
  for (int i = 0; i < kTrials; ++i) {
    const float x = draw.number(-10, 10);
    const double stored = round_to(DType::BF16, x);
    const Interval taken = RoundingPoint(Rounds::Taken, DType::BF16)(x)[0];
    CHECK((taken.lo == stored && taken.hi == stored));
    for (const double got : {double{x}, stored})
      either_way.add(RoundingPoint(Rounds::Either, DType::BF16)(x), got);
  }
  either_way.need(1);
  const Interval tie = RoundingPoint(Rounds::Taken, DType::BF16)(filled({}, around(1 + 0x1p-8, 1e-7)))[0];
  CHECK((tie.lo == 1 && tie.hi == 1 + 0x1p-7));
}

TEST_CASE("a blind rounding holds a rounding at any scale, and predicts its noise") {
  for (const DType t : {DType::BF16, DType::F16}) {
    for (const Rounding mode : {Rounding::NearestEven, Rounding::Truncate}) {
      Draws draw("blind");
      Trials trials;
      NoiseTrials noise;
      for (int i = 0; i < kTrials; ++i) {
        const double x = draw.number(-4, 4), scale = draw.size(0, 1),
                     got = round_to(t, x * scale, mode) / scale;
        const Value legal = RoundingPoint(Rounds::Blind, t, mode)(Value(x).with_noise());
        trials.add(legal, got);
        noise.add(legal, 0, got);
      }
      trials.need(0.9);
      noise.need(mode == Rounding::Truncate ? 0.35 : 0.95);
    }
  }
}

TEST_CASE("noise passes through products, functions and sums") {
  constexpr Index kTerms = 64;
  const RoundingPoint blind(Rounds::Blind, DType::BF16);
  Draws draw("noise");
  NoiseTrials of_product, of_exp, of_sum;
  for (int i = 0; i < 600; ++i) {
    const std::vector<double> x = draw.normals(kTerms, DType::F32), w = draw.normals(kTerms, DType::F32);
    const Value held = blind(row_of(x).with_noise()), terms = held * row_of(w);
    std::vector<double> got;
    double total = 0;
    for (Index k = 0; k < kTerms; ++k) {
      const double scale = draw.size(0, 1);
      got.push_back(round_to(DType::BF16, x[k] * scale) / scale);
      total += got[k] * w[k];
    }
    of_product.add(terms, 0, got[0] * w[0]);
    of_exp.add(exp(held), 0, std::exp(got[0]));
    of_sum.add(sum(terms, Depth::any_order(kTerms)), 0, total);
  }
  of_product.need(0.9);
  of_exp.need(0.9);
  of_sum.need(0.7);
}

TEST_CASE("a stored number narrows a value only if it is legal") {
  const Value wide = filled({}, around(1.5, 0.1));
  const auto given = [&](double stored, bool reads_back) {
    return given_stored(wide, {&stored, 1}, DType::BF16, Rounding::NearestEven, reads_back)[0];
  };
  CHECK((given(1.5625, false).lo == 1.5625 - 0x1p-8 && given(1.5625, false).hi == 1.5625 + 0x1p-8));
  CHECK((given(1.5625, true).lo == 1.5625 && given(1.5625, true).hi == 1.5625));
  for (const double wrong : {2.0, kNaN})
    CHECK((given(wrong, true).lo == wide[0].lo && given(wrong, true).hi == wide[0].hi));
}

TEST_CASE("a quantiser holds a division by the scale and a product with qmax over the maximum") {
  constexpr Index kColumns = 32;
  constexpr float kQmax = 448;
  const CodeFormat format{.codes = DType::E4M3FN, .scales = DType::F32, .qmax = kQmax};
  Draws draw("quantise");
  Trials scales, codes;
  for (int i = 0; i < 500; ++i) {
    const std::vector<double> x = draw.normals(kColumns, DType::F32);
    const Value z = row_of(x), largest = max_abs(z);
    const auto most = static_cast<float>(largest[0].exact);
    const int way = draw.sign();
    const float scale = fast_divide(most, kQmax, way), factor = fast_divide(kQmax, most, way);
    const double stored = scale;
    const Quantised legal = quantise(z, largest, format, {{&stored, 1}});
    scales.add(legal.scales, scale);
    for (Index k = 0; k < kColumns; ++k) {
      const auto element = static_cast<float>(x[k]);
      for (const float got : {fast_divide(element, scale, way), element * factor}) {
        codes.add(legal.codes[k], got);
        codes.add(legal.codes[k], std::clamp(got, -kQmax, kQmax));
      }
    }
  }
  scales.need(0.7);
  codes.need(0.55);
}

TEST_CASE("a zero row has zero codes and any finite scale, and a saturating cast clamps") {
  const Value zeros = row_of({0, 0});
  const Quantised legal =
      quantise(zeros, max_abs(zeros), {.codes = DType::I8, .scales = DType::F32, .qmax = 127}, {});
  CHECK((legal.codes[1].lo == 0 && legal.codes[1].hi == 0));
  CHECK(legal.scales[0].hi == kF32Max);
  CHECK(saturated(1000, 448)[0].lo == 448);
  CHECK(std::isnan(saturated(kInfinity, 448)[0].exact));
}

}  // namespace kassay::test
