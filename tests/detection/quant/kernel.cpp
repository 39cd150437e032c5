#include "quant/kernel.h"

#include <span>

namespace kassay::detection::quant {
namespace {

constexpr float kLeastNormal = 0x1p-126F;

Index up_to(Index count, Index multiple) { return (count + multiple - 1) / multiple * multiple; }

class Quantiser {
 public:
  Quantiser(const kassay_call* call, const Method& method, Flaw flaw)
      : call_(call), method_(method), flaw_(flaw), math_{method.nudge} {
    if (flaw == Flaw::StrideIgnored && q_.dtype == KASSAY_E2M1) q_.strides[0] = n_;
    if (flaw == Flaw::QmaxIgnored) qmax_ = largest_of(q_.dtype);
  }

  void run() const {
    for (Index row = 0; row < m_; ++row) {
      std::vector<float> z = Array(call_, "weight") ? normalised(row)
                             : x_.shape[1] == n_    ? loaded(x_, row)
                                                    : gated(row);
      for (float& element : z) element = kept(method_.round_z ? round_to(x_.dtype, element) : element);
      if (scale_.ndim == 2) {
        by_groups(row, z);
      } else {
        store_codes(row, 0, z, has(Flaw::ScaleMultiplied) ? 1 / scale_(0) : scale_(0), 1);
      }
      if (has(Flaw::PairPastTheRow)) q_.store_bits(q_.offset(row, n_), 0);
    }
    if (scale_.ndim == 2) pad();
  }

 private:
  [[nodiscard]] bool has(Flaw flaw) const { return flaw_ == flaw; }
  [[nodiscard]] float kept(float x) const { return method_.flushes ? flush(x) : x; }
  [[nodiscard]] float parameter_or(const char* name, float otherwise) const {
    return kassay_find_parameter(call_, name) != nullptr ? parameter(call_, name) : otherwise;
  }
  [[nodiscard]] float divided(float a, float b) const {
    return kept(method_.scaling == Method::Scaling::Reciprocal ? a * math_.rcp(b) : math_.divide(a, b));
  }

  [[nodiscard]] std::vector<float> loaded(const Array& array, Index row, Index first = 0) const {
    std::vector<float> values(n_);
    for (Index i = 0; i < n_; ++i) values[i] = kept(array(row, first + i));
    return values;
  }

  [[nodiscard]] std::vector<float> gated(Index row) const {
    const std::vector<float> gates = loaded(x_, row, has(Flaw::HalvesSwapped) ? n_ : 0);
    std::vector<float> z = loaded(x_, row, has(Flaw::HalvesSwapped) ? 0 : n_);
    for (Index i = 0; i < n_; ++i) {
      const float g = gates[i];
      const float silu = has(Flaw::ExpOverflows)
                             ? g * (std::exp(g) / (1 + std::exp(g)))
                             : divided(g, 1 + math_.fast_exp(has(Flaw::QuickGelu) ? -1.702F * g : -g));
      z[i] *= method_.round_first ? round_to(x_.dtype, silu) : silu;
    }
    return z;
  }

  [[nodiscard]] std::vector<float> normalised(Index row) const {
    const Array weight(call_, "weight"), residual(call_, "residual"), residual_out(call_, "residual_out");
    std::vector<float> v = loaded(x_, row), lanes(method_.flushes ? 32 : 256);
    for (Index i = 0; i < n_; ++i) {
      const float sum = residual ? v[i] + residual(row, i) : v[i];
      if (residual_out) residual_out.store(residual_out.offset(row, i), sum);
      if (!has(Flaw::ResidualIgnored)) v[i] = method_.round_sum ? round_to(x_.dtype, sum) : sum;
      lanes[i % lanes.size()] += v[i] * v[i];
    }
    for (std::size_t half = lanes.size() / 2; half > 0; half /= 2) {
      for (std::size_t i = 0; i < half; ++i) lanes[i] += lanes[i + half];
    }
    const float mean = lanes[0] / static_cast<float>(has(Flaw::DivisorNMinus1) ? n_ - 1 : n_);
    const float eps = parameter(call_, "eps"),
                offset = has(Flaw::OffsetIgnored) ? 0 : parameter(call_, "weight_offset");
    const float r = has(Flaw::EpsOutsideRoot) ? 1 / (std::sqrt(mean) + eps) : math_.rsqrt(mean + eps);
    for (Index i = 0; i < n_; ++i)
      v[i] = (method_.round_first ? round_to(x_.dtype, v[i] * r) : v[i] * r) * (weight(i) + offset);
    return v;
  }

  [[nodiscard]] float power_below(float x) const {
    return method_.by_log2 ? std::exp2(std::floor(math_.log2(x)))
                           : std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) & 0x7F800000);
  }
  [[nodiscard]] float power_from(float x) const {
    if (method_.by_log2) return std::exp2(std::ceil(math_.log2(x)));
    return power_below(x) < x || has(Flaw::AlwaysRaised) ? 2 * power_below(x) : x;
  }

  [[nodiscard]] float power_scale(float largest, std::string_view rule) const {
    const float top = std::ldexp(1.0F, std::ilogb(qmax_));
    if (rule == "round-up") return power_from(divided(largest, qmax_));
    if (rule == "ceil") return power_from(largest) / top;
    if (rule != "floor" && largest > 0) {
      const kassay_dtype grid = rule == "even" ? q_.dtype : KASSAY_E2M1;
      // 1 to 2 is a whole binade in each type of float, and 64 to 128 in i8.
      const float unit = std::ldexp(1.0F, std::ilogb(largest)), significand = largest / unit;
      const bool carries =
          grid == KASSAY_I8 ? std::round(significand * top) == 2 * top : round_to(grid, significand) == 2;
      largest = carries ? 2 * unit : unit;
    }
    return power_below(largest) / top;
  }

  [[nodiscard]] float fp8_scale(float quotient, std::string_view rule) const {
    if (rule == "nearest")
      return round_to(KASSAY_E4M3FN, quotient, method_.codes == Round::Away ? Round::Away : Round::Even);
    const std::uint32_t down = to_bits(KASSAY_E4M3FN, quotient, Round::Truncate);
    const bool raise = rule == "round-up" && down < 0x7E && from_bits(KASSAY_E4M3FN, down) < quotient;
    return from_bits(KASSAY_E4M3FN, raise ? down + 1 : down);
  }

  [[nodiscard]] float scale_of(float largest, float global) const {
    const std::string_view rule = has(Flaw::FloorRule) ? "floor" : word(call_, "scale_rule");
    const float floor = has(Flaw::FloorIgnored) ? 0 : parameter(call_, "scale_floor");
    const float quotient = std::max(global * divided(largest, qmax_), floor);
    if (scale_.dtype == KASSAY_E4M3FN) return fp8_scale(quotient, rule);
    if (rule == "exact") return has(Flaw::ScaleIn16Bits) ? round_to(x_.dtype, quotient) : quotient;
    return std::max(power_scale(largest, rule), floor > 0 ? std::exp2(std::ceil(std::log2(floor))) : 0);
  }

  void by_groups(Index row, std::span<const float> z) const {
    const Array globals(call_, "global_scale");
    float global = !globals ? 1 : globals(globals.shape[0] == 1 || has(Flaw::FirstGlobalOnly) ? 0 : row);
    if (has(Flaw::GlobalInverted)) global = 1 / global;
    const Index measured = has(Flaw::HalfMax) ? (std::min(group_, n_) + 1) / 2 : group_;
    float largest = 0;
    for (Index first = 0; first < n_; first += group_) {
      const std::span<const float> values = z.subspan(first, std::min(group_, n_ - first));
      if (has(Flaw::PartialGroupSkipped) && std::ssize(values) < group_) break;
      if (!has(Flaw::MaxCarriedOver)) largest = 0;
      for (const float value : values.first(std::min(std::ssize(values), measured)))
        largest = std::fmax(largest, has(Flaw::SignedMax) ? value : std::fabs(value));
      for (Index i = n_; has(Flaw::MaxPastTheRow) && i < first + group_; ++i)
        largest = std::fmax(largest, std::fabs(x_(row, i)));
      quantise_group(row, first, values,
                     std::fmax(largest, has(Flaw::BuiltInFloor) ? 1e-10F : parameter_or("amax_floor", 0)),
                     global);
    }
  }

  void quantise_group(Index row, Index first, std::span<const float> z, float largest, float global) const {
    float scale = scale_of(largest, global);
    const bool vanishes = scale < kLeastNormal;
    const bool is_guarded =
        largest == 0 ? !has(Flaw::ZeroDivided) : !has(Flaw::TinyDivided) && !has(Flaw::ExponentWraps);
    if (vanishes && is_guarded && (scale_.dtype != KASSAY_E4M3FN || largest == 0)) scale = method_.zero_scale;
    const Index at = place(row, first / group_);
    scale_.store(at, has(Flaw::InverseStored) && !vanishes ? 1 / scale : scale);
    if (has(Flaw::ExponentWraps) && scale_.dtype == KASSAY_E8M0 && largest > 0)
      scale_.store_bits(at, (std::ilogb(largest) - std::ilogb(qmax_) + 127) & 0xFF);

    if (scale == 0 && is_guarded) return store_codes(row, first, z, 1, 0);
    if (has(Flaw::RoundedLast) && !vanishes)
      scale = std::max(global * largest / qmax_, parameter(call_, "scale_floor"));
    const bool is_plain =
        !vanishes && word(call_, "scale_rule") == "exact" && scale != parameter(call_, "scale_floor");
    if (method_.scaling == Method::Scaling::QmaxOverMax && is_plain)
      return store_codes(row, first, z, 1, math_.divide(qmax_, largest));
    store_codes(row, first, z, global == 1 ? scale : divided(scale, global), 1);
  }

  // z / divisor · factor
  void store_codes(Index row, Index first, std::span<const float> z, float divisor, float factor) const {
    for (Index i = 0; i < std::ssize(z); ++i) {
      float code = divided(z[i], divisor) * factor;
      if (has(Flaw::RoundedTwice)) code = round_to(x_.dtype, std::clamp(code, -qmax_, qmax_));
      if (has(Flaw::TiesToZero) && q_.dtype == KASSAY_E2M1) code = std::nextafter(code, 0.0F);
      const bool overflows = has(Flaw::NoSaturation) && q_.dtype == KASSAY_E4M3FN && std::fabs(code) > 464;
      std::uint32_t bits =
          to_bits(q_.dtype, overflows ? NAN : std::clamp(code, -qmax_, qmax_), method_.codes);
      if (has(Flaw::NegativeZero) && bits == 0 && std::signbit(code) && q_.dtype == KASSAY_E4M3FNUZ)
        bits = 0x80;
      q_.store_bits(
          q_.offset(row, has(Flaw::NibblesSwapped) && q_.dtype == KASSAY_E2M1 ? (first + i) ^ 1 : first + i),
          bits);
    }
  }

  [[nodiscard]] Index place(Index row, Index k) const {
    std::string_view layout = word(call_, "scale_layout");
    const Index groups = (n_ + group_ - 1) / group_, words = (groups + 3) / 4;
    if (has(Flaw::Transposed) && layout == "column-major") layout = "row-major";
    if (has(Flaw::NoSwizzle) && layout == "128x4") layout = "packed";
    Index flat = row * groups + k;
    if (layout == "column-major") flat = k * m_ + row;
    if (layout == "packed") flat = row * words * 4 + k;
    if (layout == "packed-column-major") flat = (k / 4 * m_ + row) * 4 + k % 4;
    if (layout == "128x4")
      flat = (((row / 128 * words + k / 4) * 32 + row % 32) * 4 + row / 32 % 4) * 4 + k % 4;
    if (layout == "8x4") flat = ((row / 8 * words + k / 4) * 8 + row % 8) * 4 + k % 4;
    if (layout == "32x8")
      flat = ((((row / 32 * ((groups + 7) / 8) + k / 8) * 4 + k % 4) * 16 + row % 16) * 2 + k / 4 % 2) * 2 +
             row / 16 % 2;
    return scale_.offset(flat / scale_.shape[1], flat % scale_.shape[1]);
  }

  // Other layouts' padding is left as it was.
  void pad() const {
    const std::string_view layout = word(call_, "scale_layout");
    if (!layout.ends_with("x4") || has(Flaw::PaddingUnwritten)) return;
    const Index groups = (n_ + group_ - 1) / group_;
    for (Index row = 0; row < up_to(m_, layout == "8x4" ? 8 : 128); ++row) {
      for (Index k = row < m_ ? groups : 0; k < up_to(groups, 4); ++k)
        scale_.store(place(row, k), has(Flaw::PaddingOnes) ? 1 : 0);
    }
  }

  const kassay_call* call_;
  Method method_;
  Flaw flaw_;
  Intrinsics math_;
  Array x_{call_, "x"}, q_{call_, "q"}, scale_{call_, "scale"};
  Index m_ = q_.shape[0], n_ = q_.shape[1], group_ = static_cast<Index>(parameter_or("group", 16));
  float qmax_ = parameter_or("qmax", 6);
};

}  // namespace

Run kernel(const Method& method, Flaw flaw) {
  return [=](const kassay_call* call) { Quantiser(call, method, flaw).run(); };
}

}  // namespace kassay::detection::quant
