// What the fused ops do with one row of the sum.
#include <numeric>

#include "allreduce/collective.h"

namespace kassay::detection::allreduce {
namespace {

// Stores residual_out, and gives what the norm reads.
std::vector<float> add_residual(const kassay_call* call, const Recipe& recipe, Index row, const float* sum) {
  const Array residual(call, "residual"), residual_out(call, "residual_out");
  const auto times = static_cast<float>(recipe.has(Flaw::ResidualPerRank) ? call->world : 1);
  std::vector<float> v(residual.shape[1]);
  for (Index j = 0; j < std::ssize(v); ++j) {
    const float ranks = recipe.round_ranks ? round_to(residual.dtype, sum[j], recipe.round) : sum[j];
    const float s = ranks + times * residual(row, j);
    residual_out.store(residual_out.offset(row, j), recipe.has(Flaw::ResidualOutIsSum) ? ranks : s,
                       recipe.round);
    v[j] = recipe.has(Flaw::NormOfSum) ? ranks
           : recipe.round_sum          ? round_to(residual.dtype, s, recipe.round)
                                       : s;
  }
  return v;
}

float inverse_rms(const Recipe& recipe, const std::vector<float>& v, float eps) {
  std::vector<float> lanes(recipe.lanes);
  for (std::size_t j = 0; j < v.size(); ++j) {
    float& lane = lanes[j % lanes.size()];
    lane = recipe.fma ? std::fma(v[j], v[j], lane) : lane + v[j] * v[j];
  }
  auto divisor = static_cast<float>(v.size());
  if (recipe.has(Flaw::DivisorOffByOne)) divisor -= 1;
  if (recipe.has(Flaw::WidthFixed)) divisor = 8192;
  const float mean = recipe.intrinsics.divide(std::accumulate(lanes.begin(), lanes.end(), 0.0F), divisor);
  return recipe.has(Flaw::EpsOutsideRoot) ? 1 / (std::sqrt(mean) + eps) : recipe.intrinsics.rsqrt(mean + eps);
}

void weigh(const kassay_call* call, const Recipe& recipe, std::vector<float>& v) {
  const kassay_dtype t = Array(call, "x").dtype;
  Array weight(call, "weight");
  if (recipe.has(Flaw::WeightTypeAssumed)) weight.dtype = t;
  const Array bias(call, "bias");
  const float r = inverse_rms(recipe, v, parameter(call, "eps"));
  for (Index j = 0; j < std::ssize(v); ++j) {
    const float normalised = recipe.round_norm ? round_to(t, v[j] * r, recipe.round) : v[j] * r;
    const float b = bias && !recipe.has(Flaw::BiasIgnored) ? bias(j) : 0;
    v[j] = recipe.fma ? std::fma(normalised, weight(j), b) : normalised * weight(j) + b;
    if (recipe.has(Flaw::BiasBeforeWeight)) v[j] = (normalised + b) * weight(j);
    if (recipe.round_y) v[j] = round_to(t, v[j], recipe.round);
  }
}

void quantise(const kassay_call* call, const Recipe& recipe, Index row, std::vector<float>& z) {
  const Array xscale(call, "xscale"), yscale(call, "yscale");
  Array q(call, "q");
  if (recipe.has(Flaw::OcpCodes) && q.dtype == KASSAY_E4M3FNUZ) q.dtype = KASSAY_E4M3FN;
  float largest = 0;
  for (Index j = 0; j < std::ssize(z); ++j) {
    if (!recipe.has(Flaw::XscaleIgnored)) z[j] *= xscale(j);
    largest = std::fmax(largest, std::fabs(z[j]));
  }
  const float qmax = recipe.has(Flaw::Qmax128) && q.dtype == KASSAY_I8 ? 128 : parameter(call, "qmax");
  const float floor = recipe.has(Flaw::FloorIgnored) ? 0 : parameter(call, "scale_floor");
  const float scale = std::fmax(recipe.intrinsics.divide(largest, qmax), floor);
  if (!recipe.has(Flaw::ScaleOnOwnerOnly) || row % call->world == call->rank)
    yscale.store(yscale.offset(row), scale);
  const float factor = scale > 0 || recipe.has(Flaw::ZeroRowDivided) ? recipe.intrinsics.rcp(scale) : 0;
  const Round round = recipe.has(Flaw::CodesTruncated) ? Round::Truncate : recipe.round;
  for (Index j = 0; j < std::ssize(z); ++j) q.store(q.offset(row, j), z[j] * factor, round);
}

}  // namespace

void normalise_row(const kassay_call* call, const Recipe& recipe, Index row, const float* sum) {
  std::vector<float> v = add_residual(call, recipe, row, sum);
  weigh(call, recipe, v);
  const Array y(call, "y");
  if (!y) return quantise(call, recipe, row, v);
  const Round round = recipe.has(Flaw::OutputTruncated) ? Round::Truncate : recipe.round;
  for (Index j = 0; j < std::ssize(v); ++j) y.store(y.offset(row, j), v[j], round);
}

}  // namespace kassay::detection::allreduce
