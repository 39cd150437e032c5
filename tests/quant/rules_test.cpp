// The rules of reference/error/groups/, both ways: right fp32 code stays inside, and little else does.
#include <doctest/doctest.h>

#include "error/trials.h"
#include "kassay/reference/error/groups/groups.h"

namespace kassay::test {
namespace {

GroupFormat format_with(ScaleRule rule, DType codes = DType::E4M3FN, DType scales = DType::E8M0) {
  GroupFormat format{{.codes = codes, .scales = scales, .qmax = format_of(codes).max}, rule};
  format.powers_are_exact = gives_powers(rule);
  return format;
}

Interval scale_for(double largest, const GroupFormat& format, const std::vector<double>& stored = {}) {
  return group_scales(Value::given({&largest, 1}, {}), format, stored)[0];
}

Interval code_for(double z, double largest, const GroupFormat& format, const std::vector<double>& stored,
                  double got = 0) {
  const auto one = [](double x) { return Value::given({&x, 1}, {}); };
  return group_codes(one(z), one(largest), format, {stored, [&] { return one(got); }})[0];
}

bool is_only(Interval x, double value) { return x.lo == value && x.hi == value; }

}  // namespace

TEST_CASE("each rule steps at its own threshold, and only round-up has two legal scales for a bf16 number") {
  for (int step = 0; step < 128; ++step) {
    const double a = 256 + 2 * step;
    CAPTURE(a);
    CHECK(is_only(scale_for(a, format_with(ScaleRule::Floor)), 1));
    CHECK(is_only(scale_for(a, format_with(ScaleRule::Ceil)), a > 256 ? 2 : 1));
    CHECK(is_only(scale_for(a, format_with(ScaleRule::Even)), a >= 496 ? 2 : 1));
    CHECK(is_only(scale_for(a, format_with(ScaleRule::EvenFp4)), a >= 448 ? 2 : 1));
    CHECK(is_only(scale_for(a / 64, format_with(ScaleRule::Even, DType::E2M1)), a >= 448 ? 2 : 1));
    const Interval up = scale_for(a, format_with(ScaleRule::Up));
    CHECK(up.lo == (a > 448 ? 2 : 1));
    CHECK(up.hi == (a >= 448 ? 2 : 1));
  }
}

TEST_CASE("an fp32 log2 may take a neighbour of a power of two for it, but nothing further off") {
  Draws draws("log2");
  int misled = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    const double power = std::exp2(static_cast<double>(draws.below(200) - 100));
    const float a = off_by(power, static_cast<int>(draws.below(129)) - 64);
    const float logarithm = off_by(std::log2(double{a}), a == power ? 0 : 2 * draws.sign());
    for (const ScaleRule rule : {ScaleRule::Floor, ScaleRule::Ceil}) {
      const Interval legal = scale_for(a, format_with(rule));
      const double scale =
          std::exp2((rule == ScaleRule::Floor ? std::floor(logarithm) : std::ceil(logarithm)) - 8.0);
      REQUIRE((legal.lo <= scale && scale <= legal.hi));
      misled += int{scale != legal.exact};
      for (const double far : {power * (1 - 0x1p-15), power * (1 + 0x1p-15)}) {
        const Interval one = scale_for(far, format_with(rule));
        REQUIRE(one.lo == one.hi);
      }
    }
  }
  CHECK(misled > 0);
}

TEST_CASE("an f32 scale between two legal powers is wrong") {
  const GroupFormat format = format_with(ScaleRule::Up, DType::E4M3FN, DType::F32);
  CHECK(scale_for(448, format, {2}).hi == 2);
  CHECK(is_only(scale_for(448, format, {1.5}), 1));
}

TEST_CASE("fast divisions stay inside a scale and its codes, and need most of the room") {
  const GroupFormat format = format_with(ScaleRule::Quotient, DType::E4M3FN, DType::F32);
  Draws draws("divisions");
  double of_scale = 0, of_code = 0;
  const auto share = [](Interval x, double got) {
    return (got - x.exact) / ((got > x.exact ? x.hi : x.lo) - x.exact);
  };
  for (int trial = 0; trial < 20000; ++trial) {
    const float a = draws.size(-40, 40), z = a * static_cast<float>(draws.uniform(-0.99, 0.99));
    const float scale = fast_divide(a, 448, draws.sign());
    of_scale = std::max(of_scale, share(scale_for(a, format), scale));
    const Interval legal = code_for(z, a, format, {scale});
    of_code = std::max({of_code, share(legal, z * fast_divide(448, a, draws.sign())),
                        share(legal, fast_divide(z, scale, draws.sign()))});
  }
  CHECK((of_scale > 0.6 && of_scale <= 1));
  CHECK((of_code > 0.5 && of_code <= 1));
}

TEST_CASE("codes follow the stored scale, exactly if it is a power of two") {
  GroupFormat format = format_with(ScaleRule::Up, DType::E2M1);
  CHECK(is_only(code_for(2.5, 6, format, {1}), 2.5));
  CHECK(is_only(code_for(2.5, 6, format, {2}), 1.25));
  const Interval either = code_for(2.5, 6, format, {});
  CHECK((either.lo == 1.25 && either.hi == 2.5));
  format.code_rounding = Rounding::TiesAway;
  CHECK(is_only(code_for(2.5, 6, format, {1}), 2));
  format.ties = Ties::ToZero;
  CHECK(is_only(code_for(-3.5, 6, format, {1}), -3));
}

TEST_CASE("a zero or tiny group may have any finite scale unless there is a floor, and never gives NaN") {
  GroupFormat format = format_with(ScaleRule::Up);
  CHECK(scale_for(0, format).hi == 0x1p127);
  CHECK(scale_for(0x1p-120, format).hi == 0x1p127);
  CHECK(is_only(code_for(0, 0, format, {0x1p-127}), 0));
  CHECK(state_of(code_for(0, 0x1p-120, format, {0x1p-127})) == State::Unjudged);
  CHECK(state_of(code_for(0, 0x1p-120, format, {0x1p-127}, kNaN)) == State::Ordinary);
  format.amax_floor = 1e-10;
  CHECK(is_only(scale_for(0, format), 0x1p-42));
  format.scale_floor = 1e-10;
  CHECK(is_only(scale_for(0, format), 0x1p-33));
}

TEST_CASE("an fp8 scale is rounded as the rule says, and one of zero frees its codes") {
  const auto nvfp4 = [](ScaleRule rule) { return format_with(rule, DType::E2M1, DType::E4M3FN); };
  CHECK(is_only(scale_for(6 * 1.01, nvfp4(ScaleRule::CodeUp)), 1.125));
  CHECK(is_only(scale_for(6 * 1.12, nvfp4(ScaleRule::CodeDown)), 1));
  CHECK(is_only(scale_for(1e6, nvfp4(ScaleRule::CodeUp)), 448));
  CHECK(state_of(code_for(1e-4, 1e-4, nvfp4(ScaleRule::Quotient), {0})) == State::AnyValue);
  CHECK(code_for(3, 6, nvfp4(ScaleRule::Quotient), {0}).exact == 3);
}

}  // namespace kassay::test
