// The ten activation ops.
#include <fmt/core.h>

#include "kassay/reference/activation/cases.h"
#include "kassay/reference/activation/oracle.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

using activation::Function;

struct Named {
  const char* name;
  Function function;
  const char* formula;
};

constexpr Named kSilu{"silu", Function::Silu, "x / (1 + exp(-x))"};
constexpr Named kGelu{"gelu", Function::Gelu, "x/2 · (1 + erf(x/√2))"};
constexpr Named kGeluTanh{"gelu_tanh", Function::GeluTanh, "x/2 · (1 + tanh(√(2/π) · (x + 0.044715·x³)))"};
constexpr Named kGeluQuick{"gelu_quick", Function::GeluQuick, "x / (1 + exp(-1.702·x))"};

Op unary(const std::string& name, const Named& f) {
  Op op{.name = name, .family = "activation", .formula = fmt::format("y = {}", f.formula)};
  op.domain = "Every input. NaN gives NaN, +Inf gives +Inf, and -Inf gives 0 or NaN.";
  op.slots = {{"T", {DType::BF16, DType::F16, DType::F32}}};
  op.inputs = {{"x", {"T"}, {"m", "n"}, "The input."}};
  op.outputs = {{"y", {"T"}, {"m", "n"}, "The output.", Presence::Required, "x"}};
  op.conventions = {{"round-once", "fp32 throughout, and one rounding at the store."}};
  op.allowances = {{"stepwise", "Any step of the function may be rounded to T.",
                    name == "gelu_new" || name == "gelu_fast"}};
  op.allowances.push_back(
      f.function == Function::Gelu
          ? Behaviour{"polynomial-erf", "erf is a polynomial that is good to 1.2e-6, as on CPUs.", true}
          : Behaviour{"fast-tanh", "The gate uses tanh.approx, good to 2^-11."});
  for (const Named& other : {kSilu, kGelu, kGeluTanh, kGeluQuick}) {
    if (other.function == f.function) continue;
    op.known_bugs.push_back(
        {fmt::format("uses-{}", other.name), fmt::format("Matches {}, not {}.", other.name, f.name)});
  }
  op.presets = {{"aiter-2025", {"round-once"}},
                {"aiter-2026", {"round-once"}},
                {"aiter-2026", {}, {kTruncate}, {}, DType::BF16},
                {"vllm", {"round-once"}}};
  op.oracle = [function = f.function](const Problem& problem, const Variant& variant, const TensorMap&) {
    return activation::make_activation_oracle(function, problem, variant);
  };
  return op;
}

Op gelu_fast() {
  Op op = unary("gelu_fast", kGeluTanh);
  op.allowances.push_back({"rational-tanh", "tanh is a Padé approximant, and ±1 from 3.8 on."});
  op.presets.push_back({"aiter-2026", {}, {"rational-tanh"}});
  return op;
}

Op gated(const Named& f) {
  Op op = unary(fmt::format("{}_and_mul", f.name), f);
  op.formula = fmt::format("y = f(x[:, :n]) · x[:, n:], with f(x) = {}", f.formula);
  op.domain = fmt::format("Every input. f is {}, and the product follows IEEE 754.", f.name);
  op.inputs = {{"x", {"T"}, {"m", "2n"}, "The gate, then the values that it multiplies."}};
  op.outputs.front().alias.clear();
  op.conventions.push_back({"round-then-gate", "f is rounded to T before the product."});
  op.known_bugs.push_back({"halves-swapped", "Matches if the two halves of x are swapped."});
  op.known_bugs.push_back(
      {"half-aligned-down", "Matches if the second half of x is read from the 16-byte boundary before it."});
  op.presets = {{"aiter-2025", {"round-then-gate"}},
                {"aiter-2026", {"round-once"}},
                {"aiter-2026", {}, {kTruncate}, {}, DType::BF16},
                {"vllm", {"round-then-gate"}},
                {"flashinfer", {"round-once"}}};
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
  Op op = gated(kSilu);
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
  op.conventions.push_back({"round-product", "The product is rounded to T before it is scaled."});
  op.known_bugs.push_back(
      {"scale-multiplied", "Matches if the product is multiplied by the scale, not divided."});
  op.known_bugs.push_back(
      {"rounds-after-scaling", "Matches if the scaled product is rounded to T, then to Q."});
  op.known_bugs.push_back({"no-saturation", "Matches if the cast overflows instead of saturating."});
  op.known_bugs.push_back(
      {"negative-zero", "Matches if -0 is stored as 0x80, which is NaN in the fnuz formats."});
  op.presets = {{"aiter-2025", {"round-then-gate"}},
                {"aiter-2026", {"round-once"}},
                {"vllm", {"round-then-gate"}},
                {"vllm", {}, {}, {{"qmax", "224"}}, DType::E4M3FNUZ}};
  op.resolve = resolve_scale;
  return op;
}

}  // namespace

void add_activation_ops(std::vector<Op>& ops) {
  for (Op op : {unary("silu", kSilu), unary("gelu", kGelu), unary("gelu_tanh", kGeluTanh),
                unary("gelu_new", kGeluTanh), gelu_fast(), unary("gelu_quick", kGeluQuick), gated(kSilu),
                gated(kGelu), gated(kGeluTanh), scaled_silu_and_mul()}) {
    activation::add_cases(op);
    ops.push_back(std::move(op));
  }
}

}  // namespace kassay
