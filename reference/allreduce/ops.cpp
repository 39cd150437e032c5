// The three all-reduce ops.
#include <fmt/core.h>

#include "kassay/reference/allreduce/cases.h"
#include "kassay/reference/allreduce/oracle.h"
#include "kassay/reference/allreduce/sum.h"
#include "kassay/reference/core/input_error.h"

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
  op.resolve = check_world;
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
  allreduce::add_sum_cases(op);
  return op;
}

}  // namespace

void add_allreduce_ops(std::vector<Op>& ops) { ops.push_back(all_reduce()); }

}  // namespace kassay
