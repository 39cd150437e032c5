// The three all-reduce ops.
#include <fmt/core.h>

#include "kassay/reference/allreduce/bugs.h"
#include "kassay/reference/allreduce/cases.h"
#include "kassay/reference/allreduce/fused_conventions.h"
#include "kassay/reference/allreduce/fused_oracle.h"
#include "kassay/reference/allreduce/inputs.h"
#include "kassay/reference/allreduce/oracle.h"
#include "kassay/reference/allreduce/ranks.h"
#include "kassay/reference/norm/parameters.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

using allreduce::kMostRanks;

void check_world(const Problem& problem) {
  if (problem.world() >= 1 && problem.world() <= kMostRanks) return;
  throw InputError(
      fmt::format("x must stack the inputs of 1 to {} ranks along its first axis, but its shape is {}",
                  kMostRanks, format_shape(problem.input("x").shape())));
}

Op collective(const std::string& name) {
  Op op{.name = name, .family = "allreduce", .collective = true};
  op.inputs = {{"x", {"T"}, {"W", "m", "n"}, "Each rank's input."}};
  op.resolve = check_world;
  op.cases = allreduce::list_family_cases;
  op.bench_cases = {"bf16/ranks=8,m=128,n=8192/normal", "bf16/ranks=8,m=2048,n=8192/normal"};
  return op;
}

Op all_reduce() {
  Op op = collective("all_reduce");
  op.formula = "y[r] = x[0] + … + x[W-1], for every rank r";
  op.domain =
      "Every input, by IEEE 754. Where the terms of one sign can overflow the accumulator, that infinity is "
      "legal too; where both can, the sum is not judged.";
  op.slots = {{"T", {DType::BF16, DType::F16, DType::F32}}};
  op.outputs = {{"y", {"T"}, {"W", "m", "n"}, "The sum, on each rank.", Presence::Required, "x"}};
  op.conventions = {allreduce::kRoundOnce, allreduce::kRankOrder, allreduce::kOwnerRotated, allreduce::kRing};
  const std::vector in_turn{allreduce::kRankOrder.name, allreduce::kOwnerRotated.name};
  const std::vector ties_away{Variant{allreduce::kRankOrder.name, {}, Rounding::TiesAway}.name()};
  op.presets = {{"aiter-2025", in_turn}, {"aiter-2025", ties_away, {}, {}, DType::BF16},
                {"aiter-2026", in_turn}, {"aiter-2026", ties_away, {kTruncate}, {}, DType::BF16},
                {"vllm", in_turn},       {"nccl", {allreduce::kRing.name}}};
  set_oracle(op, allreduce::make_sum_oracle, allreduce::sum_bugs());
  allreduce::add_sum_inputs(op);
  return op;
}

Op fused(const std::string& name, bool quantises) {
  Op op = collective(name);
  op.formula = "residual_out = s = x[0] + … + x[W-1] + residual; y = s / √(mean(s²) + eps) · weight + bias";
  op.domain = "s as for all_reduce, and the rest as for add_rmsnorm.";
  op.slots = {{"T", {DType::BF16, DType::F16}}};
  op.inputs.push_back({"residual", {"T"}, {"m", "n"}, "Added once. Every rank has the same."});
  op.inputs.push_back({"weight", {"T", "f32"}, {"n"}, "The gain."});
  op.inputs.push_back({"bias", {"T", "f32"}, {"n"}, "Added after the gain.", Presence::Usual});
  op.outputs = {{"residual_out", {"T"}, {"W", "m", "n"}, "s, on each rank.", Presence::Required, "residual"}};
  op.parameters = {norm::eps_parameter()};
  op.conventions = allreduce::fused_conventions(quantises).behaviours();
  op.allowances = {norm::kLongSum, norm::kMixed, norm::kStepwise};
  op.presets = allreduce::fused_presets(quantises);
  op.resolve = [](Problem& problem) {
    check_world(problem);
    norm::resolve_row(problem);
  };
  set_oracle(op, allreduce::make_fused_oracle, allreduce::fused_bugs(quantises));
  allreduce::add_fused_inputs(op);
  return op;
}

Op all_reduce_rmsnorm() {
  Op op = fused("all_reduce_rmsnorm", false);
  op.outputs.insert(op.outputs.begin(),
                    {"y", {"T"}, {"W", "m", "n"}, "The output, on each rank.", Presence::Required, "x"});
  return op;
}

Op all_reduce_rmsnorm_quant() {
  Op op = fused("all_reduce_rmsnorm_quant", true);
  op.formula += "; z = y · xscale; yscale = max(max|z| / qmax, scale_floor); q = z / yscale";
  op.domain = "s as for all_reduce, and the rest as for add_rmsnorm_smoothquant.";
  op.slots.push_back({"Q", {DType::I8, DType::E4M3FN, DType::E4M3FNUZ, DType::E5M2, DType::E5M2FNUZ}});
  op.inputs.push_back({"xscale", {"f32"}, {"n"}, "The smoothing factor of each column."});
  op.outputs.insert(op.outputs.begin(), {{"q", {"Q"}, {"W", "m", "n"}, "The codes, on each rank."},
                                         {"yscale", {"f32"}, {"W", "m"}, "Each row's scale, on each rank."}});
  for (const Knob& parameter : norm::quantiser_parameters()) op.parameters.push_back(parameter);
  return op;
}

}  // namespace

void add_allreduce_ops(std::vector<Op>& ops) {
  ops.insert(ops.end(), {all_reduce(), all_reduce_rmsnorm(), all_reduce_rmsnorm_quant()});
}

}  // namespace kassay
