// Right activation kernels: the forms that libraries use, with intrinsics at their worst.
#include "activation/kernel.h"

namespace kassay::detection::activation {
namespace {

constexpr float kLog2E = 1.44269504F;

// Every gate but erf's as a logistic function.
Functions from_logistic(const std::function<float(float x, float a)>& x_times_sigmoid, const Function& erf) {
  return {[=](float x) { return x_times_sigmoid(x, x); },
          [=](float x) { return x * (0.5F + 0.5F * erf(x * kRootHalf)); },
          [=](float x) { return x_times_sigmoid(x, 2 * tanh_argument(x)); },
          [=](float x) { return x_times_sigmoid(x, kQuick * x); }};
}

// expf, tanhf, erff and an IEEE division, as PyTorch has them.
Functions library_calls(Intrinsics math) {
  Functions functions = from_logistic([=](float x, float a) { return x / (1 + math.exp(-a)); }, {});
  functions.gelu = [=](float x) { return x * 0.5F * (1 + math.erf(x * kRootHalf)); };
  functions.gelu_tanh = [=](float x) { return 0.5F * x * (1 + math.tanh(tanh_argument(x))); };
  return functions;
}

Functions fast_maths(Intrinsics exp, Intrinsics rest) {
  return from_logistic([=](float x, float a) { return rest.divide(x, 1 + exp.fast_exp(-a)); },
                       [=](float a) { return rest.erf(a); });
}

// v_exp and v_rcp, with subnormals flushed throughout.
Functions amd_instructions(Intrinsics math) {
  return from_logistic(
      [=](float x, float a) {
        return flush(flush(x) * math.rcp(1 + flush(math.off_by(1, std::exp2(double{-a * kLog2E})))));
      },
      [=](float a) { return math.erf(flush(a)); });
}

// Horner's rule on fused multiply-adds, and tanh from one exponential.
Functions fused(Intrinsics math) {
  Functions functions = library_calls(math);
  functions.gelu = [=](float x) { return x * std::fma(math.erf(x * kRootHalf), 0.5F, 0.5F); };
  functions.gelu_tanh = [=](float x) {
    const float a = x * std::fma(x * x, kRootTwoOverPi * kCubic, kRootTwoOverPi);
    return x * std::fma(1 - math.divide(2, 1 + math.fast_exp(2 * a)), 0.5F, 0.5F);
  };
  return functions;
}

// The forms that never overflow or cancel.
Functions stable(Intrinsics math) {
  Functions functions = from_logistic(
      [=](float x, float a) {
        const float small = math.exp(-std::fabs(a));
        return x * ((a >= 0 ? 1 : small) / (1 + small));
      },
      {});
  functions.gelu = [](float x) { return 0.5F * x * std::erfc(-x * kRootHalf); };
  return functions;
}

Functions in_double() {
  const auto logistic = [](double x, double a) { return static_cast<float>(x / (1 + std::exp(-a))); };
  return {[=](double x) { return logistic(x, x); },
          [](double x) { return static_cast<float>(x * std::erfc(-x / std::sqrt(2.0)) / 2); },
          [=](double x) { return logistic(x, 2 * 0.7978845608028654 * (x + 0.044715 * x * x * x)); },
          [=](double x) { return logistic(x, 1.702 * x); }};
}

auto by_reciprocal(Intrinsics math) {
  return [=](const Operands& o, float product) {
    return std::clamp(product * math.rcp(o.scale), -o.qmax, o.qmax);
  };
}

constexpr Intrinsics kLarger{Nudge::Larger}, kSmaller{Nudge::Smaller}, kMixed{Nudge::Mixed};
const Declaration kInPlace{.flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS};
// Ops with other names for one function differ in their allowances alone, so most kernels leave them out.
const std::vector<std::string> kUnary{"silu", "gelu", "gelu_tanh", "gelu_quick", "scaled_silu_and_mul"};
const std::vector<std::string> kGated{"silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul",
                                      "scaled_silu_and_mul"};
const std::vector<std::string> kAll{
    "silu",       "gelu",         "gelu_tanh",    "gelu_new",          "gelu_fast",
    "gelu_quick", "silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul", "scaled_silu_and_mul"};

const Specimens kRight(
    {},
    {{"library calls, errors mixed", kAll, Kernel{library_calls(kMixed)}, kInPlace},
     {"library calls erring small, gate rounded first", kGated,
      Kernel{.functions = library_calls(kSmaller), .rounds_gate = true, .rounds_product = true}},
     {"__expf erring large and __fdividef small", kUnary,
      Kernel{.functions = fast_maths(kLarger, kSmaller), .scale = by_reciprocal(kSmaller)}, kInPlace},
     {"__expf erring small and __fdividef large, product rounded", kUnary,
      Kernel{.functions = fast_maths(kSmaller, kLarger),
             .rounds_product = true,
             .scale = by_reciprocal(kLarger)}},
     {"v_exp and v_rcp, subnormals flushed", kUnary,
      Kernel{.functions = amd_instructions(kMixed), .scale = by_reciprocal(kMixed)}},
     {"fused multiply-adds, tanh from exp",
      {"gelu", "gelu_tanh", "gelu_tanh_and_mul"},
      Kernel{fused(kLarger)}},
     {"two-sided sigmoid and erfc, ties away", kGated,
      Kernel{
          .functions = stable(kLarger), .rounds_gate = true, .rounds_product = true, .round = Round::Away}},
     {"computed in f64", kUnary, Kernel{in_double()}}});

}  // namespace
}  // namespace kassay::detection::activation
