#include "kassay/reference/allreduce/fused_oracle.h"

#include "kassay/reference/allreduce/fused_sum.h"
#include "kassay/reference/norm/oracle.h"
#include "kassay/reference/op/yield.h"

namespace kassay::allreduce {
namespace {

// Short rows are taken several at a time.
constexpr Index kRunElements = 2048;

FusedPoints points_of(const Scene<norm::Taps>& scene) {
  return fused_conventions(scene.problem.has("q")).meaning_of(scene.variant);
}

FusedSum terms_of(const Scene<norm::Taps>& scene, Index first, Extent extent, std::vector<double> residual) {
  return {read_ranks(scene.problem, first, extent.size()), std::move(residual), extent,
          scene.problem.dtype("T")};
}

// s = x[0] + … + x[W-1] + residual
Value sum_at(const Scene<norm::Taps>& scene, FusedPoints points, Index first, Extent extent,
             const Sink* sink) {
  const Rounding mode = scene.variant.halves;
  const FusedSum terms =
      terms_of(scene, first, extent, scene.problem.input("residual").values(first, extent.size()));
  const Value s = terms.total(points.ranks, mode);
  const bool ring = points.ranks == RankSum::Ring;
  std::vector<double> stored;
  if (ring && scene.outputs.contains("residual_out"))
    stored = scene.outputs.at("residual_out").values(first, extent.size());
  if (sink != nullptr) {
    const Value residual_out = scene.taps.residual_out(s, first);
    // The ring's noise is that of the right sum, rounded to nearest.
    if (ring && mode != Rounding::Truncate && !scene.taps.residual_out.change) {
      terms.expect_ring(s, first, stored, *sink);
    } else {
      yield(*sink, residual_out, {"residual_out", first});
    }
  }
  // A ring's s is so uncertain that it would excuse faults in the norm. residual_out, once judged, tells
  // more. Under `stepwise` the norm's own roundings cover an s that was not read back.
  const bool reads_back =
      scene.variant.is(norm::kStepwise) || (points.norm.sum && !scene.variant.is(norm::kMixed));
  return stored.empty() ? s : terms.narrowed(s, stored, mode, reads_back);
}

}  // namespace

Value sum_of_ranks(const Scene<norm::Taps>& scene, Index first, Extent extent) {
  return terms_of(scene, first, extent, std::vector<double>(extent.size()))
      .total(points_of(scene).ranks, scene.variant.halves);
}

Oracle make_fused_oracle(const Scene<norm::Taps>& scene) {
  const FusedPoints points = points_of(scene);
  return norm::make_norm_oracle(scene, points.norm, std::bind_front(sum_at, std::cref(scene), points),
                                kRunElements);
}

}  // namespace kassay::allreduce
