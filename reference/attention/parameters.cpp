#include "kassay/reference/attention/parameters.h"

#include <fmt/core.h>

#include "kassay/reference/attention/batch.h"
#include "kassay/reference/attention/conventions.h"
#include "kassay/reference/attention/places.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::attention {
namespace {

std::optional<Spans> live_attention(const Problem& problem, std::string_view tensor) {
  if (paging_of(*problem.op) == Paging::None) return std::nullopt;
  const Shape& shape = problem.type(tensor).shape;
  const CacheNames names = cache_names(*problem.op);
  if (tensor == names.k || tensor == names.v) return Batch(problem).used_cache(shape.back());
  if (!problem.has("qo_indptr") || (tensor != "q" && !problem.outputs.contains(tensor))) return std::nullopt;
  const Index owned_tokens = static_cast<Index>(problem.input("qo_indptr").at(problem.dim("B")));
  return Spans{{0, owned_tokens * dense_strides(shape).front()}};
}

double attention_flops(const Problem& problem) {
  const Batch batch(problem);
  double pairs = 0;
  for (const Sequence& sequence : batch.sequences()) pairs += sequence.visible_pairs(batch.mask());
  return 2 * pairs * static_cast<double>(batch.heads() * (problem.dim("D") + problem.dim("Dv")));
}

void check_scales(const Problem& problem, const char* name, Index kv_heads) {
  if (!problem.has(name)) return;
  const Tensor& scales = problem.input(name);
  if (scales.size() != 1 && scales.size() != kv_heads) {
    throw InputError(
        fmt::format("{} has {} elements, but must have 1, or one for each of the cache's {} heads", name,
                    scales.size(), kv_heads));
  }
  for (Index i = 0; i < scales.size(); ++i) {
    if (scales.at(i) >= 0 && scales.at(i) < kInfinity) continue;
    throw InputError(fmt::format("{}[{}] is {}, but must be finite and not negative", name, i, scales.at(i)));
  }
}

}  // namespace

Knob lse_base() { return word_knob("lse_base", {"e", "2"}, "The base of the LSE."); }

Knob empty_row() {
  return word_knob("empty_row", {"-inf", "inf", "unwritten"}, "The lse of a row with no keys.");
}

Knob empty_split() {
  return word_knob("empty_split", {"-inf", "inf"}, "With inf, +Inf marks an empty split as -Inf does.");
}

void declare_attention(Op& op) {
  op.domain =
      "Finite inputs whose scores fp32 can tell apart. NaN in a row of q, or in a key that it sees, gives "
      "NaN; a row that meets Inf is not judged.";
  op.conventions = {kRoundWeights, kRoundWeightSum};
  op.allowances = {kStepwise, kFlushSubnormals};
  op.live = live_attention;
  op.flops = attention_flops;
  op.landmarks = attention_landmarks;
  op.explain = explain_miscounts;
}

void check_attention(const Problem& problem) {
  const Batch batch(problem);
  const CacheNames names = cache_names(*problem.op);
  for (const char* name : {names.k_scale, names.v_scale}) check_scales(problem, name, batch.kv_heads());
}

}  // namespace kassay::attention
