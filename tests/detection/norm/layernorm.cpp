// LayerNorm in fp32: three right ways to the mean and the variance, and the wrong ones.
#include <bit>

#include "framework/host.h"

namespace kassay::detection::layernorm {
namespace {

using Row = std::vector<float>;

struct Moments {
  float mean, variance;
};

// Each lane has a chain, and a tree joins the lanes.
template <class Partial, class Add, class Merge>
Partial over_lanes(const Row& x, std::size_t lanes, Add add, Merge merge) {
  std::vector<Partial> partials(lanes);
  for (std::size_t i = 0; i < x.size(); ++i) partials[i % lanes] = add(partials[i % lanes], x[i]);
  for (std::size_t half = lanes / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) partials[i] = merge(partials[i], partials[i + half]);
  }
  return partials[0];
}

float mean_over(const Row& x, std::size_t lanes, const std::function<float(float)>& term) {
  const auto add = [&](float sum, float value) { return sum + term(value); };
  return over_lanes<float>(x, lanes, add, std::plus()) * (1 / static_cast<float>(x.size()));
}
float mean_of(const Row& x, std::size_t lanes = 32) {
  return mean_over(x, lanes, [](float value) { return value; });
}
float squares_about(float centre, const Row& x, std::size_t lanes = 32) {
  return mean_over(x, lanes, [centre](float value) { return (value - centre) * (value - centre); });
}

template <std::size_t kLanes = 32>
Moments two_passes(const Row& x) {
  const float mean = mean_of(x, kLanes);
  return {mean, squares_about(mean, x, kLanes)};
}

struct Running {
  float count = 0, mean = 0, squares = 0;
};

Running updated(Running r, float value) {
  const float step = value - r.mean, mean = r.mean + step * (1 / (r.count + 1));
  return {r.count + 1, mean, r.squares + step * (value - mean)};
}

// As PyTorch's CUDA kernel has it: the mean is a weighted sum.
Running merged(Running a, Running b) {
  const float count = a.count + b.count, step = b.mean - a.mean;
  if (count == 0) return {};
  const float of_a = a.count * (1 / count), of_b = b.count * (1 / count);
  return {count, of_a * a.mean + of_b * b.mean, a.squares + b.squares + step * step * a.count * of_b};
}

template <std::size_t kLanes>
Moments welford(const Row& x) {
  const auto all = over_lanes<Running>(x, kLanes, updated, merged);
  return {all.mean, all.squares / all.count};
}

Moments one_pass(const Row& x) {
  const float mean = mean_of(x);
  return {mean, std::fmax(squares_about(0, x) - mean * mean, 0.0F)};
}

Moments merged_without_the_step(const Row& x) {
  const auto merge = [](Running a, Running b) {
    return Running{a.count + b.count, merged(a, b).mean, a.squares + b.squares};
  };
  const auto all = over_lanes<Running>(x, 32, updated, merge);
  return {all.mean, all.squares / all.count};
}

Moments with_padding(const Row& x) {
  const auto [mean, variance] = two_passes(x);
  const auto padding = static_cast<float>(std::bit_ceil(x.size()) - x.size());
  return {mean, variance + padding * mean * mean / static_cast<float>(x.size())};
}

Moments unbiased(const Row& x) {
  const auto [mean, variance] = two_passes(x);
  const auto n = static_cast<float>(x.size());
  return {mean, variance * n / std::fmax(n - 1, 1.0F)};
}

struct Element {
  float x, mean, r, weight, bias;
  kassay_dtype t;
};

float plainly(const Element& e) { return (e.x - e.mean) * e.r * e.weight + e.bias; }

struct Kernel {
  Moments (*moments)(const Row&) = two_passes;
  float (*finish)(const Element&) = plainly;
  Intrinsics math;
  bool mean_in_16_bits = false, eps_outside = false, dense_rows = false;

  void operator()(const kassay_call* call) const {
    Array x(call, "x");
    const Array weight(call, "weight"), bias(call, "bias"), y(call, "y");
    const float eps = parameter(call, "eps");
    if (dense_rows) x.strides[0] = x.shape[1];
    Row row(x.shape[1]);
    for (Index i = 0; i < x.shape[0]; ++i) {
      for (Index j = 0; j < x.shape[1]; ++j) row[j] = x(i, j);
      Moments m = moments(row);
      if (mean_in_16_bits) {
        m.mean = round_to(y.dtype == KASSAY_F16 ? KASSAY_F16 : KASSAY_BF16, m.mean);
        m.variance = squares_about(m.mean, row);
      }
      const float r = eps_outside ? 1 / (std::sqrt(m.variance) + eps) : math.rsqrt(m.variance + eps);
      for (Index j = 0; j < x.shape[1]; ++j)
        y.store(y.offset(i, j),
                finish({row[j], m.mean, r, weight ? weight(j) : 1, bias ? bias(j) : 0, y.dtype}));
    }
  }
};

float by_scale_and_shift(const Element& e) {
  const float scale = e.r * e.weight;
  return e.x * scale + (e.bias - e.mean * scale);
}

float rounding_twice(const Element& e) {
  return round_to(e.t, round_to(e.t, (e.x - e.mean) * e.r) * e.weight) + e.bias;
}

constexpr const char* kOp = "layernorm";
const Declaration kRoundsOnce{.convention = "round-once", .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS};

const Specimens kLayerNorm(
    {{"the variance is mean(x²) - mean²", Kind::Range, kOp, Kernel{one_pass}, "mean(x²) - mean(x)²",
      "large-mean"},
     {"the variance divides by n - 1", Kind::Param, kOp, Kernel{unbiased}, "divided by n - 1"},
     {"padding counts in the variance", Kind::Tail, kOp, Kernel{with_padding},
      "pad the row to a power of two"},
     {"Welford's merge leaves out the step between the means",
      Kind::Wave,
      kOp,
      Kernel{merged_without_the_step},
      "",
      "",
      // In a row shorter than a vector, both leave a variance of 0.
      {"after the last whole 16 bytes"}},
     {"the mean is not subtracted", Kind::Variant, kOp, Kernel{[](const Row& x) {
        return Moments{0, squares_about(0, x)};
      }},
      "as in RMSNorm"},
     {"the mean is kept in 16 bits", Kind::Round, kOp, Kernel{.mean_in_16_bits = true},
      "mean of x is kept in 16 bits"},
     {"eps is outside the root", Kind::Param, kOp, Kernel{.eps_outside = true}, "outside the square root",
      "near-eps"},
     {"the bias comes before the weight", Kind::Param, kOp,
      Kernel{.finish = [](const Element& e) { return ((e.x - e.mean) * e.r + e.bias) * e.weight; }},
      "bias is added before"},
     {"rows of x are taken as dense", Kind::Stride, kOp, Kernel{.dense_rows = true}, "", "pad="}},
    {{"two passes on one wave, rsqrt too large", {kOp}, Kernel{.math = {Nudge::Larger}}, kRoundsOnce},
     {"two passes in one chain", {kOp}, Kernel{two_passes<1>}, kRoundsOnce},
     {"Welford on 128 lanes, then one scale and one shift",
      {kOp},
      Kernel{welford<128>, by_scale_and_shift, {Nudge::Smaller}},
      kRoundsOnce},
     {"Welford on one wave, rounded before the weight and the bias",
      {kOp},
      Kernel{welford<32>, rounding_twice}}});

}  // namespace
}  // namespace kassay::detection::layernorm
