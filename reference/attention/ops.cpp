// Attention with separate K and V, dense or paged, and the merge of two parts.
#include <fmt/core.h>

#include "kassay/reference/attention/bugs.h"
#include "kassay/reference/attention/cases.h"
#include "kassay/reference/attention/conventions.h"
#include "kassay/reference/attention/inputs.h"
#include "kassay/reference/attention/oracle.h"
#include "kassay/reference/attention/parameters.h"
#include "kassay/reference/attention/places.h"
#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace attention {
namespace {

const DTypeSlot kFloats{"T", {DType::BF16, DType::F16, DType::F32}};
constexpr const char* kOutDoc = "The attention output; 0 for a row with no keys.";
constexpr const char* kLseDoc = "The logarithm of the softmax's denominator, scale and sink included.";
const TensorDeclaration kSinks{"sinks",
                               {"f32", "T"},
                               {"Hq"},
                               "For each head, a score that joins the denominator, with no scale and no cap.",
                               Presence::Optional};

double usual_scale(Index depth) { return 1 / std::sqrt(static_cast<double>(depth)); }

void resolve_grouped(Problem& problem) {
  const CacheNames names = cache_names(*problem.op);
  for (const char* name : {names.k, names.v}) {
    if (problem.type(name).shape.back() == 0)
      throw InputError(fmt::format("{} must have at least 1 column", name));
  }
  if (!problem.parameters.has("softmax_scale"))
    problem.parameters.set("softmax_scale", usual_scale(problem.dim("D")));
  check_attention(problem);
}

void generate_grouped(CaseBuilder& b) {
  b.default_parameter("softmax_scale", usual_scale(b.setting("dim")));
  fill_attention_inputs(b);
}

// All but the tensors and the cases.
Op grouped(const std::string& name, bool causal) {
  Op op{.name = name, .family = "attention"};
  declare_attention(op);
  op.domain += " NaN in V gives NaN in its column.";
  op.slots = {kFloats};
  op.parameters = {
      real_knob("softmax_scale", "", "Multiplies q·k; by default 1/√D.", 1e-30, 1e30),
      flag_knob("causal", causal, "Token i of Lq is at p = L - Lq + i, and sees no key after p."),
      integer_knob("window", "0", "W: a token sees no key up to p - W. 0 is no window.", 0),
      real_knob("softcap", "0", "c: a scaled score s becomes c·tanh(s/c). 0 is no cap.", 0, 1e4),
      lse_base(),
      empty_row()};
  op.conventions.push_back(kRoundPartials);
  op.allowances.push_back(kFastTanh);
  op.presets = {{"flashinfer", {kRoundPartials.name}, {kFastTanh.name}, {{"lse_base", "2"}}}};
  op.resolve = resolve_grouped;
  op.settings = {integer_knob("heads", "4", "Hq.", 1, 0x1p20),
                 integer_knob("kv_heads", "", "Hkv, which divides Hq; by default Hq.", 1, 0x1p20),
                 integer_knob("dim", "64", "D.", 1, 4096),
                 integer_knob("v_dim", "", "Dv; by default D.", 1, 4096)};
  op.patterns = attention_patterns();
  op.generate = generate_grouped;
  return op;
}

Op dense() {
  Op op = grouped("attention", false);
  op.formula =
      "out = softmax(softmax_scale · q·kᵀ)·v, where query head h reads head ⌊h / (Hq/Hkv)⌋ of k and v";
  op.inputs = {{"q", {"T"}, {"B", "Hq", "Lq", "D"}, "The queries."},
               {"k", {"T"}, {"B", "Hkv", "L", "D"}, "The keys. Hkv divides Hq."},
               {"v", {"T"}, {"B", "Hkv", "L", "Dv"}, "The values."},
               kSinks};
  op.outputs = {{"out", {"T"}, {"B", "Hq", "Lq", "Dv"}, kOutDoc},
                {"lse", {"f32"}, {"B", "Hq", "Lq"}, kLseDoc, Presence::Usual}};
  op.settings.insert(op.settings.end(),
                     {integer_knob("batch", "1", "B.", 1, 0x1p20), integer_knob("q", "16", "Lq.", 0, 0x1p30),
                      integer_knob("kv", "200", "L.", 0, 0x1p30)});
  set_oracle(op, make_attention_oracle, attention_bugs(op));
  op.cases = list_dense_cases;
  op.bench_cases = {"bf16/heads=32,kv_heads=8,dim=128,q=4096,kv=4096,causal=1/normal",
                    "bf16/heads=16,dim=128,q=4096,kv=4096/normal",
                    "bf16/heads=32,kv_heads=8,q=4096,kv=4096,causal=1/normal",
                    "bf16/heads=16,q=4096,kv=4096/normal"};
  return op;
}

Op paged() {
  Op op = grouped("attention_paged", true);
  op.formula =
      "attention of each token over its sequence's pages, with K = k_scale · k_cache and V = v_scale · "
      "v_cache";
  const std::vector<std::string> codes{"T", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"};
  op.inputs = {
      {"q", {"T"}, {"tokens", "Hq", "D"}, "The queries of all sequences, packed."},
      {"k_cache", codes, {"pages", "page_size", "Hkv", "D"}, "The keys. Hkv divides Hq."},
      {"v_cache", codes, {"pages", "page_size", "Hkv", "Dv"}, "The values."},
      {"block_table",
       {"i32"},
       {"B", "max_pages"},
       "Each sequence's pages, in order. Entries past its length are ignored."},
      {"kv_lens", {"i32"}, {"B"}, "The keys of each sequence, those of its query tokens included."},
      {"qo_indptr", {"i32"}, {"B+1"}, "Where each sequence's tokens start. Tokens past its end are padding."},
      {"k_scale", {"f32"}, {"k_scales"}, "One number, or one for each of Hkv.", Presence::Optional},
      {"v_scale", {"f32"}, {"v_scales"}, "One number, or one for each of Hkv.", Presence::Optional},
      kSinks};
  op.outputs = {{"out", {"T"}, {"tokens", "Hq", "Dv"}, kOutDoc},
                {"lse", {"f32"}, {"tokens", "Hq"}, kLseDoc, Presence::Usual}};
  op.conventions.push_back(kRoundCache);
  const std::vector<Knob> batch = paged_settings("1", "16");
  op.settings.insert(op.settings.end(), batch.begin(), batch.end());
  op.settings.insert(
      op.settings.end(),
      {page_zero_setting(),
       integer_knob("scales", "1", "Elements of k_scale and of v_scale: 1 or Hkv.", 1, 0x1p20)});
  set_oracle(op, make_attention_oracle, attention_bugs(op));
  op.cases = list_paged_cases;
  op.bench_cases = {"bf16/heads=32,kv_heads=8,dim=128,kv=4096x64/normal"};
  return op;
}

Op merge_of_two() {
  Op op{.name = "attention_merge", .family = "attention"};
  op.formula = "lse = log(exp(lse_a) + exp(lse_b)) and out = exp(lse_a - lse)·out_a + exp(lse_b - lse)·out_b";
  op.domain =
      "LSEs up to 10^6 in size. A part whose LSE is -Inf is empty, and its values are ignored. NaN in "
      "another "
      "part gives NaN; what Inf reaches is not judged.";
  op.slots = {kFloats};
  op.inputs = {{"out_a", {"T", "f32"}, {"tokens", "H", "Dv"}, "Attention over some of the keys, normalised."},
               {"lse_a", {"f32"}, {"tokens", "H"}, "Its LSE."},
               {"out_b", {"T", "f32"}, {"tokens", "H", "Dv"}, "Attention over the other keys."},
               {"lse_b", {"f32"}, {"tokens", "H"}, "Its LSE."}};
  op.outputs = {
      {"out", {"T"}, {"tokens", "H", "Dv"}, "0 if both parts are empty.", Presence::Required, "out_a"},
      {"lse", {"f32"}, {"tokens", "H"}, "The LSE of all keys.", Presence::Usual, "lse_a"}};
  op.parameters = {lse_base(), empty_split(), empty_row()};
  op.conventions = {kRoundOnce, kInterpolated};
  op.allowances = {kStepwiseMerge};
  op.presets = {{"flashinfer", {kRoundOnce.name}, {}, {{"lse_base", "2"}}},
                {"vllm", {kRoundOnce.name}, {}, {{"empty_split", "inf"}}}};
  op.landmarks = merge_landmarks;
  set_oracle(op, make_merge_oracle, merge_bugs(op));
  add_merge_inputs(op);
  op.cases = list_pair_cases;
  op.bench_cases = {"bf16/tokens=8192,heads=32/normal"};
  return op;
}

}  // namespace
}  // namespace attention

void add_attention_ops(std::vector<Op>& ops) {
  ops.insert(ops.end(), {attention::dense(), attention::paged(), attention::merge_of_two()});
}

}  // namespace kassay
