// Multi-head latent attention in its absorbed form, over a paged cache.
#include <fmt/core.h>

#include "kassay/reference/mla/bugs.h"
#include "kassay/reference/mla/cases.h"
#include "kassay/reference/mla/conventions.h"
#include "kassay/reference/mla/inputs.h"
#include "kassay/reference/mla/merge.h"
#include "kassay/reference/mla/oracle.h"
#include "kassay/reference/mla/places.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

const TensorDeclaration kOut{
    "out", {"T"}, {"tokens", "H", "Dv"}, "The attention output; 0 for a row with no keys."};
const TensorDeclaration kLse{"lse",
                             {"f32"},
                             {"tokens", "H"},
                             "The logarithm of the softmax's denominator, scale included.",
                             Presence::Usual};
const TensorDeclaration kSplitOut{
    "split_out",
    {"f32", "T"},
    {"tokens", "S", "H", "Dv"},
    "Attention over each split's keys alone, normalised. Ignored in an empty split."};
const TensorDeclaration kSplitLse{"split_lse", {"f32"}, {"tokens", "S", "H"}, "The LSE of each split."};

Knob lse_base() { return word_knob("lse_base", {"e", "2"}, "The base of the LSE."); }
Knob empty_row() {
  return word_knob("empty_row", {"-inf", "inf", "unwritten"}, "The lse of a row with no keys.");
}

// A parameter that repeats an output's dimension: either gives the other.
void tie(Problem& problem, const char* parameter, const char* dimension) {
  if (problem.parameters.has(parameter)) {
    problem.dimensions.bind(dimension, problem.parameters.integer(parameter),
                            fmt::format("the parameter {}", parameter));
  }
  if (!problem.dimensions.has(dimension)) {
    throw InputError(fmt::format("{} needs the parameter {}, or outputs whose shapes give it",
                                 problem.op->name, parameter));
  }
  if (problem.dim(dimension) < 1)
    throw InputError(fmt::format("{} must be at least 1, but the outputs have {} = 0", parameter, dimension));
  problem.parameters.set(parameter, static_cast<double>(problem.dim(dimension)));
}

void resolve_attention(Problem& problem) {
  if (!problem.dimensions.has("Dv") && !problem.parameters.has("v_dim") && problem.dim("D") == 576) {
    problem.parameters.set("v_dim", 512);
  }
  tie(problem, "v_dim", "Dv");
  if (problem.dim("Dv") > problem.dim("D")) {
    throw InputError(fmt::format("v_dim is {}, but V is part of kv, whose rows have only {} columns",
                                 problem.dim("Dv"), problem.dim("D")));
  }
  const mla::Batch checked(problem);
}

void resolve_split(Problem& problem) {
  resolve_attention(problem);
  tie(problem, "splits", "S");
  if (!problem.parameters.has("tile")) problem.parameters.set("tile", problem.dim("H") <= 16 ? 64 : 16);
}

std::optional<Spans> live_attention(const Problem& problem, std::string_view tensor) {
  if (tensor == "kv") return mla::Batch(problem).used_cache(problem.dim("D"));
  if (tensor != "q" && !problem.outputs.contains(tensor)) return std::nullopt;
  const Index owned_tokens = static_cast<Index>(problem.input("qo_indptr").at(problem.dim("B")));
  return Spans{{0, owned_tokens * dense_strides(problem.type(tensor).shape).front()}};
}

double attention_flops(const Problem& problem) {
  const mla::Batch batch(problem);
  double pairs = 0;
  for (const mla::Sequence& sequence : batch.sequences()) {
    const auto keys = static_cast<double>(sequence.keys), tokens = static_cast<double>(sequence.tokens);
    const double seeing = std::min(tokens, keys);
    pairs += problem.parameters.flag("causal") ? seeing * (keys - (seeing - 1) / 2) : tokens * keys;
  }
  return 2 * pairs * static_cast<double>(problem.dim("H") * (problem.dim("D") + problem.dim("Dv")));
}

// All but the outputs and the cases.
Op any_attention(const std::string& name) {
  Op op{.name = name, .family = "mla"};
  op.domain =
      "Finite inputs whose scores fp32 can tell apart. NaN in a row of q, or in a key that it sees, gives "
      "NaN; a row that meets Inf is not judged.";
  op.slots = {{"T", {DType::BF16, DType::F16}}};
  op.inputs = {
      {"q", {"T"}, {"tokens", "H", "D"}, "The queries of all sequences, packed."},
      {"kv",
       {"T"},
       {"pages", "page_size", "1", "D"},
       "The cache. K is a whole row, and V its first Dv columns."},
      {"qo_indptr", {"i32"}, {"B+1"}, "Where each sequence's tokens start. Tokens past its end are padding."},
      {"kv_indptr", {"i32"}, {"B+1"}, "Where each sequence's entries of kv_page_indices start."},
      {"kv_page_indices", {"i32"}, {"entries"}, "Each sequence's pages, in order."},
      {"kv_last_page_lens", {"i32"}, {"B"}, "Keys in each sequence's last page, from 1 to page_size."}};
  op.parameters = {
      required(real_knob("softmax_scale", "", "Multiplies q·k. Cases use √(3/D).", 1e-30, 1e30)),
      flag_knob("causal", true, "Token i of Lq sees the keys up to L - Lq + i, of L."), lse_base(),
      integer_knob("v_dim", "", "Dv. The outputs' shapes give it; failing that it is 512 if D is 576.")};
  op.conventions = {mla::kRoundWeights, mla::kRoundWeightSum};
  op.allowances = {mla::kStepwise, kFlushSubnormals};
  const std::string ties_away = Variant{mla::kRoundWeights.name, {}, Rounding::TiesAway}.name();
  op.presets = {{"aiter-2025", {ties_away}},
                {"aiter-2026", {ties_away}},
                {"flashmla", {mla::kRoundWeights.name}},
                {"flashinfer", {}, {}, {{"lse_base", "2"}}}};
  op.resolve = resolve_attention;
  op.live = live_attention;
  op.flops = attention_flops;
  op.landmarks = mla::attention_landmarks;
  op.explain = mla::explain_miscounts;
  return op;
}

Op whole_attention(const std::string& name, const std::string& default_tokens) {
  Op op = any_attention(name);
  op.formula = "out = softmax(softmax_scale · q·Kᵀ)·V, over the keys of each token's sequence";
  op.outputs = {kOut, kLse};
  op.parameters.push_back(empty_row());
  op.conventions.push_back(mla::kRoundPartials);
  op.presets.push_back({"flashmla", {}, {}, {{"empty_row", "inf"}}});
  op.presets.push_back({"flashinfer", {mla::kRoundPartials.name}});
  set_oracle(op, mla::make_attention_oracle, mla::attention_bugs(false));
  mla::add_attention_inputs(op, default_tokens);
  return op;
}

Op decode() {
  Op op = whole_attention("mla_decode", "1");
  op.presets.push_back({"aiter-2025", {}, {}, {{"causal", "0"}}});
  op.cases = mla::list_decode_cases;
  op.bench_cases = {"bf16/heads=16,kv=8192x64/normal", "bf16/heads=128,kv=8192x64/normal"};
  return op;
}

Op prefill() {
  Op op = whole_attention("mla_prefill", "16");
  op.cases = mla::list_prefill_cases;
  op.bench_cases = {"bf16/heads=128,q=2048,kv=2048/normal"};
  return op;
}

Op decode_split() {
  Op op = any_attention("mla_decode_split");
  op.formula = "mla_decode over each of S disjoint sets of a sequence's keys";
  op.outputs = {kSplitOut, kSplitLse};
  op.parameters.insert(
      op.parameters.end(),
      {integer_knob("splits", "", "S. The outputs' shapes give it.", 1, 0x1p17),
       word_knob(
           "partition", {"any", "interleaved", "contiguous"},
           "any: the kernel chooses, and its splits are judged merged. interleaved: tile t is in split t "
           "mod S. contiguous: each split takes the next ceil(tiles / S) tiles."),
       integer_knob("tile", "",
                    "Keys in a tile of the partition; by default 64 up to 16 heads, and 16 above."),
       word_knob("empty_split", {"-inf", "inf", "unwritten"}, "The split_lse of a split with no keys.")});
  const Values aiter{{"partition", "interleaved"}, {"empty_split", "unwritten"}};
  op.presets.insert(op.presets.end(), {{"aiter-2025", {}, {}, aiter},
                                       {"aiter-2025", {}, {}, {{"causal", "0"}}},
                                       {"aiter-2026", {}, {}, aiter},
                                       {"flashmla", {}, {}, {{"lse_base", "2"}}},
                                       {"flashinfer", {mla::kRoundWeightSum.name}}});
  op.resolve = resolve_split;
  set_oracle(op, mla::make_split_oracle, mla::attention_bugs(true));
  op.pin_for_golden = [](Values& parameters) {
    if (!parameters.has("partition") || parameters.word("partition") == "any")
      parameters.set("partition", "contiguous");
  };
  mla::add_attention_inputs(op, "1");
  op.cases = mla::list_split_cases;
  op.bench_cases = {"bf16/heads=16,kv=8192x64,splits=2/normal"};
  return op;
}

void resolve_merge(Problem& problem) {
  if (!problem.parameters.has("split_lse_base")) {
    problem.parameters.set("split_lse_base", problem.parameters.word("lse_base"));
  }
  if (!problem.has("valid_splits")) return;
  const std::vector<Index> counts = problem.input("valid_splits").integers();
  for (std::size_t token = 0; token < counts.size(); ++token) {
    if (counts[token] >= 0 && counts[token] <= problem.dim("S")) continue;
    throw InputError(fmt::format("valid_splits[{}] is {}, but must be from 0 to S = {}", token, counts[token],
                                 problem.dim("S")));
  }
}

std::optional<Spans> live_merge(const Problem& problem, std::string_view tensor) {
  if (!problem.has("valid_splits") || !tensor.starts_with("split_")) return std::nullopt;
  const Shape strides = dense_strides(problem.type(tensor).shape);
  Spans spans;
  for (const Index count : problem.input("valid_splits").integers()) {
    const Index first = std::ssize(spans) * strides[0];
    spans.push_back({first, first + count * strides[1]});
  }
  return spans;
}

Op merge() {
  Op op{.name = "mla_merge", .family = "mla"};
  op.formula =
      "out = Σ softmax(split_lse) · split_out and lse = log Σ exp(split_lse), over the splits that are not "
      "empty";
  op.domain =
      "LSEs up to 10^6 in size. NaN in a split that is not empty gives NaN; what Inf reaches is not judged.";
  op.slots = {{"T", {DType::BF16, DType::F16}}};
  op.inputs = {kSplitOut,
               kSplitLse,
               {"valid_splits",
                {"i32"},
                {"tokens"},
                "How many of each token's splits were written; by default all.",
                Presence::Optional}};
  op.outputs = {kOut, kLse};
  Knob split_base = word_knob("split_lse_base", {"e", "2"}, "The base of split_lse, if not lse_base.");
  split_base.fallback.clear();
  op.parameters = {
      lse_base(), split_base,
      word_knob("empty_split", {"-inf", "inf"}, "With inf, +Inf marks an empty split as -Inf does."),
      empty_row()};
  op.conventions = {mla::kRoundOnce};
  op.allowances = {mla::kStepwiseMerge};
  const std::vector once{mla::kRoundOnce.name};
  op.presets = {{"aiter-2025", once},
                {"aiter-2026", once},
                {"flashmla", once, {}, {{"split_lse_base", "2"}, {"empty_row", "inf"}}},
                {"flashinfer", once, {}, {{"lse_base", "2"}}},
                {"vllm", once, {}, {{"empty_split", "inf"}}}};
  op.resolve = resolve_merge;
  op.live = live_merge;
  op.landmarks = mla::merge_landmarks;
  set_oracle(op, mla::make_merge_oracle, mla::merge_bugs());
  mla::add_merge_inputs(op);
  op.cases = mla::list_merge_cases;
  op.bench_cases = {"bf16/tokens=256,heads=128,splits=8/normal"};
  return op;
}

}  // namespace

void add_mla_ops(std::vector<Op>& ops) {
  ops.insert(ops.end(), {decode(), prefill(), decode_split(), merge()});
}

}  // namespace kassay
