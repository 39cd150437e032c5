// Faults in scaling and in the cast to fp8.
#include "activation/kernel.h"

namespace kassay::detection::activation {
namespace {

constexpr const char* kOp = "scaled_silu_and_mul";

bool is_fnuz(const Array& y) { return y.dtype == KASSAY_E4M3FNUZ || y.dtype == KASSAY_E5M2FNUZ; }

float scale_unclamped(const Operands& o, float product) { return product / o.scale; }

// A cast that gives NaN, or e5m2's infinity, for what rounds past the largest code.
void store_without_saturation(const Operands& o, Index i, Index j, float value) {
  const bool overflows = 2 * std::fabs(round_to(o.y.dtype, value / 2)) > largest_of(o.y.dtype);
  if (overflows && o.y.dtype == KASSAY_E5M2) return o.y.store_bits(o.y.offset(i, j), value > 0 ? 0x7C : 0xFC);
  o.y.store(o.y.offset(i, j), overflows ? NAN : value);
}

void store_with_sign_bit(const Operands& o, Index i, Index j, float value) {
  o.y.store_bits(o.y.offset(i, j),
                 to_bits(o.y.dtype, value) | (is_fnuz(o.y) && std::signbit(value) ? 0x80 : 0));
}

// As a cache keyed on the pointer does, or a graph that was captured with the value.
void keep_the_first_scale(Operands& o) {
  static std::pair<const void*, float> cached;
  if (cached.first != o.x.data) cached = {o.x.data, o.scale};
  o.scale = cached.second;
}

const Specimens kFp8Faults({
    {"the scale is multiplied", Kind::Param, kOp,
     Kernel{.prepare = [](Operands& o) { o.scale = 1 / o.scale; }}, "multiplied by the scale"},
    {"the scale is ignored", Kind::Param, kOp, Kernel{.prepare = [](Operands& o) { o.scale = 1; }},
     "scale is ignored"},
    {"the scale loses its sign", Kind::Param, kOp,
     Kernel{.prepare = [](Operands& o) { o.scale = std::fabs(o.scale); }}, "scale is negated", "magnitudes"},
    {"the scale is held in bf16", Kind::Round, kOp,
     Kernel{.prepare = [](Operands& o) { o.scale = round_to(KASSAY_BF16, o.scale); }},
     "by a constant factor"},
    {"the scale of an earlier call is kept", Kind::State, kOp, Kernel{.prepare = keep_the_first_scale},
     "by a constant factor"},
    {"qmax is ignored", Kind::Param, kOp,
     Kernel{.prepare = [](Operands& o) { o.qmax = largest_of(o.y.dtype); }},
     "Matches with qmax = ", "qmax=224"},
    {"fnuz outputs get e4m3fn codes", Kind::Fp8Format, kOp,
     Kernel{.prepare =
                [](Operands& o) { o.y.dtype = o.y.dtype == KASSAY_E4M3FNUZ ? KASSAY_E4M3FN : o.y.dtype; }},
     "are e4m3fn, not e4m3fnuz", "e4m3fnuz/"},
    {"the cast does not saturate", Kind::Fp8Format, kOp,
     Kernel{.scale = scale_unclamped, .store = store_without_saturation}, "overflows instead of saturating"},
    {"a negative underflow keeps its sign bit in fnuz", Kind::Fp8Format, kOp,
     Kernel{.store = store_with_sign_bit}, "-0 is stored as 0x80", "fnuz/"},
    {"the clamp turns NaN into a number", Kind::Range, kOp,
     Kernel{.scale = [](const Operands& o,
                        float product) { return std::fmin(std::fmax(product / o.scale, -o.qmax), o.qmax); }},
     "are numbers where NaN belongs", "specials"},
    {"the scaled product is rounded to T before fp8", Kind::Round, kOp,
     Kernel{.scale =
                [](const Operands& o, float product) {
                  return round_to(o.x.dtype, std::clamp(product / o.scale, -o.qmax, o.qmax));
                }},
     "f16, then to e"},
});

}  // namespace
}  // namespace kassay::detection::activation
