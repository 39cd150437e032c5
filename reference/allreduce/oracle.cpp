#include "kassay/reference/allreduce/oracle.h"

#include <algorithm>

#include "kassay/reference/allreduce/ring_noise.h"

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

void expect_sum(const Problem& problem, const Variant& variant, const TensorMap& outputs, Index first,
                Index count, const Sink& sink) {
  const DType t = problem.dtype("T");
  const auto yield = [&](IntervalRow y, const RingNoise* noise = nullptr) {
    if (variant.is("averaged")) {
      const double share = 1 / static_cast<double>(problem.world());
      y.fill([&](Index i) { return in_fp32(y[i] * share, kMathError); });
    } else if (variant.is("through-f16")) {
      y.fill([&, to_f16 = Rounder(DType::F16)](Index i) { return hull(y[i], rounded(y[i], to_f16)); });
    }
    sink(noise != nullptr ? noise->added_to(y.as("y", first)) : y.as("y", first));
  };

  const Addends x = read_ranks(problem, variant, first, count);
  if (variant.is("rank-order")) return yield(sum_in_turn(x, std::vector<Index>(count)));
  if (variant.is("owner-rotated")) return yield(sum_in_turn(x, owners(problem, first, count)));
  const Totals totals(x);
  if (!variant.is("ring") || t == DType::F32) return yield(sum_in_any_order(totals, DType::F32));
  if (variant.halves == Rounding::Truncate) return yield(sum_in_any_order(totals, t, Rounding::Truncate));
  if (outputs.contains("y") && looks_truncated(x, totals, t, outputs.at("y").values(first, count)))
    return yield(sum_in_any_order(totals, DType::F32));
  const RingNoise noise(x, totals, t);
  yield(sum_in_any_order(totals, t), &noise);
}

}  // namespace

Oracle make_sum_oracle(const Problem& problem, const Variant& variant, const TensorMap& outputs) {
  const Index size = message_size(problem), blocks = ceil_div(size, kBlock);
  // Nearly equal blocks, because a short one would weaken the pooled noise test.
  const auto start = [=](Index block) { return block * (size / blocks) + std::min(block, size % blocks); };
  return {blocks, [&problem, &variant, &outputs, start](Index block, const Sink& sink) {
            expect_sum(problem, variant, outputs, start(block), start(block + 1) - start(block), sink);
          }};
}

}  // namespace kassay::allreduce
