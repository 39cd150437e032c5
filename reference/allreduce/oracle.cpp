#include "kassay/reference/allreduce/oracle.h"

#include <algorithm>

#include "kassay/reference/allreduce/ranks.h"
#include "kassay/reference/error/sums/ring_noise.h"
#include "kassay/reference/op/yield.h"

namespace kassay::allreduce {
namespace {

constexpr Index kBlock = 2048;

Index message_size(const Problem& problem) { return problem.dim("m") * problem.dim("n"); }

// A two-shot exchange deals out 16-byte packs: each rank owns as many, and the last also takes the remainder.
std::vector<Index> owners(const Problem& problem, Index first, Index count) {
  const Index pack = 16 / bytes_of(problem.dtype("T"));
  const Index share = ceil_div(message_size(problem), pack) / problem.world() * pack;
  std::vector<Index> owner(count);
  for (Index rank = 1; rank < problem.world(); ++rank) {
    std::fill(owner.begin() + std::clamp<Index>(rank * share - first, 0, count), owner.end(), rank);
  }
  return owner;
}

sums::RingSum sum_over_ranks(const Scene<Taps>& scene, Index first, Index count) {
  const Variant& variant = scene.variant;
  const DType t = scene.problem.dtype("T");
  const Addends x = read_ranks(scene.problem, first, count);
  if (variant.is(kRankOrder)) return {sums::sum_in_turn(x, std::vector<Index>(count))};
  if (variant.is(kOwnerRotated)) return {sums::sum_in_turn(x, owners(scene.problem, first, count))};
  const Totals totals(x);
  if (!variant.is(kRing) || t == DType::F32) return {sum_in_any_order(totals, DType::F32)};
  if (variant.halves == Rounding::Truncate) return {sum_in_any_order(totals, t, Rounding::Truncate)};
  // A ring's interval would hide a truncating store.
  if (scene.outputs.contains("y") &&
      looks_truncated(x, totals, t, scene.outputs.at("y").values(first, count)))
    return {sum_in_any_order(totals, DType::F32)};
  return with_ring_noise(sum_in_any_order(totals, t), x, totals, t);
}

}  // namespace

Oracle make_sum_oracle(const Scene<Taps>& scene) {
  const Index size = message_size(scene.problem), blocks = ceil_div(size, kBlock);
  // Nearly equal blocks, because a short one would weaken the pooled noise test.
  const auto start = [=](Index block) { return block * (size / blocks) + std::min(block, size % blocks); };
  return {blocks, [&scene, start](Index block, const Sink& sink) {
            const Index first = start(block);
            const auto [y, freedom] = sum_over_ranks(scene, first, start(block + 1) - first);
            yield(sink, scene.taps.y(y),
                  {.output = "y", .first = first, .freedom = freedom, .independent = true});
          }};
}

}  // namespace kassay::allreduce
