// The seven Mamba-2 ops: the whole scan, its five stages, and the single-token update.
#include "kassay/reference/activation/conventions.h"
#include "kassay/reference/ssm/batch.h"
#include "kassay/reference/ssm/bugs.h"
#include "kassay/reference/ssm/cases.h"
#include "kassay/reference/ssm/conventions.h"
#include "kassay/reference/ssm/oracles.h"
#include "kassay/reference/ssm/validation.h"

namespace kassay {
namespace {

using Declaration = TensorDeclaration;
using Names = std::vector<std::string>;
using ssm::kPlainLog;
using ssm::kRoundOnce;

const Names kT{"T"}, kF32{"f32"}, kI32{"i32"}, kTOrF32{"T", "f32"}, kF32OrT{"f32", "T"};

// `rows` is the first axis: tokens, or sequences where each has one token.
Declaration x(const char* rows = "tokens") { return {"x", kT, {rows, "H", "P"}, "The input of each head."}; }
Declaration dt(const char* rows = "tokens") {
  return {"dt", kTOrF32, {rows, "H"}, "The step size, before its bias and softplus."};
}
Declaration b(const char* rows = "tokens") {
  return {"B", kT, {rows, "G", "N"}, "What writes x into the state. Head h uses group h / (H/G)."};
}
Declaration c(const char* rows = "tokens") {
  return {"C", kT, {rows, "G", "N"}, "What reads the state out."};
}
Declaration z(const char* rows = "tokens") {
  return {"z", kT, {rows, "H", "P"}, "The gate.", Presence::Usual};
}
Declaration y(const char* rows = "tokens") { return {"y", kT, {rows, "H", "P"}, "The output."}; }
Declaration a() { return {"A", kF32OrT, {"H"}, "The decay rate, negative."}; }
Declaration skip() { return {"D", kF32OrT, {"H"}, "The weight of the skip connection.", Presence::Usual}; }
Declaration dt_bias() { return {"dt_bias", kF32OrT, {"H"}, "Added to dt.", Presence::Usual}; }
Declaration delta() {
  return {"delta", kF32, {"chunks", "H", "Q"}, "The step size d; 0 past a sequence's end."};
}
Declaration decay() {
  return {"decay",
          kF32,
          {"chunks", "H", "Q"},
          "The running sum of A·d within a chunk; past a sequence's end it repeats its last value."};
}
Declaration scores() {
  return {"CB", kTOrF32, {"chunks", "G", "Q", "Q"}, "C_i·B_j within a chunk, with no mask."};
}
Declaration last_token_ids() {
  return {"last_token_ids",
          kI32,
          {"batch"},
          "Each sequence's length, or with packed = 1 the running sum of the lengths."};
}
// state_layout says which of the last two axes is N.
Names state_dims(const char* rows) { return {rows, "H", "N|P", "P|N"}; }

Knob packed() {
  return flag_knob(
      "packed", false,
      "0: sequences share the tokens and the chunks equally. 1: they follow one another, and sequence "
      "b > 0 begins at chunk ceil(last_token_ids[b-1] / Q) + b - 1.");
}
Knob chunk(const char* fallback, const char* doc) {
  return integer_knob("chunk", fallback, doc, 1, ssm::kLargestChunk);
}
Knob output_chunk() {
  return chunk("", "Q, the tokens in a chunk; by default what the outputs have, or 256.");
}
Knob state_layout() {
  return word_knob("state_layout", {"np", "pn"}, "Whether a state's last two axes are [N, P] or [P, N].");
}

constexpr const char* kStepFormula = "d = clamp(softplus(dt + dt_bias), dt_min, dt_max)";
constexpr const char* kTensorRt = "tensorrt-llm";

Op declare(const char* name, std::string formula, Oracle (*oracle)(const Scene<ssm::Taps>&), ssm::Bugs bugs) {
  Op op{.name = name, .family = "ssm", .formula = std::move(formula)};
  op.slots = {{"T", {DType::BF16, DType::F16}}};
  op.conventions = {kRoundOnce};
  op.resolve = ssm::resolve;
  op.live = ssm::live_elements;
  op.landmarks = ssm::landmarks_of;
  set_oracle(op, oracle, std::move(bugs));
  return op;
}

void add_step_sizes(Op& op) {
  op.parameters.insert(op.parameters.end(),
                       {flag_knob("softplus", true, "0 leaves softplus out."),
                        real_knob("dt_min", "0", "The least step size.", -kInfinity, kF32Max),
                        real_knob("dt_max", "inf", "The greatest step size.", -kF32Max, kInfinity)});
}

// vLLM follows mamba_ssm.
void add_presets(Op& op, const Behaviour& tensorrt, const Behaviour& mamba,
                 const Values& mamba_parameters = {}) {
  op.presets = {{kTensorRt, {tensorrt.name}},
                {"mamba_ssm", {mamba.name}, {}, mamba_parameters},
                {"vllm", {mamba.name}, {}, mamba_parameters}};
}

const Values kHeadMajor{{"state_layout", "pn"}};

// Operations, from those of one token in one head or group.
template <class PerToken>
auto per_token(const char* axis, PerToken count) {
  return [=](const Problem& problem) {
    const Index tokens = element_count(ssm::Batch::of(problem).token_spans(1));
    return 2.0 * static_cast<double>(tokens * problem.dim(axis)) * static_cast<double>(count(problem));
  };
}

Op whole_scan() {
  Op op =
      declare("ssm_scan",
              std::string("S_t = exp(A·d_t)·S_(t-1) + d_t·B_t·x_tᵀ; y_t = (C_tᵀ·S_t + D·x_t)·silu(z_t); ") +
                  kStepFormula,
              ssm::scan_oracle, ssm::scan_bugs());
  op.domain =
      "Finite inputs with A·d ≤ 0 whose states, x·d and ‖C‖·‖B‖·d fit in T. A head that leaves it is not "
      "judged from one chunk earlier to the end of its sequence, except that a NaN in x gives NaN at its own "
      "place.";
  op.inputs = {
      x(),
      dt(),
      a(),
      b(),
      c(),
      {"cu_seqlens", kI32, {"batch+1"}, "Sequence b has tokens cu_seqlens[b] up to cu_seqlens[b+1]."},
      skip(),
      dt_bias(),
      z(),
      {"initial_state", kTOrF32, state_dims("batch"), "Each sequence's state before its first token; else 0.",
       Presence::Optional}};
  op.outputs = {y(),
                {"final_state", kTOrF32, state_dims("batch"), "Each sequence's state after its last token."}};
  op.parameters = {
      chunk("256",
            "The most tokens that the kernel takes as one chunk. It changes the bounds, not the answer."),
      state_layout()};
  op.conventions = {ssm::kRoundScanOperands, kRoundOnce};
  add_step_sizes(op);
  op.allowances = {activation::kFastTanh, kFlushSubnormals};
  add_presets(op, ssm::kRoundScanOperands, ssm::kRoundScanOperands, kHeadMajor);
  op.flops = per_token("H", [](const Problem& p) { return p.dim("P") * (2 * p.dim("N") + p.dim("Q") / 2); });
  return op;
}

Op chunk_cumsum() {
  Op op = declare("ssm_chunk_cumsum",
                  std::string("delta_i = d_i; decay_i = A·(d_0 + ... + d_i) within a chunk; ") + kStepFormula,
                  ssm::cumsum_oracle, ssm::cumsum_bugs());
  op.domain =
      "Finite dt, A and dt_bias whose sums fit in fp32. A chunk's decay is not judged from another value on.";
  op.inputs = {dt(), a(), last_token_ids(), dt_bias()};
  op.outputs = {delta(), decay()};
  op.parameters = {output_chunk(), packed()};
  op.conventions.push_back(kPlainLog);
  add_step_sizes(op);
  add_presets(op, kRoundOnce, kPlainLog);
  return op;
}

Op chunk_state() {
  Op op = declare("ssm_chunk_state",
                  "chunk_states = Σ_i B_i·exp(decay_(Q-1) - decay_i)·delta_i·x_iᵀ over a chunk",
                  ssm::chunk_state_oracle, ssm::chunk_state_bugs());
  op.domain =
      "Finite delta and decay, with the weighted operand within T. NaN in x or B gives NaN, and Inf gives "
      "Inf or NaN.";
  op.inputs = {x(), b(), delta(), decay(), last_token_ids()};
  op.outputs = {{"chunk_states", kF32, state_dims("chunks"), "What each chunk adds to the state."}};
  op.parameters = {packed(), state_layout()};
  op.conventions = {kRoundOnce, ssm::kRoundB, ssm::kRoundX};
  op.allowances = {kFlushSubnormals};
  add_presets(op, ssm::kRoundB, ssm::kRoundB, kHeadMajor);
  op.flops = per_token("H", [](const Problem& p) { return p.dim("N") * p.dim("P"); });
  return op;
}

Op state_passing() {
  Op op = declare("ssm_state_passing",
                  "for each chunk c: entry_states[c] = s, then s = exp(decay[c, Q-1])·s + chunk_states[c]; "
                  "final_state = s",
                  ssm::state_passing_oracle, ssm::state_passing_bugs());
  op.domain =
      "Sums that fit in fp32. NaN gives NaN, and Inf gives Inf or NaN. Elements are independent, so N and P "
      "may be swapped.";
  op.inputs = {{"chunk_states", kF32, {"chunks", "H", "N", "P"}, "What each chunk adds to the state."},
               decay(),
               last_token_ids(),
               {"slot_mapping",
                kI32,
                {"batch"},
                "Where each sequence's final state goes; else to its own number.",
                Presence::Optional},
               {"initial_state",
                kTOrF32,
                {"batch", "H", "N", "P"},
                "Each sequence's state before its first chunk; else 0.",
                Presence::Optional}};
  op.outputs = {{"entry_states",
                 kTOrF32,
                 {"chunks", "H", "N", "P"},
                 "The state before each chunk. Chunks that no sequence owns are left untouched."},
                {"final_state",
                 kTOrF32,
                 {"slots", "H", "N", "P"},
                 "The state after each sequence. Other slots are left untouched."}};
  op.parameters = {
      packed(),
      integer_knob("slots", "", "The slots of final_state; by default what it has, or as many as are needed.",
                   0)};
  op.allowances = {ssm::kRoundedCarry};
  add_presets(op, kRoundOnce, kRoundOnce);
  return op;
}

Op chunk_bmm() {
  Op op = declare("ssm_chunk_bmm", "CB_ij = C_i·B_j within a chunk", ssm::bmm_oracle, ssm::bmm_bugs());
  op.domain =
      "Sums that fit in fp32. NaN gives NaN, and Inf gives Inf or NaN. Rows and columns past a sequence's "
      "end may hold anything.";
  op.inputs = {b(), c(), last_token_ids()};
  op.outputs = {scores()};
  op.parameters = {output_chunk(), packed()};
  op.allowances = {kFlushSubnormals};
  add_presets(op, kRoundOnce, kRoundOnce);
  op.flops = per_token("G", [](const Problem& p) { return p.dim("Q") * p.dim("N"); });
  return op;
}

Op chunk_scan() {
  Op op = declare("ssm_chunk_scan",
                  "y_i = (exp(decay_i)·C_iᵀ·entry_state + Σ_(j≤i) CB_ij·exp(decay_i - decay_j)·delta_j·x_j + "
                  "D·x_i)·silu(z_i)",
                  ssm::chunk_scan_oracle, ssm::chunk_scan_bugs());
  op.domain =
      "Finite inputs, with the weighted CB within T. A NaN in x gives NaN at its own place; nothing else "
      "that a non-finite value can reach within its chunk is judged.";
  op.inputs = {x(),
               c(),
               scores(),
               delta(),
               decay(),
               {"entry_states", kT, state_dims("chunks"), "The state before each chunk."},
               last_token_ids(),
               skip(),
               z()};
  op.outputs = {y()};
  op.parameters = {packed(), state_layout()};
  op.conventions.push_back(ssm::kRoundMixing);
  op.allowances = {activation::kFastTanh, kFlushSubnormals};
  add_presets(op, ssm::kRoundMixing, ssm::kRoundMixing, kHeadMajor);
  op.flops = per_token("H", [](const Problem& p) { return p.dim("P") * (p.dim("N") + p.dim("Q") / 2); });
  return op;
}

Op state_update() {
  Op op = declare("ssm_state_update",
                  std::string("S' = exp(A·d)·S + d·B·xᵀ; y = (Cᵀ·S' + D·x)·silu(z); ") + kStepFormula,
                  ssm::update_oracle, ssm::update_bugs());
  op.domain =
      "Finite dt, A and dt_bias, and sums that fit in fp32. NaN in x, B or the state gives NaN in state_out, "
      "and NaN in x gives NaN in y; the rest of y that a non-finite value reaches is not judged.";
  op.inputs = {x("batch"),
               dt("batch"),
               a(),
               b("batch"),
               c("batch"),
               {"state", kTOrF32, state_dims("slots"), "The states before the token."},
               skip(),
               dt_bias(),
               z("batch"),
               {"slot_mapping",
                kI32,
                {"batch"},
                "Each sequence's slot; else its own number. A negative one gives y = 0 and changes no state.",
                Presence::Optional}};
  op.outputs = {y("batch"),
                {"state_out", kTOrF32, state_dims("slots"),
                 "The states after it. Other slots are left untouched.", Presence::Required, "state"}};
  op.parameters = {state_layout()};
  op.conventions = {kRoundOnce, kPlainLog, ssm::kRoundState};
  add_step_sizes(op);
  op.allowances = {activation::kFastTanh};
  add_presets(op, kPlainLog, kPlainLog, kHeadMajor);
  for (PresetRule& rule : op.presets) rule.parameters.set("dt_min", "-inf");
  return op;
}

}  // namespace

void add_ssm_ops(std::vector<Op>& ops) {
  for (Op op : {whole_scan(), chunk_cumsum(), chunk_state(), state_passing(), chunk_bmm(), chunk_scan(),
                state_update()}) {
    ssm::add_generator(op);
    ssm::add_cases(op);
    ops.push_back(std::move(op));
  }
}

}  // namespace kassay
