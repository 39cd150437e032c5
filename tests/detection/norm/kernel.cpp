#include "norm/kernel.h"

#include <numeric>
#include <span>

namespace kassay::detection::norm {
namespace {

using Floats = std::vector<float>;

float tree_sum(std::span<const float> terms) {
  if (terms.size() <= 1) return terms.empty() ? 0 : terms.front();
  return tree_sum(terms.first(terms.size() / 2)) + tree_sum(terms.subspan(terms.size() / 2));
}

class Norm {
 public:
  Norm(const kassay_call* call, const Method& method, Flaw flaw)
      : call_(call), method_(method), flaw_(flaw), math_{method.nudge} {
    if (kassay_find_parameter(call, "head_dim") != nullptr && !has(Flaw::HeadsIgnored))
      width_ = static_cast<Index>(parameter(call, "head_dim"));
    if (q_) qmax_ = has(Flaw::QmaxIgnored) ? largest_of(q_.dtype) : parameter(call, "qmax");
    if (has(Flaw::StrideIgnored)) x_.strides[0] = x_.shape[1];
    if (has(Flaw::SharedStride) && residual_.strides[0] > x_.strides[0]) residual_.strides[0] = x_.strides[0];
    if (has(Flaw::WeightReadAsT)) weight_.dtype = x_.dtype;
    if (has(Flaw::FnCodesForFnuz) && q_.dtype == KASSAY_E4M3FNUZ) q_.dtype = KASSAY_E4M3FN;
  }

  void run() {
    const Index rows = has(Flaw::RowsWrapAt65536) ? x_.shape[0] % 65536 : x_.shape[0];
    for (Index row = 0; row < rows; ++row) {
      for (Index first = 0; first < x_.shape[1]; first += width_) normalise(row, first);
    }
  }

 private:
  [[nodiscard]] bool has(Flaw flaw) const { return flaw_ == flaw; }
  [[nodiscard]] float held(float x) const { return method_.flushes ? flush(x) : x; }
  [[nodiscard]] float in_t(bool rounds, float x) const {
    return rounds ? round_to(x_.dtype, x, method_.halves) : x;
  }

  [[nodiscard]] float x_at(Index row, Index column) const {
    const Index offset = x_.offset(row, column);
    return held(x_.load(has(Flaw::Offset32) ? static_cast<std::uint32_t>(offset) : offset));
  }

  void store(const Array& tensor, Index row, Index column, float value) const {
    tensor.store(tensor.offset(row, column), value,
                 tensor.dtype == KASSAY_F32 ? Round::Even : method_.halves);
  }

  [[nodiscard]] Floats add_residual(const Floats& x, Index row) const {
    Floats v = x;
    for (Index i = 0; i < width_; ++i) {
      float sum = held(x[i] + held(residual_(row, i)));
      store(residual_out_, row, i, has(Flaw::ResidualOutIsX) ? x[i] : sum);
      if (has(Flaw::ResidualReadAfterStore)) sum = x[i] + residual_(row, i);
      if (!has(Flaw::ResidualIgnored)) v[i] = in_t(method_.round_sum, sum);
    }
    return v;
  }

  [[nodiscard]] float add_square(float sum, float v) const {
    if (has(Flaw::SquaresInF16)) return round_to(KASSAY_F16, sum + round_to(KASSAY_F16, v * v));
    return held(method_.fma ? std::fma(v, v, sum) : sum + held(v * v));
  }

  [[nodiscard]] float sum_of_squares(const Floats& v) const {
    const Index n = std::ssize(v), lanes = method_.lanes;
    if (method_.order == Order::Double)
      return static_cast<float>(
          std::accumulate(v.begin(), v.end(), 0.0, [](double sum, double x) { return sum + x * x; }));
    if (method_.order == Order::Backward)
      return std::accumulate(v.rbegin(), v.rend(), 0.0F,
                             [this](float sum, float x) { return add_square(sum, x); });

    const bool tiles = method_.order == Order::Tiles, pairwise = method_.order == Order::Pairwise;
    Floats chains(pairwise ? n : tiles ? n / lanes + 1 : std::min(lanes, n));
    for (Index i = 0; i < n; ++i) {
      float& chain = chains[pairwise ? i : tiles ? i / lanes : i / method_.vector % lanes];
      chain = add_square(chain, v[i]);
    }
    if (tiles) return std::accumulate(chains.begin(), chains.end(), 0.0F);
    if (!has(Flaw::OddLaneDropped)) return tree_sum(chains);
    for (std::size_t half = chains.size() / 2; half > 0; half /= 2) {
      for (std::size_t i = 0; i < half; ++i) chains[i] += chains[i + half];
    }
    return chains.front();
  }

  [[nodiscard]] float inverse_rms(Floats v, Index row) const {
    const Index vector = 16 / bytes_of(x_.dtype), padded = (width_ + vector - 1) / vector * vector;
    if (has(Flaw::TailNotSummed)) v.resize(width_ / vector * vector);
    if (has(Flaw::SumStopsAt16384)) v.resize(std::min<Index>(width_, 16384));
    if (has(Flaw::NaNSkipped)) std::erase_if(v, [](float x) { return std::isnan(x); });
    for (Index i = width_; has(Flaw::SumPastTheRow) && i < padded; ++i) v.push_back(0 * x_at(row, i));

    const float sum = sum_of_squares(v), eps = has(Flaw::EpsFixed) ? 1e-5F : parameter(call_, "eps");
    auto n = static_cast<float>(has(Flaw::PaddedDivisor) ? padded : width_);
    if (has(Flaw::DivisorNMinus1)) n = std::max(n - 1, 1.0F);
    float mean = held(method_.root == Root::RcpOfSqrt ? sum * math_.rcp(n) : math_.divide(sum, n));
    if (has(Flaw::MeanIn16Bits)) mean = round_to(x_.dtype, mean);
    if (has(Flaw::EpsOutsideRoot)) return 1 / (std::sqrt(mean) + eps);
    if (has(Flaw::CheapRsqrt))
      return std::bit_cast<float>(std::bit_cast<std::uint32_t>(math_.rsqrt(mean + eps)) & ~0xFFFU);
    const float root = math_.off_by(1, std::sqrt(double{mean + eps}));
    switch (method_.root) {
      case Root::DivideBySqrt:
        return math_.divide(1, root);
      case Root::RcpOfSqrt:
        return math_.rcp(root);
      case Root::ScaledByRootN:
        return std::sqrt(n) * math_.rsqrt(sum + n * eps);
      default:
        return math_.rsqrt(mean + eps);
    }
  }

  [[nodiscard]] float weigh(float v, float r, float weight) const {
    switch (method_.product) {
      case Product::WeightFirst:
        return held(held(v * (weight + offset_)) * r);
      case Product::FactorsFirst:
        return held(v * held(r * (weight + offset_)));
      case Product::OffsetByFma:
        return std::fma(v * r, offset_, v * r * weight);
      default:
        return held(in_t(method_.round_norm, held(v * r)) * (weight + offset_));
    }
  }

  void normalise(Index row, Index first) {
    Floats x(width_);
    for (Index i = 0; i < width_; ++i) x[i] = x_at(row, first + i);
    Floats y = residual_ ? add_residual(x, row) : x;
    const float r = inverse_rms(has(Flaw::SquaresOfX) ? x : y, row);
    for (Index i = 0; i < width_; ++i) {
      if (has(Flaw::InputOverwritten)) store(x_, row, first + i, y[i]);
      const Index column = has(Flaw::FirstHeadWeight) ? i : (first + i) % weight_.shape[0];
      y[i] = weigh(y[i], r, in_t(has(Flaw::WeightRoundedToT), held(weight_(column))));
    }
    if (q_) return quantise(y, row);

    const Index count = has(Flaw::LastVectorSkipped) ? width_ / 8 * 8 : width_;
    for (Index i = 0; i < count; ++i)
      store(y_, row, first + i, y[i] + (has(Flaw::AddsToOutput) ? 0 * y_(row, first + i) : 0));
    if (has(Flaw::WritesPastTheRow) && width_ % 2 == 1) store(y_, row, first + width_, 0);
  }

  [[nodiscard]] float largest(const Floats& z) {
    float most = has(Flaw::MaxFromLastRow) ? last_largest_ : 0;
    const Index count = has(Flaw::MaxMissesTail) && width_ > 8 ? width_ / 8 * 8 : width_;
    for (Index i = 0; i < count; ++i) most = std::fmax(most, has(Flaw::SignedMax) ? z[i] : std::fabs(z[i]));
    return last_largest_ = most;
  }

  [[nodiscard]] float code(float z, float scale, float most) const {
    if (scale == 0 && !has(Flaw::ZeroRowDivided)) return z * 0;
    if (method_.scaling == Scaling::Reciprocal) return z * math_.rcp(scale);
    if (method_.scaling == Scaling::QmaxOverMax && most > 0 && scale > floor_)
      return z * math_.divide(qmax_, most);
    return math_.divide(z, scale);
  }

  void quantise(const Floats& y, Index row) {
    Floats z = y;
    for (Index i = 0; i < width_; ++i) {
      const float factor = !xscale_ ? 1 : has(Flaw::XscaleDivided) ? 1 / xscale_(i) : xscale_(i);
      z[i] = in_t(has(Flaw::ZRoundedToT), held(in_t(method_.round_y, y[i]) * factor));
      if (y_) store(y_, row, i, has(Flaw::YAfterXscale) ? z[i] : y[i]);
    }
    const float most = largest(has(Flaw::MaxBeforeXscale) ? y : z);
    const float divisor = has(Flaw::Qmax128) && qmax_ == 127 ? 128 : qmax_;
    float scale = method_.scaling == Scaling::Reciprocal ? most * (1 / divisor) : math_.divide(most, divisor);
    scale = std::fmax(held(scale), floor_);
    if (scale == 0) scale = method_.zero_row_scale;
    store(yscale_, row, 0, has(Flaw::InverseScale) && scale > 0 ? 1 / scale : scale);
    if (method_.scaling == Scaling::ByStoredScale) scale = yscale_(row);

    for (Index i = 0; i < width_; ++i) {
      const float value = std::clamp(code(z[i], scale, most), -qmax_, qmax_);
      std::uint32_t bits =
          to_bits(q_.dtype, value,
                  q_.dtype == KASSAY_I8 || method_.codes == Round::Away ? method_.codes : Round::Even);
      if (has(Flaw::NegativeZeroInFnuz) && q_.dtype == KASSAY_E4M3FNUZ && bits == 0 && value < 0) bits = 0x80;
      q_.store_bits(q_.offset(row, i), bits);
    }
  }

  const kassay_call* call_;
  Method method_;
  Flaw flaw_;
  Intrinsics math_;
  Array x_{call_, "x"}, residual_{call_, "residual"}, weight_{call_, "weight"}, xscale_{call_, "xscale"};
  Array y_{call_, "y"}, residual_out_{call_, "residual_out"}, q_{call_, "q"}, yscale_{call_, "yscale"};
  Index width_ = x_.shape[1];
  float offset_ = has(Flaw::OffsetIgnored) ? 0 : parameter(call_, "weight_offset");
  float floor_ = !q_ || has(Flaw::FloorIgnored) ? 0 : parameter(call_, "scale_floor");
  float qmax_ = 0, last_largest_ = 0;
};

}  // namespace

Run kernel(const Method& method, Flaw flaw) {
  return [method, flaw](const kassay_call* call) { Norm(call, method, flaw).run(); };
}

}  // namespace kassay::detection::norm
