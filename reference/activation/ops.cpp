// The activation ops.
#include <fmt/core.h>

#include <functional>

#include "kassay/reference/activation/bugs.h"
#include "kassay/reference/activation/cases.h"
#include "kassay/reference/activation/conventions.h"
#include "kassay/reference/activation/oracle.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

using activation::kRoundOnce;
using activation::kRoundThenGate;

struct Named {
  const char* name;
  Activation function;
  const char* formula;
};

constexpr Named kSilu{"silu", Activation::Silu, "x / (1 + exp(-x))"};
constexpr Named kGelu{"gelu", Activation::Gelu, "x/2 · (1 + erf(x/√2))"};
constexpr Named kGeluTanh{"gelu_tanh", Activation::GeluTanh, "x/2 · (1 + tanh(√(2/π) · (x + 0.044715·x³)))"};
constexpr Named kGeluQuick{"gelu_quick", Activation::GeluQuick, "x / (1 + exp(-1.702·x))"};

Op unary(const std::string& name, const Named& f, const activation::Bugs& own_bugs = {}) {
  Op op{.name = name, .family = "activation", .formula = fmt::format("y = {}", f.formula)};
  op.domain = "Every input. NaN gives NaN, +Inf gives +Inf, and -Inf gives 0 or NaN.";
  op.slots = {{"T", {DType::BF16, DType::F16, DType::F32}}};
  op.inputs = {{"x", {"T"}, {"m", "n"}, "The input."}};
  op.outputs = {{"y", {"T"}, {"m", "n"}, "The output.", Presence::Required, "x"}};
  op.conventions = {kRoundOnce};
  op.allowances = {activation::kStepwise,
                   f.function == Activation::Gelu ? activation::kPolynomialErf : activation::kFastTanh};
  op.presets = {{"aiter-2025", {kRoundOnce.name}},
                {"aiter-2026", {kRoundOnce.name}},
                {"aiter-2026", {}, {kTruncate}, {}, DType::BF16},
                {"vllm", {kRoundOnce.name}},
                {"flashinfer", {kRoundOnce.name}}};
  activation::Bugs bugs;
  for (const Named& other : {kSilu, kGelu, kGeluTanh, kGeluQuick}) {
    if (other.function != f.function)
      bugs.push_back(activation::other_function(other.function, other.name, f.name));
  }
  bugs.insert(bugs.end(), own_bugs.begin(), own_bugs.end());
  set_oracle(op, std::bind_front(activation::make_activation_oracle, f.function), bugs);
  return op;
}

// vLLM and aiter 2025 compute these two in T, step by step.
Op gelu_in_steps(const std::string& name) {
  Op op = unary(name, kGeluTanh);
  op.allowances.front().allowed_by_default = true;
  for (const char* library : {"aiter-2025", "vllm"})
    op.presets.push_back({library, {}, {activation::kStepwise.name}});
  return op;
}

Op gelu_fast() {
  Op op = gelu_in_steps("gelu_fast");
  op.allowances.push_back(activation::kRationalTanh);
  op.presets.push_back({"aiter-2026", {}, {activation::kRationalTanh.name}});
  return op;
}

Op gated(const Named& f, const activation::Bugs& own_bugs = {}) {
  activation::Bugs bugs = activation::gating_bugs();
  bugs.insert(bugs.end(), own_bugs.begin(), own_bugs.end());
  Op op = unary(fmt::format("{}_and_mul", f.name), f, bugs);
  op.formula = fmt::format("y = f(x[:, :n]) · x[:, n:], with f(x) = {}", f.formula);
  op.domain = fmt::format("Every input. f is {}, and the product follows IEEE 754.", f.name);
  op.inputs = {{"x", {"T"}, {"m", "2n"}, "The gate, then the values that it multiplies."}};
  op.outputs.front().alias.clear();
  op.conventions.push_back(kRoundThenGate);
  op.presets = {{"aiter-2025", {kRoundThenGate.name}},
                {"aiter-2026", {kRoundOnce.name}},
                {"aiter-2026", {}, {kTruncate}, {}, DType::BF16},
                {"vllm", {kRoundThenGate.name}},
                {"flashinfer", {kRoundOnce.name}}};
  return op;
}

void resolve_scale(Problem& problem) {
  const Format& q = format_of(problem.dtype("Q"));
  if (!problem.parameters.has("qmax")) problem.parameters.set("qmax", q.max);
  if (problem.parameters.real("qmax") > q.max) {
    throw InputError(
        fmt::format("qmax is {}, but {} ends at {}", problem.parameters.word("qmax"), q.name, q.max));
  }
  const double scale = problem.input("scale").at(0);
  if (!(std::fabs(scale) >= kF32MinNormal && std::fabs(scale) <= 1 / kF32MinNormal)) {
    throw InputError(
        fmt::format("scale is {}, but it and its reciprocal must be normal fp32 numbers", scale));
  }
}

Op scaled_silu_and_mul() {
  Op op = gated(kSilu, activation::scaling_bugs());
  op.name = "scaled_silu_and_mul";
  op.formula = "y = clamp(silu(x[:, :n]) · x[:, n:] / scale, ±qmax)";
  op.domain =
      "Every x. NaN gives NaN. A product that is infinite, or overflows before the cast, saturates or gives "
      "NaN.";
  op.slots.push_back({"Q", {DType::E4M3FN, DType::E4M3FNUZ, DType::E5M2, DType::E5M2FNUZ}});
  op.inputs.push_back({"scale", {"f32"}, {"1"}, "The dequantisation scale."});
  op.outputs = {{"y", {"Q"}, {"m", "n"}, "The fp8 codes."}};
  op.parameters = {real_knob("qmax", "", "Where y is clamped; by default the largest value of Q.", 1, 57344)};
  op.conventions.back().doc = "silu and the product are each rounded to T.";
  op.conventions.back().cost =
      "rounds to 16 bits twice before the cast to fp8: a few codes in a hundred at most move by one";
  op.conventions.push_back(activation::kRoundProduct);
  // The cast to fp8 rounds to nearest, and aiter 2026 has no other.
  std::erase_if(op.presets, [](const PresetRule& rule) { return !rule.allow.empty(); });
  op.presets.push_back({"vllm", {}, {}, {{"qmax", "224"}}, DType::E4M3FNUZ});
  op.resolve = resolve_scale;
  return op;
}

Op swiglu_clamped() {
  Op op{.name = "swiglu_clamped", .family = "activation"};
  op.formula =
      "y = f · (u + addend), with f = g / (1 + exp(-alpha · g)), g = min(gate, limit) and u = clamp(up, "
      "±limit)";
  op.domain =
      "Every input, but for gates so far below 0 that a product with up may overflow fp32. NaN gives NaN, "
      "and a "
      "gate of -Inf gives 0 or NaN.";
  op.slots = {{"T", {DType::BF16, DType::F16, DType::F32}}};
  op.inputs = {{"x", {"T"}, {"m", "2n"}, "The gate and up, as `interleaved` says."}};
  op.outputs = {{"y", {"T"}, {"m", "n"}, "The output."}};
  op.parameters = {
      real_knob("alpha", "1.702", "The slope of the sigmoid. The defaults are gpt-oss's; DeepSeek-V4 has 1.",
                1e-3, 1e3),
      real_knob("limit", "7", "Where both are clamped: 10 for DeepSeek-V4, and inf for nowhere.", 1e-3,
                kInfinity),
      real_knob("addend", "1", "Added to up after its clamp: 0 for DeepSeek-V4.", -1e6, 1e6),
      flag_knob("interleaved", true, "The gate is in the even columns of x. With 0 it is in the first half."),
      word_knob("clamped", {"gate", "activation"},
                "With activation, f is clamped to the limit and g is not.")};
  op.conventions = {kRoundOnce, kRoundThenGate, activation::kRoundFactors, activation::kRoundSteps};
  op.allowances = {activation::kNanClamped};
  op.presets = {{"vllm", {kRoundOnce.name}, {activation::kNanClamped.name}}};
  set_oracle(op, activation::make_clamped_oracle, activation::clamping_bugs());
  return op;
}

void add_activation_forms(Op& op) {
  const bool is_gated = op.inputs.front().dims.back() == "2n";
  if (op.outputs.front().dtypes.front() == "T")
    add_f32_input(op, is_gated ? std::vector<std::string>{"x", "gate", "up"} : std::vector<std::string>{"x"});
  if (is_gated) add_gate_and_up(op);
}

}  // namespace

void add_activation_ops(std::vector<Op>& ops) {
  for (Op op : {unary("silu", kSilu), unary("gelu", kGelu), unary("gelu_tanh", kGeluTanh),
                gelu_in_steps("gelu_new"), gelu_fast(), unary("gelu_quick", kGeluQuick), gated(kSilu),
                gated(kGelu), gated(kGeluTanh), scaled_silu_and_mul(), swiglu_clamped()}) {
    add_activation_forms(op);
    activation::add_cases(op);
    ops.push_back(std::move(op));
  }
}

}  // namespace kassay
