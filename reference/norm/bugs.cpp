#include "kassay/reference/norm/bugs.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "kassay/reference/formats/codec.h"
#include "kassay/reference/norm/parameters.h"

namespace kassay::norm {
namespace {

using Planted = Scene<Taps>;
using Plant = std::function<void(Planted&)>;
// Both take the width of what is normalised together, and the number of elements in 16 bytes.
using Divisor = Index (*)(Index width, Index vector);
using IsLeftOut = bool (*)(Index column, Index width, Index vector);

Index vector_of(const Problem& problem) { return 16 / bytes_of(problem.dtype("T")); }

Plant dividing_by(Divisor divisor) {
  return [divisor](Planted& scene) {
    const Index width = width_of(scene.problem);
    const auto by = static_cast<double>(divisor(width, vector_of(scene.problem)));
    scene.taps.mean_square.change = [by, width](const Value& mean, Index) {
      // Kernels differ in whether they guard against that.
      return by == 0 ? filled(mean.extent(), kAnyValue) : mean * Value(static_cast<double>(width) / by);
    };
  };
}

Plant leaving_out(Taps::At Taps::*tap, IsLeftOut is_left_out) {
  return [=](Planted& scene) {
    const Index width = width_of(scene.problem), vector = vector_of(scene.problem);
    std::vector<double> kept(width);
    for (Index i = 0; i < width; ++i) kept[i] = is_left_out(i, width, vector) ? 0 : 1;
    (scene.taps.*tap).change = [mask = Value::given(kept, {1, width})](const Value& x, Index) {
      return x * mask;
    };
  };
}

// Whether a column misses lane 0 when min(width, 256) lanes are halved by rounding down.
bool is_lost_in_halving(Index column, Index width, Index /*vector*/) {
  const Index lanes = std::min<Index>(width, 256);
  Index lane = column % lanes;
  for (Index half = lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) lane -= half;
  }
  return lane != 0;
}

void round_weight(Planted& scene) {
  if (!scene.problem.has("weight")) return;
  change_input(scene.problem, "weight",
               [round = Rounder(scene.problem.dtype("T"))](Index, double w) { return round(w); });
}

void read_weight_as_t(Planted& scene) {
  if (!scene.problem.has("weight")) return;
  const Tensor weight = scene.problem.input("weight");
  std::vector<std::byte> bits(weight.size() * bytes_of(weight.dtype()));
  weight.read_bits(0, weight.size(), bits.data());
  std::vector<double> values(weight.size());
  decode(scene.problem.dtype("T"), bits.data(), values);
  change_input(scene.problem, "weight", [values](Index i, double) { return values[i]; });
}

void add_eps_outside(Planted& scene) {
  scene.taps.mean_square.change = [eps = scene.problem.parameters.real("eps")](const Value& mean, Index) {
    return square(sqrt(mean) + eps);
  };
  scene.problem.parameters.set("eps", 0.0);
}

void keep_mean_in_16_bits(Planted& scene) {
  const RoundingPoint round(Rounds::Taken, scene.problem.dtype("T") == DType::F16 ? DType::F16 : DType::BF16);
  scene.taps.mean_square.change = [round](const Value& mean, Index) { return round(mean); };
}

Plant taking_x_for(Taps::At Taps::*tap) {
  return [tap](Planted& scene) {
    (scene.taps.*tap).change = [&scene](const Value& s, Index first) {
      return Value::read(scene.problem.input("x"), first, s.extent());
    };
  };
}

void divide_by_128(Planted& scene) {
  const Value factor = scene.problem.parameters.real("qmax") / 128;
  scene.taps.largest.change = [factor](const Value& largest, Index) { return largest * factor; };
}

void carry_maximum_over(Planted& scene) {
  if (!scene.outputs.contains("yscale")) return;
  scene.taps.largest.change = [&scene](const Value& largest, Index first) {
    return largest.replaced([&](Index i, Interval own) {
      const Index row = first / scene.problem.dim("n") + i;
      if (row == 0 || !is_ordinary(own) || own.hi == 0) return own;
      const Tensor& scales = scene.outputs.at("yscale");
      const double qmax = scene.problem.parameters.real("qmax"), last = scales.at(row - 1) * qmax;
      const double lost = Rounder(scales.dtype()).ulp(scales.at(row - 1)) * qmax;  // when it was stored
      return Interval{at_least(own.exact, last), at_least(own.lo, last - lost),
                      at_least(own.hi, last + lost)};
    });
  };
}

void store_inverse_scale(Planted& scene) {
  scene.outputs.erase("yscale");  // The codes do not follow it.
  scene.taps.scales.change = [](const Value& scales, Index) {
    return (1 / scales).replaced([&](Index i, Interval inverse) {
      return scales[i].lo > 0 ? inverse : scales[i];
    });
  };
}

void divide_zero_rows(Planted& scene) {
  if (scene.problem.parameters.real("scale_floor") != 0) return;
  const Interval answer = scene.problem.dtype("Q") == DType::I8 ? any_finite(DType::I8) : kMustBeNaN;
  scene.taps.codes.change = [answer](const Value& codes, Index) {
    const Value largest = max_abs(codes.without_noise());
    return codes.replaced(
        [&](Index i, Interval code) { return largest[i / codes.extent().columns].hi == 0 ? answer : code; });
  };
}

void measure_before_xscale(Planted& scene) {
  const Tensor& xscale = scene.problem.input("xscale");
  const Value inverse = 1 / Value::read(xscale, 0, {1, xscale.size()});
  scene.taps.candidates.change = [inverse](const Value& z, Index) { return z * inverse; };
}

void ignore_heads(Planted& scene) {
  const Index n = scene.problem.dim("n");
  scene.problem.parameters.set("head_dim", static_cast<double>(n));
  if (!scene.problem.has("weight")) return;
  const Tensor weight = scene.problem.input("weight");
  std::vector<double> values = weight.values();
  for (Index i = 0; std::ssize(values) < n; ++i) values.push_back(values[i]);
  scene.problem.inputs["weight"] = Tensor::from_values({weight.dtype(), {std::ssize(values)}}, values);
}

void repeat_first_weight(Planted& scene) {
  if (!scene.problem.has("weight")) return;
  const std::vector<double> first = scene.problem.input("weight").values(0, width_of(scene.problem));
  change_input(scene.problem, "weight", [first](Index i, double) { return first[i % std::ssize(first)]; });
}

// The bugs that follow are about the mean, which no tap has.
Value mean_of_x(const Planted& scene, Index first, Extent extent) {
  return mean(Value::read(scene.problem.input("x"), first, extent), Depth::any_order(2));
}

void keep_mean_of_x_in_16_bits(Planted& scene) {
  const RoundingPoint round(Rounds::Taken, scene.problem.dtype("T") == DType::F16 ? DType::F16 : DType::BF16);
  scene.taps.sum.change = [round, &scene](const Value& d, Index first) {
    const Value exact = mean_of_x(scene, first, d.extent());
    return d + (exact - round(exact));
  };
}

void count_padding(Planted& scene) {
  const Index n = scene.problem.dim("n");
  const double share =
      static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(n))) / static_cast<double>(n) - 1;
  scene.taps.mean_square.change = [=, &scene](const Value& variance, Index first) {
    return variance + square(mean_of_x(scene, first, {variance.size(), n})) * share;
  };
}

void add_bias_first(Planted& scene) {
  if (!scene.problem.has("weight") || !scene.problem.has("bias")) return;
  change_input(scene.problem, "bias", [weight = scene.problem.input("weight").values()](Index i, double b) {
    return b * weight[i];
  });
}

}  // namespace

Bugs norm_bugs() {
  return {
      {"divisor-n-minus-1", "Matches if the sum of squares is divided by n - 1, not n.",
       dividing_by([](Index n, Index) { return n - 1; })},
      {"divisor-padded", "Matches if the divisor is n rounded up to whole 16-byte vectors.",
       dividing_by([](Index n, Index vector) { return ceil_div(n, vector) * vector; })},
      {"weight-rounded", "Matches if an f32 weight is first rounded to T.", round_weight},
      {"weight-read-as-t", "Matches if the bytes of an f32 weight are read as T.", read_weight_as_t},
      {"sum-not-mean", "Matches if the sum of squares is not divided by n.",
       dividing_by([](Index, Index) { return Index{1}; })},
      {"eps-ignored", "Matches if eps is left out.",
       [](Planted& scene) { scene.problem.parameters.set("eps", 0.0); }},
      {"eps-outside-root", "Matches if eps is added outside the square root.", add_eps_outside},
      {"mean-square-16-bit", "Matches if the mean square is kept in 16 bits.", keep_mean_in_16_bits},
      {"odd-lane-dropped", "Matches if a halving tree drops the odd lane from the sum of squares.",
       leaving_out(&Taps::measured, is_lost_in_halving)},
      {"tail-dropped",
       "Matches if the columns after the last whole 16 bytes are left out of the sum of squares.",
       leaving_out(&Taps::measured, [](Index i, Index n, Index vector) { return i >= n - n % vector; })},
      {"half-wave", "Matches if a reduction covers 32 lanes of a 64-lane wave, with one element to a lane.",
       leaving_out(&Taps::measured, [](Index i, Index, Index) { return i % 64 >= 32; })},
      {"half-wave-of-vectors",
       "Matches if a reduction covers 32 lanes of a 64-lane wave, with 16 bytes to a lane.",
       leaving_out(&Taps::measured, [](Index i, Index, Index vector) { return i / vector % 64 >= 32; })}};
}

Bugs quantiser_bugs(bool has_xscale) {
  Bugs bugs{
      {"qmax-128", "Matches if the scale is max|z| / 128, not max|z| / qmax.", divide_by_128},
      {"signed-maximum", "Matches if the scale comes from max z, not max|z|.",
       [](Planted& scene) {
         scene.taps.candidates.change = [](const Value& z, Index) { return clamp(z, 0, kInfinity); };
       }},
      {"maximum-without-tail", "Matches if the columns after the last whole 8 are left out of max|z|.",
       leaving_out(&Taps::candidates, [](Index i, Index n, Index) { return n > 8 && i >= n - n % 8; })},
      {"maximum-carried-over", "Matches if max|z| is not reset from one row to the next.",
       carry_maximum_over},
      {"inverse-scale", "Matches if yscale holds the reciprocal of the scale.", store_inverse_scale},
      {"zero-row-divided", "Matches if an all-zero row is divided by its scale of zero.", divide_zero_rows}};
  if (!has_xscale) return bugs;
  bugs.push_back({"xscale-divided", "Matches if y is divided by xscale, not multiplied.", [](Planted& scene) {
                    change_input(scene.problem, "xscale", [](Index, double x) { return 1 / x; });
                  }});
  bugs.push_back({"maximum-before-xscale", "Matches if the scale comes from max|y|, before xscale.",
                  measure_before_xscale});
  return bugs;
}

Bugs residual_bugs() {
  return {{"squares-of-x", "Matches if r comes from x alone, not from x + residual.",
           taking_x_for(&Taps::measured)},
          {"residual-ignored", "Matches if x is normalised, not x + residual.", taking_x_for(&Taps::sum)}};
}

KnownBug<Taps> y_truncated() {
  return {"y-truncated", "Matches if y alone is truncated, and residual_out is rounded.", [](Planted& scene) {
            const RoundingPoint truncate(Rounds::Taken, scene.problem.dtype("T"), Rounding::Truncate);
            scene.taps.y.change = [truncate](const Value& y, Index) { return truncate(y); };
          }};
}

Bugs head_bugs() {
  return {{"heads-ignored", "Matches if the whole row is normalised, not each head.", ignore_heads},
          {"first-head-weight", "Matches if every head uses the weight of the first.", repeat_first_weight}};
}

Bugs layernorm_bugs() {
  return {
      {"mean-ignored", "Matches if the mean is not subtracted, as in RMSNorm.", taking_x_for(&Taps::sum)},
      {"variance-about-zero", "Matches if the variance is mean(x²), with no mean taken off.",
       taking_x_for(&Taps::measured)},
      {"mean-16-bit", "Matches if the mean of x is kept in 16 bits.", keep_mean_of_x_in_16_bits},
      {"padding-counted",
       "Matches if zeros that pad the row to a power of two each add mean² to the variance.", count_padding},
      {"bias-before-weight", "Matches if the bias is added before the product with the weight.",
       add_bias_first}};
}

Bugs gated_bugs() {
  return {{"groups-ignored", "Matches if the whole row is normalised, not each group.",
           [](Planted& scene) { scene.problem.parameters.set("group", 0.0); }},
          {"first-group-weight", "Matches if every group uses the weight of the first.", repeat_first_weight},
          {"gate-swapped", "Matches if x and z are swapped.",
           [](Planted& scene) { std::swap(scene.problem.inputs.at("x"), scene.problem.inputs.at("z")); }}};
}

std::string explain_large_means(const Problem& problem, const TensorMap& /*outputs*/,
                                std::string_view /*output*/, const Spans& wrong) {
  // Below this, one pass is as good as two.
  constexpr double kLeastRatio = 16;
  const Index n = problem.dim("n");
  Index checked = 0;
  for (const Span& span : wrong) {
    for (Index first = std::max(checked, span.begin / n * n); first < span.end; first += n) {
      const std::vector<double> x = problem.input("x").values(first, n);
      const double sum = std::accumulate(x.begin(), x.end(), 0.0),
                   of_mean = sum * sum / static_cast<double>(n);
      const double of_spread = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) - of_mean;
      if (!(of_mean > kLeastRatio * kLeastRatio * of_spread)) return "";
      checked = first + n;
    }
  }
  if (checked == 0) return "";
  return fmt::format(
      "Each wrong row has a mean of over {} times its deviation, where mean(x²) - mean(x)² cancels and a "
      "mean "
      "needs all of fp32.",
      kLeastRatio);
}

std::string explain_zero_rows(const Problem& problem, const TensorMap& outputs, std::string_view output,
                              const Spans& wrong) {
  if (wrong.empty() || (output != "y" && output != "q")) return "";
  const Index width = width_of(problem);
  Index checked = 0;
  for (const Span& span : wrong) {
    for (Index first = std::max(checked, span.begin / width * width); first < span.end; first += width) {
      const std::vector<double> got = outputs.find(output)->second.values(first, width);
      if (!std::ranges::all_of(got, [](double value) { return value == 0; })) return "";
      std::vector<double> v = problem.input("x").values(first, width);
      if (problem.has("residual"))
        std::ranges::transform(v, problem.input("residual").values(first, width), v.begin(), std::plus());
      if (!(std::inner_product(v.begin(), v.end(), v.begin(), 0.0) > format_of(DType::F16).max)) return "";
      checked = first + width;
    }
  }
  return "Each wrong row is all zeros and has squares that add up past 65,504, as if they were summed in "
         "f16.";
}

}  // namespace kassay::norm
