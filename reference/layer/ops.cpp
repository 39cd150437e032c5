// The small ops of a decoder layer: rope, causal_conv1d and moe_route.
#include "kassay/reference/layer/bugs.h"
#include "kassay/reference/layer/cases.h"
#include "kassay/reference/layer/conventions.h"
#include "kassay/reference/layer/parameters.h"
#include "kassay/reference/layer/places.h"
#include "kassay/reference/layer/routing.h"

namespace kassay {
namespace layer {
namespace {

Op in_family(const char* name, const char* formula) {
  Op op{.name = name, .family = "layer", .formula = formula};
  op.slots = {{"T", {DType::BF16, DType::F16, DType::F32}}};
  return op;
}

Op rope() {
  Op op =
      in_family("rope",
                "Each pair (a, b) among a head's first R columns becomes (a·cos - b·sin, b·cos + a·sin). The "
                "rest are copied");
  op.domain = "Every x and cos_sin. NaN and infinities follow IEEE 754, and stay within their pair.";
  op.inputs = {
      {"x", {"T"}, {"tokens", "H", "D"}, "Queries or keys."},
      {"cos_sin",
       {"f32", "T"},
       {"positions", "R"},
       "For each position, the cosines of the R/2 pairs and then their sines. R is even, and at most D."},
      {"positions", {"i32", "i64"}, {"tokens"}, "Each token's row of cos_sin."}};
  op.outputs = {{"y", {"T"}, {"tokens", "H", "D"}, "The output.", Presence::Required, "x"}};
  op.parameters = {
      flag_knob("interleaved", false,
                "0: pair i is the columns i and i + R/2, as in GPT-NeoX. 1: it is 2i and 2i + 1.")};
  op.conventions = {kRoundOnce,           kRoundProducts,      kRoundSineProducts,
                    kRoundCosineProducts, kRoundFirstProducts, kRoundSecondProducts};
  op.allowances = {kRoundedTable};
  op.presets = {{"vllm", {kRoundOnce.name}}, {"flashinfer", {kRoundOnce.name}}};
  op.resolve = resolve_rope;
  op.landmarks = rope_landmarks;
  set_oracle(op, make_rope_oracle, rope_bugs());
  add_rope_cases(op);
  return op;
}

Op causal_conv1d() {
  Op op = in_family("causal_conv1d",
                    "y[t] = act(bias + Σ weight[:, j]·x[t - W + 1 + j]), for each channel of each sequence");
  op.domain =
      "Every input. NaN and infinities follow IEEE 754, and stay within their window and sequence. Tokens "
      "past "
      "the last sequence may get any value.";
  op.inputs = {{"x", {"T"}, {"tokens", "C"}, "The sequences, one after another."},
               {"weight", {"T", "f32"}, {"C", "W"}, "The last tap meets the newest token."},
               {"bias", {"T", "f32"}, {"C"}, "Added before the activation.", Presence::Usual},
               {"cu_seqlens",
                {"i32", "i64"},
                {"batch+1"},
                "Sequence b has tokens cu_seqlens[b] up to cu_seqlens[b+1]."},
               {"initial_state",
                {"T"},
                {"batch", "C|S", "S|C"},
                "The inputs before each sequence, shaped as final_state. Without it they are zeros.",
                Presence::Usual}};
  op.outputs = {{"y", {"T"}, {"tokens", "C"}, "The output."},
                {"final_state",
                 {"T"},
                 {"batch", "C|S", "S|C"},
                 "Each sequence's last S inputs, the oldest first. Cases have [batch, C, W - 1]; your own "
                 "tensors may have a larger S, or be [batch, S, C].",
                 Presence::Required,
                 "initial_state"}};
  op.parameters = {word_knob("activation", {"none", "silu"}, "What follows the sum.")};
  op.conventions = {kRoundOnce, kRoundThenActivate, kRoundThenBias, kRoundEachTap};
  op.allowances = {kRoundedProducts, kFastTanh};
  op.resolve = resolve_convolution;
  op.landmarks = convolution_landmarks;
  op.explain = explain_tile_edges;
  set_oracle(op, make_convolution_oracle, convolution_bugs());
  add_convolution_cases(op);
  return op;
}

Op moe_route() {
  Op op =
      in_family("moe_route",
                "s = scoring(logits); ids = the k experts with the largest s + bias in the top_groups best "
                "groups; weights = s[ids]·factor, over Σ s[ids] if renormalise");
  op.domain =
      "Tokens whose scores are not NaN; -Inf masks an expert. Any k distinct experts that the scores' "
      "rounding "
      "errors could put on top are right, in any order, and the weights are judged for that choice.";
  op.inputs = {{"logits", {"T"}, {"tokens", "E"}, "The router's output."},
               {"bias",
                {"f32", "bf16", "f16"},
                {"E"},
                "Added to the scores for the choice, but not for the weights.",
                Presence::Optional}};
  op.outputs = {
      {"ids", {"i32", "i64"}, {"tokens", "k"}, "The chosen experts."},
      {"weights", {"f32", "bf16", "f16"}, {"tokens", "k"}, "The weight of each, in the same order."}};
  op.parameters = {
      word_knob(
          "scoring", {"softmax", "sigmoid", "sqrt-softplus"},
          "A softmax over all experts, or a function of each logit. A softmax of the chosen logits alone "
          "is softmax with renormalise."),
      integer_knob("k", "", "Experts for each token; by default what the outputs have."),
      integer_knob(
          "groups", "1",
          "Equal runs of experts; 0 counts as 1. One scores the sum of its best two with a bias, and its "
          "best without.",
          0),
      integer_knob("top_groups", "1", "The groups that are kept; 0 keeps all.", 0),
      flag_knob("renormalise", false, "The weights are divided by their sum, to which 1e-20 may be added."),
      real_knob("factor", "1", "What the weights are multiplied by, last.", 0, 1e6)};
  op.conventions = {kRoundOnce, kTanhSigmoid, kRoundWeights, kRoundScores, kRoundEachStep};
  op.allowances = {kZeroedGroups, kFastTanh};
  op.presets = {{"flashinfer", {kRoundOnce.name, kTanhSigmoid.name}}};
  op.resolve = resolve_routing;
  op.landmarks = routing_landmarks;
  op.explain = explain_choice;
  set_oracle(op, make_routing_oracle, routing_bugs());
  add_routing_cases(op);
  return op;
}

}  // namespace
}  // namespace layer

void add_layer_ops(std::vector<Op>& ops) {
  for (Op (*declare)() : {layer::rope, layer::causal_conv1d, layer::moe_route}) ops.push_back(declare());
}

}  // namespace kassay
