#include "kassay/reference/allreduce/bugs.h"

#include <fmt/core.h>

#include <bit>

#include "kassay/reference/allreduce/fused_oracle.h"
#include "kassay/reference/allreduce/ranks.h"

namespace kassay::allreduce {
namespace {

using Planted = Scene<norm::Taps>;

void leave_out(Problem& problem, Index rank) {
  change_input(problem, "x", [rank, each = problem.dim("m") * problem.dim("n")](Index i, double x) {
    return i / each == rank ? 0 : x;
  });
}

// As recursive doubling does without its extra step.
void keep_power_of_two_ranks(Problem& problem) {
  const auto kept = static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(problem.world())));
  for (Index rank = kept; rank < problem.world(); ++rank) leave_out(problem, rank);
}

void flush_f16(Problem& problem) {
  if (problem.dtype("T") != DType::F16) return;
  change_input(problem, "x",
               [](Index, double x) { return std::fabs(x) < format_of(DType::F16).min_normal ? 0 : x; });
}

// Those that change only x, and so fit every op of the family.
template <class AnyTaps>
std::vector<KnownBug<AnyTaps>> input_bugs() {
  std::vector<KnownBug<AnyTaps>> bugs;
  for (Index rank = 0; rank < kMostRanks; ++rank) {
    bugs.push_back({fmt::format("without-rank-{}", rank),
                    fmt::format("Matches if rank {} is left out of the sum.", rank),
                    [rank](Scene<AnyTaps>& scene) { leave_out(scene.problem, rank); }});
  }
  bugs.push_back({"without-last-rank", "Matches if the last rank is left out of the sum.",
                  [](Scene<AnyTaps>& scene) { leave_out(scene.problem, scene.problem.world() - 1); }});
  bugs.push_back({"power-of-two-ranks", "Matches if the ranks past the largest power of two are left out.",
                  [](Scene<AnyTaps>& scene) { keep_power_of_two_ranks(scene.problem); }});
  bugs.push_back({"f16-flushed", "Matches if the f16 subnormals of x are flushed to zero.",
                  [](Scene<AnyTaps>& scene) { flush_f16(scene.problem); }});
  return bugs;
}

void average(Scene<Taps>& scene) {
  scene.taps.y.change = [world = static_cast<double>(scene.problem.world())](const Value& y) {
    return y / world;
  };
}

void send_as_f16(Scene<Taps>& scene) {
  change_input(scene.problem, "x", [](Index, double x) { return round_to(DType::F16, x); });
  scene.taps.y.change = RoundingPoint(Rounds::Either, DType::F16);
}

void add_residual_per_rank(Planted& scene) {
  const auto world = static_cast<double>(scene.problem.world());
  change_input(scene.problem, "residual", [world](Index, double residual) { return residual * world; });
}

auto without_residual_at(norm::Taps::At norm::Taps::*tap) {
  return [tap](Planted& scene) {
    (scene.taps.*tap).change = [&scene](const Value& s, Index first) {
      return sum_of_ranks(scene, first, s.extent());
    };
  };
}

// (t + bias) · weight is t · weight + bias · weight.
void add_bias_first(Planted& scene) {
  if (!scene.problem.has("bias")) return;
  change_input(
      scene.problem, "bias",
      [weight = scene.problem.input("weight").values()](Index i, double bias) { return bias * weight[i]; });
}

}  // namespace

std::vector<KnownBug<Taps>> sum_bugs() {
  std::vector<KnownBug<Taps>> bugs = input_bugs<Taps>();
  bugs.push_back({"averaged", "Matches the mean over ranks, not the sum.", average});
  bugs.push_back(
      {"through-f16", "Matches if the values pass through f16, which lacks their range.", send_as_f16});
  return bugs;
}

norm::Bugs fused_bugs(bool quantises) {
  const norm::Bugs own{
      {"residual-per-rank", "Matches if the residual is added once for each rank.", add_residual_per_rank},
      {"residual-out-is-sum", "Matches if residual_out is the sum without the residual.",
       without_residual_at(&norm::Taps::residual_out)},
      {"norm-of-sum", "Matches if the norm reads the sum without the residual.",
       without_residual_at(&norm::Taps::sum)},
      {"bias-before-weight", "Matches if the bias is added before the weight.", add_bias_first}};
  norm::Bugs bugs = input_bugs<norm::Taps>();
  for (const norm::Bugs& more :
       {own, norm::norm_bugs(), quantises ? norm::quantiser_bugs(true) : norm::Bugs{norm::y_truncated()}})
    bugs.insert(bugs.end(), more.begin(), more.end());
  return bugs;
}

}  // namespace kassay::allreduce
