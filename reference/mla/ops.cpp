// Multi-head latent attention in its absorbed form, over a paged cache.
#include <fmt/core.h>

#include "kassay/reference/attention/bugs.h"
#include "kassay/reference/attention/conventions.h"
#include "kassay/reference/attention/inputs.h"
#include "kassay/reference/attention/oracle.h"
#include "kassay/reference/attention/parameters.h"
#include "kassay/reference/attention/places.h"
#include "kassay/reference/mla/cases.h"
#include "kassay/reference/mla/splits.h"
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

using attention::empty_row, attention::lse_base;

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
  attention::check_attention(problem);
}

void resolve_split(Problem& problem) {
  resolve_attention(problem);
  tie(problem, "splits", "S");
  if (!problem.parameters.has("tile")) problem.parameters.set("tile", problem.dim("H") <= 16 ? 64 : 16);
}

void generate_attention(CaseBuilder& b) {
  const Index width = b.setting("dim");
  // 1/√192 at 576, as in DeepSeek, so that a kernel that assumes 1/√D fails.
  b.default_parameter("softmax_scale", round_to(DType::F32, std::sqrt(3 / static_cast<double>(width))));
  b.default_parameter("v_dim", static_cast<double>(std::min<Index>(width - width / 9, 512)));
  if (b.setting("v_dim") > width) {
    throw InputError(fmt::format("v_dim is {}, but dim is only {}", b.setting("v_dim"), width));
  }
  attention::fill_attention_inputs(b);
}

// The order of the settings decides a case's input bits.
void add_inputs(Op& op, const std::string& default_tokens) {
  op.settings = attention::paged_settings(default_tokens, "64");
  op.settings.insert(op.settings.begin(), integer_knob("heads", "16", "Query heads.", 1, 0x1p20));
  op.settings.insert(
      op.settings.end() - 1,
      integer_knob("dim", "576",
                   "D, the width of a row of q and kv. v_dim is then 8/9 of it, and at most 512.", 1, 4096));
  op.patterns = attention::attention_patterns();
  op.generate = generate_attention;
}

// All but the outputs and the cases.
Op any_attention(const std::string& name) {
  Op op{.name = name, .family = "mla"};
  attention::declare_attention(op);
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
  const std::string ties_away = Variant{attention::kRoundWeights.name, {}, Rounding::TiesAway}.name();
  op.presets = {{"aiter-2025", {ties_away}},
                {"aiter-2026", {ties_away}},
                {"flashmla", {attention::kRoundWeights.name}},
                {"flashinfer", {}, {}, {{"lse_base", "2"}}}};
  op.resolve = resolve_attention;
  return op;
}

Op whole_attention(const std::string& name, const std::string& default_tokens) {
  Op op = any_attention(name);
  op.formula = "out = softmax(softmax_scale · q·Kᵀ)·V, over the keys of each token's sequence";
  op.outputs = {kOut, kLse};
  op.parameters.push_back(empty_row());
  op.conventions.push_back(attention::kRoundPartials);
  op.presets.push_back({"flashmla", {}, {}, {{"empty_row", "inf"}}});
  op.presets.push_back({"flashinfer", {attention::kRoundPartials.name}});
  add_inputs(op, default_tokens);
  return op;
}

// The known bugs follow from the rest of the declaration.
Op with_oracle(Op op) {
  set_oracle(op, attention::make_attention_oracle, attention::attention_bugs(op));
  return op;
}

Op decode() {
  Op op = whole_attention("mla_decode", "1");
  op.presets.push_back({"aiter-2025", {}, {}, {{"causal", "0"}}});
  op.cases = mla::list_decode_cases;
  op.bench_cases = {"bf16/heads=128,kv=32768+512x31/normal", "bf16/heads=16,kv=32768/normal",
                    "bf16/heads=128,q=2,kv=4096x128/normal", "bf16/heads=128,kv=8192x64/normal",
                    "bf16/heads=128,kv=1024x8/normal",       "bf16/heads=64,kv=4096x128/normal",
                    "bf16/heads=16,kv=8192x64/normal"};
  return op;
}

Op prefill() {
  Op op = whole_attention("mla_prefill", "16");
  op.cases = mla::list_prefill_cases;
  op.bench_cases = {"bf16/heads=128,q=2048,kv=2048/normal"};
  return op;
}

void add_scale(Op& op, Presence presence) {
  op.inputs.push_back({"kv_scale", {"f32"}, {"1"}, "Multiplies kv, as K and as V.", presence});
  op.conventions.push_back(attention::kRoundCache);
}

Op decode_fp8() {
  Op op = whole_attention("mla_decode_fp8", "1");
  op.formula = "mla_decode over kv_scale · kv";
  op.slots.push_back({"Q", {DType::E4M3FN, DType::E4M3FNUZ, DType::E5M2}});
  op.inputs[1].dtypes = {"Q"};
  add_scale(op, Presence::Required);
  op.presets = {{"flashmla", {attention::kRoundCache.name}, {}, {{"empty_row", "inf"}}}};
  op.settings.push_back(attention::page_zero_setting());
  op.cases = mla::list_fp8_cases;
  op.bench_cases = {"bf16-e4m3fn/heads=16,kv=8192x64/normal"};
  return op;
}

Op decode_sparse() {
  Op op = whole_attention("mla_decode_sparse", "1");
  op.formula =
      "out = softmax(softmax_scale · q·Kᵀ)·V, over the rows of kv_scale · kv that each token's indices name";
  op.inputs.resize(2);
  op.inputs[1].dtypes = {"T", "e4m3fn", "e4m3fnuz", "e5m2"};
  op.inputs.push_back(
      {"indices",
       {"i32"},
       {"tokens", "topk"},
       "Each token's keys, as page · page_size + offset. -1 is skipped, and a repeat counts again."});
  add_scale(op, Presence::Optional);
  std::erase_if(op.parameters, [](const Knob& knob) { return knob.name == "causal"; });
  op.presets = {{"flashmla", {attention::kRoundCache.name}, {}, {{"empty_row", "inf"}}}};
  std::erase_if(op.settings, [](const Knob& knob) {
    return knob.name == "q" || knob.name == "kv" || knob.name == "spare";
  });
  op.settings.insert(
      op.settings.end(),
      {integers_knob("kv", "200",
                     "For each token, how many of its indices are not -1, as in 128+70 or 2048x8."),
       integer_knob("topk", "", "Indices of each token; by default the largest of kv.", 0, 0x1p24),
       integer_knob("spare", "2", "Unused slots between the lower half of those in use and the upper.", 0,
                    0x1p30),
       attention::page_zero_setting()});
  op.cases = mla::list_sparse_cases;
  op.bench_cases = {"bf16/heads=128,kv=2048x64/normal"};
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
                                       {"flashinfer", {attention::kRoundWeightSum.name}}});
  op.resolve = resolve_split;
  set_oracle(op, mla::make_split_oracle, attention::attention_bugs(op));
  op.pin_for_golden = [](Values& parameters) {
    if (!parameters.has("partition") || parameters.word("partition") == "any")
      parameters.set("partition", "contiguous");
  };
  add_inputs(op, "1");
  op.settings.push_back(integer_knob("splits", "4", "S.", 1, 0x1p17));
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
  op.parameters = {lse_base(), split_base, attention::empty_split(), empty_row()};
  op.conventions = {attention::kRoundOnce};
  op.allowances = {attention::kStepwiseMerge};
  const std::vector once{attention::kRoundOnce.name};
  op.presets = {{"aiter-2025", once},
                {"aiter-2026", once},
                {"flashmla", once, {}, {{"split_lse_base", "2"}, {"empty_row", "inf"}}},
                {"flashinfer", once, {}, {{"lse_base", "2"}}},
                {"vllm", once, {}, {{"empty_split", "inf"}}}};
  op.resolve = resolve_merge;
  op.live = live_merge;
  op.landmarks = attention::merge_landmarks;
  set_oracle(op, attention::make_merge_oracle, attention::merge_bugs(op));
  attention::add_merge_inputs(op);
  op.cases = mla::list_merge_cases;
  op.bench_cases = {"bf16/tokens=256,heads=128,splits=8/normal"};
  return op;
}

}  // namespace

void add_mla_ops(std::vector<Op>& ops) {
  ops.insert(ops.end(), {with_oracle(decode()), with_oracle(prefill()), decode_split(), merge(),
                         with_oracle(decode_fp8()), with_oracle(decode_sparse())});
}

}  // namespace kassay
