// The seven Mamba-2 ops: the whole scan, its five stages, and the single-token update.
#include "kassay/reference/ssm/batch.h"
#include "kassay/reference/ssm/cases.h"
#include "kassay/reference/ssm/oracles.h"
#include "kassay/reference/ssm/validation.h"

namespace kassay {
namespace {

using Declaration = TensorDeclaration;
using Names = std::vector<std::string>;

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

const Behaviour kRoundOnce{"round-once", "fp32 throughout, and one rounding at the store."};
const Behaviour kPlainLog{"plain-log",
                          "softplus is log(1 + exp(v)), whose error is absolute: 4e-7 however small d is."};
const Behaviour kInterleaved{"groups-interleaved", "Matches if head h uses group h % G, not h / (H/G)."};
const Behaviour kTransposed{"state-transposed",
                            "Matches if each state is transposed: [P, N] for [N, P], or the reverse."};
const Behaviour kDropped{"state-dropped", "Matches if the state is dropped at each chunk edge."};
const Behaviour kLeaks{"state-leaks", "Matches if the state leaks from each sequence into the next."};
const Behaviour kZeroPadding{
    "padded-decay-zero",
    "Matches if the decay is taken as 0 past a sequence's end; it repeats its last value there."};
const Behaviour kCapped{"exponent-capped", "Matches if the exponent of a decay is capped at 0."};

Op declare(const char* name, std::string formula, Oracle (*oracle)(const Problem&, const Variant&)) {
  Op op{.name = name, .family = "ssm", .formula = std::move(formula)};
  op.slots = {{"T", {DType::BF16, DType::F16}}};
  op.conventions = {kRoundOnce};
  op.resolve = ssm::resolve;
  op.live = ssm::live_elements;
  op.landmarks = ssm::landmarks_of;
  op.oracle = [oracle](const Problem& problem, const Variant& variant, const TensorMap&) {
    return oracle(problem, variant);
  };
  return op;
}

void add_step_sizes(Op& op) {
  op.parameters.insert(op.parameters.end(),
                       {flag_knob("softplus", true, "0 leaves softplus out."),
                        real_knob("dt_min", "0", "The least step size.", -kInfinity, kF32Max),
                        real_knob("dt_max", "inf", "The greatest step size.", -kF32Max, kInfinity)});
  op.known_bugs.insert(
      op.known_bugs.end(),
      {{"bias-after-softplus", "Matches if dt_bias is added after softplus, not before."},
       {"no-cut-over", "Matches if softplus overflows to Inf from 88.7 on; it should cut over to d = v."},
       {"limits-ignored", "Matches if dt_min and dt_max are ignored."},
       {"unit-step", "Matches if d is 1 where softplus is off, whatever dt is."}});
}

void add_readout(Op& op) {
  op.allowances.push_back({"fast-tanh", "The gate uses tanh.approx, good to 2^-11."});
  op.known_bugs.insert(op.known_bugs.end(),
                       {{"skip-after-gate", "Matches if D·x is added after the gate, not before."},
                        {"sigmoid-gate", "Matches if the gate is sigmoid(z), not silu(z)."},
                        kInterleaved,
                        kTransposed});
}

// vLLM follows mamba_ssm.
void add_presets(Op& op, const char* tensorrt_convention, const char* mamba_convention,
                 const Values& mamba_parameters = {}) {
  op.presets = {{kTensorRt, {tensorrt_convention}},
                {"mamba_ssm", {mamba_convention}, {}, mamba_parameters},
                {"vllm", {mamba_convention}, {}, mamba_parameters}};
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

Op scan() {
  Op op =
      declare("ssm_scan",
              std::string("S_t = exp(A·d_t)·S_(t-1) + d_t·B_t·x_tᵀ; y_t = (C_tᵀ·S_t + D·x_t)·silu(z_t); ") +
                  kStepFormula,
              ssm::scan_oracle);
  op.domain =
      "Finite inputs with A·d ≤ 0 whose states, x·d and ‖C‖·‖B‖·d fit in T. A head that leaves it is not "
      "judged "
      "from one "
      "chunk earlier to the end of its sequence, except that a NaN in x gives NaN at its own place.";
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
  op.conventions = {
      {"round-operands",
       "Chunked: C·B, its weighted form, the weighted B and each chunk's entry state may be rounded to T."},
      kRoundOnce};
  op.known_bugs = {kDropped, kLeaks};
  add_step_sizes(op);
  add_readout(op);
  add_presets(op, "round-operands", "round-operands", kHeadMajor);
  op.flops = per_token("H", [](const Problem& p) { return p.dim("P") * (2 * p.dim("N") + p.dim("Q") / 2); });
  return op;
}

Op chunk_cumsum() {
  Op op = declare("ssm_chunk_cumsum",
                  std::string("delta_i = d_i; decay_i = A·(d_0 + ... + d_i) within a chunk; ") + kStepFormula,
                  ssm::cumsum_oracle);
  op.domain =
      "Finite dt, A and dt_bias whose sums fit in fp32. A chunk's decay is not judged from another value on.";
  op.inputs = {dt(), a(), last_token_ids(), dt_bias()};
  op.outputs = {delta(), decay()};
  op.parameters = {output_chunk(), packed()};
  op.conventions.push_back(kPlainLog);
  op.known_bugs = {
      {"exclusive-sum", "Matches if the running sum leaves out each token's own step."},
      kZeroPadding,
      {"padding-steps", "Matches if the padding past a sequence's end counts as dt = 0, not as d = 0."}};
  add_step_sizes(op);
  add_presets(op, "round-once", "plain-log");
  return op;
}

Op chunk_state() {
  Op op = declare("ssm_chunk_state",
                  "chunk_states = Σ_i B_i·exp(decay_(Q-1) - decay_i)·delta_i·x_iᵀ over a chunk",
                  ssm::chunk_state_oracle);
  op.domain =
      "Finite delta and decay, with the weighted operand within T. NaN in x or B gives NaN, and Inf gives "
      "Inf or NaN.";
  op.inputs = {x(), b(), delta(), decay(), last_token_ids()};
  op.outputs = {{"chunk_states", kF32, state_dims("chunks"), "What each chunk adds to the state."}};
  op.parameters = {packed(), state_layout()};
  op.conventions.insert(op.conventions.end(),
                        {{"round-operands", "The weighted B is rounded to T before the product."},
                         {"round-x", "The weight goes to x, which is rounded to T before the product."}});
  op.known_bugs = {kInterleaved, kTransposed, kCapped};
  add_presets(op, "round-operands", "round-operands", kHeadMajor);
  op.flops = per_token("H", [](const Problem& p) { return p.dim("N") * p.dim("P"); });
  return op;
}

Op state_passing() {
  Op op = declare("ssm_state_passing",
                  "for each chunk c: entry_states[c] = s, then s = exp(decay[c, Q-1])·s + chunk_states[c]; "
                  "final_state = s",
                  ssm::state_passing_oracle);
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
  op.known_bugs = {
      {"stored-after-update", "Matches if each entry state is stored after its chunk's update, not before."},
      kDropped,
      kLeaks,
      kZeroPadding,
      {"one-decay-per-tile",
       "Matches if each tile of 512 elements takes one decay, although it spans two heads."},
      {"decay-one-short", "Matches if a chunk's decay is read at Q-2, not Q-1."},
      {"decay-base-2", "Matches if the state decays by 2^decay, not exp(decay)."}};
  op.allowances = {{"rounded-carry", "The state is carried from chunk to chunk in T, not in fp32."}};
  add_presets(op, "round-once", "round-once");
  return op;
}

Op chunk_bmm() {
  Op op = declare("ssm_chunk_bmm", "CB_ij = C_i·B_j within a chunk", ssm::bmm_oracle);
  op.domain =
      "Sums that fit in fp32. NaN gives NaN, and Inf gives Inf or NaN. Rows and columns past a sequence's "
      "end may hold anything.";
  op.inputs = {b(), c(), last_token_ids()};
  op.outputs = {scores()};
  op.parameters = {output_chunk(), packed()};
  op.known_bugs = {{"operands-swapped", "Matches B_i·C_j, the transpose of C_i·B_j."},
                   {"masked", "Matches if CB is zeroed above its diagonal; this stage has no mask."}};
  add_presets(op, "round-once", "round-once");
  op.flops = per_token("G", [](const Problem& p) { return p.dim("Q") * p.dim("N"); });
  return op;
}

Op chunk_scan() {
  Op op = declare("ssm_chunk_scan",
                  "y_i = (exp(decay_i)·C_iᵀ·entry_state + Σ_(j≤i) CB_ij·exp(decay_i - decay_j)·delta_j·x_j + "
                  "D·x_i)·silu(z_i)",
                  ssm::chunk_scan_oracle);
  op.domain =
      "Finite inputs, with the weighted CB within T. A NaN in x gives NaN at its own place; nothing else "
      "that a "
      "non-finite value can reach within its chunk is judged.";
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
  op.conventions.push_back({"round-operands", "The weighted CB is rounded to T before the product."});
  op.known_bugs = {
      {"diagonal-dropped", "Matches if the mask leaves out each token's own term: j < i for j ≤ i."},
      {"state-not-decayed", "Matches if the entry state is not decayed within its chunk."},
      kCapped};
  add_readout(op);
  add_presets(op, "round-operands", "round-operands", kHeadMajor);
  op.flops = per_token("H", [](const Problem& p) { return p.dim("P") * (p.dim("N") + p.dim("Q") / 2); });
  return op;
}

Op state_update() {
  Op op = declare("ssm_state_update",
                  std::string("S' = exp(A·d)·S + d·B·xᵀ; y = (Cᵀ·S' + D·x)·silu(z); ") + kStepFormula,
                  ssm::update_oracle);
  op.domain =
      "Finite dt, A and dt_bias, and sums that fit in fp32. NaN in x, B or the state gives NaN in state_out, "
      "and NaN in "
      "x gives NaN in y; the rest of y that a non-finite value reaches is not judged.";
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
  op.conventions.insert(
      op.conventions.end(),
      {kPlainLog, {"round-state", "y is read from the state as it is stored; softplus has either form."}});
  op.known_bugs = {{"stale-state", "Matches if y is read from the state before its update."}};
  add_step_sizes(op);
  add_readout(op);
  add_presets(op, "plain-log", "plain-log", kHeadMajor);
  for (PresetRule& rule : op.presets) rule.parameters.set("dt_min", "-inf");
  return op;
}

}  // namespace

void add_ssm_ops(std::vector<Op>& ops) {
  for (Op op :
       {scan(), chunk_cumsum(), chunk_state(), state_passing(), chunk_bmm(), chunk_scan(), state_update()}) {
    ssm::add_generator(op);
    ssm::add_cases(op);
    ops.push_back(std::move(op));
  }
}

}  // namespace kassay
