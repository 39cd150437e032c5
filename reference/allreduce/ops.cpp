// The three all-reduce ops.
#include <fmt/core.h>

#include "kassay/reference/allreduce/cases.h"
#include "kassay/reference/allreduce/inputs.h"
#include "kassay/reference/allreduce/oracle.h"
#include "kassay/reference/allreduce/sum.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/norm/row.h"

namespace kassay {
namespace {

using allreduce::kMostRanks;

void check_world(const Problem& problem) {
  if (problem.world() >= 2 && problem.world() <= kMostRanks) return;
  throw InputError(
      fmt::format("x must stack the inputs of 2 to {} ranks along its first axis, but its shape is {}",
                  kMostRanks, format_shape(problem.input("x").shape())));
}

Op collective(const std::string& name) {
  Op op{.name = name, .family = "allreduce", .collective = true};
  op.inputs = {{"x", {"T"}, {"W", "m", "n"}, "Each rank's input."}};
  for (Index rank = 0; rank < kMostRanks; ++rank) {
    op.known_bugs.push_back(
        {allreduce::without_rank(rank), fmt::format("Matches if rank {} is left out of the sum.", rank)});
  }
  op.known_bugs.push_back({"f16-flushed", "Matches if the f16 subnormals of x are flushed to zero."});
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
      "legal too; where both can, anything is.";
  op.slots = {{"T", {DType::BF16, DType::F16, DType::F32}}};
  op.outputs = {{"y", {"T"}, {"W", "m", "n"}, "The sum, on each rank.", Presence::Required, "x"}};
  op.conventions = {
      {"round-once", "fp32 additions in any order, and one rounding at the store."},
      {"rank-order", "fp32 additions from rank 0 up, matched bit for bit."},
      {"owner-rotated", "fp32 additions from the rank that owns the 16-byte pack, matched bit for bit."},
      {"ring", "Additions in any order, each rounded to T."}};
  op.known_bugs.push_back({"averaged", "Matches the mean over ranks, not the sum."});
  op.known_bugs.push_back(
      {"through-f16", "Matches if the values pass through f16, which lacks their range."});
  op.presets = {{"aiter-2025", {"rank-order", "owner-rotated"}},
                {"aiter-2025", {"rank-order+ties-away"}, {}, {}, DType::BF16},
                {"aiter-2026", {"rank-order", "owner-rotated"}},
                {"aiter-2026", {"rank-order+ties-away"}, {kTruncate}, {}, DType::BF16},
                {"vllm", {"rank-order", "owner-rotated"}},
                {"nccl", {"ring"}}};
  op.oracle = allreduce::make_sum_oracle;
  allreduce::add_sum_inputs(op);
  return op;
}

// Each way to sum over ranks, with and without rounding s, with each of `last_points`. A name lists its
// rounding points, and the oracle reads them from it.
std::vector<Behaviour> fused_conventions(const std::vector<Behaviour>& last_points) {
  const std::vector<Behaviour> sums{
      {"round", "The ranks and the residual are added in fp32."},
      {"round-ranks", "The sum over ranks is rounded to T before the residual."},
      {"ring", "Each addition of a rank is rounded to T."}};
  const std::vector<Behaviour> norm_inputs{{}, {"-sum", " The norm reads s rounded to T."}};
  std::vector<Behaviour> conventions;
  for (const Behaviour& sum : sums) {
    for (const Behaviour& input : norm_inputs) {
      for (const Behaviour& last : last_points) {
        conventions.push_back({sum.name + input.name + last.name, sum.doc + input.doc + last.doc});
      }
    }
  }
  conventions.front().name = "round-once";
  return conventions;
}

Op fused(const std::string& name, const std::vector<Behaviour>& last_points) {
  Op op = collective(name);
  op.formula = "residual_out = s = x[0] + … + x[W-1] + residual; y = s / √(mean(s²) + eps) · weight + bias";
  op.domain = "s as for all_reduce, and the rest as for add_rmsnorm.";
  op.slots = {{"T", {DType::BF16, DType::F16}}};
  op.inputs.push_back({"residual", {"T"}, {"m", "n"}, "Added once. Every rank has the same."});
  op.inputs.push_back({"weight", {"T", "f32"}, {"n"}, "The gain."});
  op.inputs.push_back({"bias", {"T", "f32"}, {"n"}, "Added after the gain.", Presence::Usual});
  op.outputs = {{"residual_out", {"T"}, {"W", "m", "n"}, "s, on each rank.", Presence::Required, "residual"}};
  op.parameters = {norm::eps_parameter()};
  op.conventions = fused_conventions(last_points);
  op.allowances = norm::normaliser_allowances();
  op.known_bugs.push_back({"residual-per-rank", "Matches if the residual is added once for each rank."});
  op.known_bugs.push_back(
      {"residual-out-is-sum", "Matches if residual_out is the sum without the residual."});
  op.known_bugs.push_back({"norm-of-sum", "Matches if the norm reads the sum without the residual."});
  op.known_bugs.push_back({"bias-before-weight", "Matches if the bias is added before the weight."});
  for (const Behaviour& bug : norm::normaliser_bugs()) op.known_bugs.push_back(bug);
  op.presets = {{"aiter-2025", {"round-once"}, {kTruncate}},
                {"aiter-2026", {"round-once", "round-ranks"}},
                {"aiter-2026", {}, {kTruncate}, {}, DType::BF16}};
  for (const Behaviour& convention : op.conventions) {
    if (convention.name.starts_with("ring")) op.presets.push_back({"nccl", {convention.name}});
  }
  op.resolve = [](Problem& problem) {
    check_world(problem);
    norm::resolve_row(problem);
  };
  op.oracle = allreduce::make_fused_oracle;
  allreduce::add_fused_inputs(op);
  return op;
}

Op all_reduce_rmsnorm() {
  Op op =
      fused("all_reduce_rmsnorm", {{}, {"-norm", " The normalised row is rounded to T before the weight."}});
  op.outputs.insert(op.outputs.begin(),
                    {"y", {"T"}, {"W", "m", "n"}, "The output, on each rank.", Presence::Required, "x"});
  op.presets.push_back({"vllm", {"round-ranks-sum", "round-ranks-sum-norm"}});
  return op;
}

Op all_reduce_rmsnorm_quant() {
  Op op = fused(
      "all_reduce_rmsnorm_quant",
      {{}, {"-y", " y is rounded to T."}, {"-norm-y", " The normalised row and y are each rounded to T."}});
  op.formula += "; z = y · xscale; yscale = max(max|z| / qmax, scale_floor); q = z / yscale";
  op.domain = "s as for all_reduce, and the rest as for add_rmsnorm_smoothquant.";
  op.slots.push_back({"Q", {DType::I8, DType::E4M3FN, DType::E4M3FNUZ, DType::E5M2, DType::E5M2FNUZ}});
  op.inputs.push_back({"xscale", {"f32"}, {"n"}, "The smoothing factor of each column."});
  op.outputs.insert(op.outputs.begin(), {{"q", {"Q"}, {"W", "m", "n"}, "The codes, on each rank."},
                                         {"yscale", {"f32"}, {"W", "m"}, "Each row's scale, on each rank."}});
  for (const Knob& parameter : norm::quantiser_parameters()) op.parameters.push_back(parameter);
  for (const Behaviour& bug : norm::quantiser_bugs(true)) op.known_bugs.push_back(bug);
  // aiter's floor of 1e-6 on max|z|, over 127.
  for (const char* library : {"aiter-2025", "aiter-2026"}) {
    op.presets.push_back({library, {}, {kTruncate}, {{"scale_floor", "7.874016e-9"}}, DType::I8});
  }
  return op;
}

}  // namespace

void add_allreduce_ops(std::vector<Op>& ops) {
  ops.insert(ops.end(), {all_reduce(), all_reduce_rmsnorm(), all_reduce_rmsnorm_quant()});
}

}  // namespace kassay
