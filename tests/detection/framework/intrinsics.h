// A GPU's maths functions, pushed to the worst error that their makers document.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace kassay::detection {

// Which way errors point. Mixed takes the side from the result's bits, so that it repeats.
enum class Nudge : std::uint8_t { None, Larger, Smaller, Mixed };

inline float flush(float x) { return std::fabs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x; }

struct Intrinsics {
  Nudge nudge = Nudge::None;

  // `ulps` from the correctly rounded result. One that fp32 holds exactly, such as exp(0), is left alone.
  [[nodiscard]] float off_by(int ulps, double exact) const {
    const auto rounded = static_cast<float>(exact);
    if (nudge == Nudge::None || rounded == exact || !std::isnormal(rounded)) return rounded;
    const auto bits = std::bit_cast<std::uint32_t>(rounded);
    const bool larger = nudge == Nudge::Mixed ? (bits * 0x9E3779B1U) >> 31 != 0 : nudge == Nudge::Larger;
    const auto moved = std::bit_cast<float>(larger ? bits + ulps : bits - ulps);
    return std::isnormal(moved) ? moved : rounded;
  }

  [[nodiscard]] float exp(float x) const { return off_by(2, std::exp(double{x})); }
  [[nodiscard]] float exp2(float x) const { return off_by(2, std::exp2(double{x})); }
  // __expf
  [[nodiscard]] float fast_exp(float x) const {
    return flush(off_by(static_cast<int>(2 + 1.173F * std::fmin(std::fabs(x), 128.0F)), std::exp(double{x})));
  }
  [[nodiscard]] float log(float x) const { return off_by(1, std::log(double{x})); }
  [[nodiscard]] float log2(float x) const { return off_by(1, std::log2(double{x})); }
  [[nodiscard]] float log1p(float x) const { return off_by(1, std::log1p(double{x})); }
  [[nodiscard]] float tanh(float x) const { return std::clamp(off_by(2, std::tanh(double{x})), -1.0F, 1.0F); }
  [[nodiscard]] float erf(float x) const { return std::clamp(off_by(2, std::erf(double{x})), -1.0F, 1.0F); }
  [[nodiscard]] float rsqrt(float x) const { return off_by(2, 1 / std::sqrt(double{x})); }
  // v_rcp
  [[nodiscard]] float rcp(float x) const { return flush(off_by(1, 1 / double{flush(x)})); }
  // __fdividef
  [[nodiscard]] float divide(float a, float b) const { return off_by(2, double{a} / b); }
};

}  // namespace kassay::detection
