// Faults in the activation function itself, and in its gate.
#include "activation/kernel.h"

namespace kassay::detection::activation {
namespace {

float gelu_by_overflowing_tanh(float x) {
  const float e = std::exp(2 * tanh_argument(x));
  return 0.5F * x * (1 + (e - 1) / (e + 1));
}

// A tanh of 11 bits, like tanh.approx.
float gelu_by_coarse_tanh(float x) {
  const float t = std::tanh(tanh_argument(x));
  return 0.5F * x * (1 + (std::fabs(t) < 1e-3F ? t : round_to(KASSAY_F16, t)));
}

// Abramowitz and Stegun 7.1.25, good to 2.5e-5.
float gelu_by_short_erf(float x) {
  const float a = std::fabs(x) * kRootHalf, t = 1 / (1 + 0.47047F * a);
  const float erf = 1 - t * (0.3480242F + t * (-0.0958798F + t * 0.7478556F)) * std::exp(-a * a);
  return 0.5F * x * (1 + std::copysign(erf, x));
}

void run_silu_with_rounded_sigmoid(const kassay_call* call) {
  const kassay_dtype t = Array(call, "x").dtype;
  Kernel{{.silu = [t](float x) { return x * round_to(t, 1 / (1 + std::exp(-x))); }}}(call);
}

void store_without_subnormals(const Operands& o, Index i, Index j, float value) {
  o.y.store(o.y.offset(i, j), o.y.dtype == KASSAY_F16 && std::fabs(value) < 0x1p-14F ? 0 : value);
}

const Specimens kFunctionFaults({
    {"the tanh form stands in for erf", Kind::Variant, "gelu", Kernel{{.gelu = gelu_tanh}},
     "Matches gelu_tanh, not gelu."},
    {"the 1.702 is left out", Kind::Param, "gelu_quick", Kernel{{.gelu_quick = silu}},
     "Matches silu, not gelu_quick."},
    {"the halves are swapped", Kind::Variant, "gelu_tanh_and_mul",
     Kernel{.prepare = [](Operands& o) { std::swap(o.gate_at, o.up_at); }}, "halves of x are swapped"},
    {"the second half is read at a 16-byte boundary", Kind::Align, "silu_and_mul",
     Kernel{.prepare = [](Operands& o) { o.up_at -= o.up_at % (16 / bytes_of(o.x.dtype)); }},
     "second half of x is read from the 16-byte boundary", "n=12/"},
    {"the sigmoid is exp(x) / (1 + exp(x))", Kind::Range, "silu",
     Kernel{{.silu = [](float x) { return x * (std::exp(x) / (1 + std::exp(x))); }}},
     "only where x is from 89 to", "bf16/m=16,n=4096/every"},
    {"tanh is built on an exp that overflows", Kind::Range, "gelu_tanh",
     Kernel{{.gelu_tanh = gelu_by_overflowing_tanh}}, "only where x is from 10.06 to", "every"},
    {"the tail is cut off at -4", Kind::Range, "gelu",
     Kernel{{.gelu = [](float x) { return x < -4 ? 0 : gelu(x); }}}, "to -4.031.", "bf16/m=16,n=4096/every"},
    {"f16 subnormals are flushed at the store", Kind::Range, "silu_and_mul",
     Kernel{.store = store_without_subnormals}, "only where the magnitude of the right result is from",
     "/f16/"},
    {"tanh has 11 bits", Kind::Round, "gelu_tanh", Kernel{{.gelu_tanh = gelu_by_coarse_tanh}},
     "--allow fast-tanh"},
    {"the sigmoid is rounded to 16 bits", Kind::Round, "silu", run_silu_with_rounded_sigmoid,
     "--allow stepwise"},
    {"erf is a short polynomial", Kind::Round, "gelu", Kernel{{.gelu = gelu_by_short_erf}}},
    {"the cubic's constant has three digits", Kind::Param, "gelu_tanh_and_mul",
     Kernel{{.gelu_tanh = [](float x) { return 0.5F * x * (1 + std::tanh(tanh_argument(x, 0.0447F))); }}}},
    {"the sigmoid takes 2^x for e^x", Kind::LogBase, "silu",
     Kernel{{.silu = [](float x) { return x / (1 + std::exp2(-x)); }}}},
});

}  // namespace
}  // namespace kassay::detection::activation
