#include <cmath>

#include "framework/host.h"

namespace kassay::detection::rope {
namespace {

enum class Bug : std::uint8_t {
  None,
  Backwards,
  SinesFirst,
  AlwaysHalves,
  IndexForPosition,
  Position16,
  PositionsAsI32,
  UpdatedPartner,
  PartnerAtHalfD,
  RestNotCopied,
  PairTailDropped,
  HeadsDense,
  SineFromCosine,
  ProductsInF16,
  Offset32
};

// Which products are rounded to T. With one, the other is fused into the sum.
enum class Rounded : std::uint8_t { Neither, Both, Sine, Second };

struct Kernel {
  Bug bug = Bug::None;
  Rounded rounded = Rounded::Neither;
  bool fused = false, table_in_t = false;
  Round round = Round::Even;

  // p·q + r·s, where the last product is the one that is never fused.
  [[nodiscard]] float sum(kassay_dtype t, float p, float q, float r, float s) const {
    if (bug == Bug::ProductsInF16) return round_to(KASSAY_F16, p * q) + round_to(KASSAY_F16, r * s);
    if (rounded == Rounded::Both) return round_to(t, p * q, round) + round_to(t, r * s, round);
    if (rounded != Rounded::Neither) return std::fma(p, q, round_to(t, r * s, round));
    return fused ? std::fma(p, q, r * s) : p * q + r * s;
  }

  [[nodiscard]] Index position_of(Array positions, Index token, Index rows) const {
    if (bug == Bug::PositionsAsI32) positions.dtype = KASSAY_I32;
    if (bug == Bug::IndexForPosition) return token % rows;
    return bug == Bug::Position16 ? positions.integer(token) & 0xFFFF : positions.integer(token);
  }

  void rotate(const kassay_call* call, const Array& x, Index from, const Array& y, Index to,
              Index token) const {
    const Array table(call, "cos_sin");
    const Index pairs = table.shape[1] / 2,
                position = position_of({call, "positions"}, token, table.shape[0]);
    const bool interleaved = parameter(call, "interleaved") != 0 && bug != Bug::AlwaysHalves;
    const Index apart = interleaved ? 1 : bug == Bug::PartnerAtHalfD ? x.shape[2] / 2 : pairs;
    for (Index i = 0; i < 2 * pairs && bug == Bug::PartnerAtHalfD; ++i) y.store(to + i, x.load(from + i));
    for (Index i = 2 * pairs; i < x.shape[2] && bug != Bug::RestNotCopied; ++i)
      y.store(to + i, x.load(from + i));
    for (Index i = 0; i < (bug == Bug::PairTailDropped ? pairs / 8 * 8 : pairs); ++i) {
      float cos = table(position, i), sin = table(position, pairs + i);
      if (bug == Bug::SinesFirst) std::swap(cos, sin);
      if (bug == Bug::Backwards) sin = -sin;
      if (bug == Bug::SineFromCosine) sin = std::copysign(std::sqrt(std::fmax(1 - cos * cos, 0.0F)), sin);
      if (table_in_t || rounded != Rounded::Neither) {
        cos = round_to(x.dtype, cos, round);
        sin = round_to(x.dtype, sin, round);
      }
      const Index at = interleaved ? 2 * i : i;
      const float b = x.load(from + at + apart), old = x.load(from + at),
                  first = sum(x.dtype, old, cos, -b, sin);
      const float a = bug == Bug::UpdatedPartner ? first : old;
      y.store(to + at, first, round);
      y.store(to + at + apart,
              rounded == Rounded::Second ? sum(x.dtype, a, sin, b, cos) : sum(x.dtype, b, cos, a, sin),
              round);
    }
  }

  void operator()(const kassay_call* call) const {
    Array x(call, "x");
    const Array y(call, "y");
    if (bug == Bug::HeadsDense) x.strides[1] = x.shape[2];
    for (Index token = 0; token < x.shape[0]; ++token) {
      for (Index head = 0; head < x.shape[1]; ++head) {
        const Index from = x.offset(token, head);
        rotate(call, x, bug == Bug::Offset32 ? from & 0xFFFFFFFF : from, y, y.offset(token, head), token);
      }
    }
  }
};

constexpr const char* kRope = "rope";

Declaration as(const char* convention) {
  return {.convention = convention, .flags = KASSAY_CAPTURABLE | KASSAY_MAY_ALIAS};
}

const Specimens kSpecimens(
    {{"the rotation goes backwards", Kind::Variant, kRope, Kernel{Bug::Backwards}, "the other way"},
     {"the table is read sines first", Kind::Variant, kRope, Kernel{Bug::SinesFirst}, "sines first"},
     {"interleaved is ignored", Kind::Param, kRope, Kernel{Bug::AlwaysHalves}, "interleaved = 0",
      "interleaved"},
     {"a token's index is its position", Kind::Param, kRope, Kernel{Bug::IndexForPosition}, "own index"},
     {"a position has 16 bits", Kind::Range, kRope, Kernel{Bug::Position16}, "16 bits", "context=131072"},
     {"i64 positions are read as i32", Kind::Param, kRope, Kernel{Bug::PositionsAsI32}, "read as i32", "i64"},
     {"the first element is overwritten too soon", Kind::Race, kRope, Kernel{Bug::UpdatedPartner},
      "new value"},
     {"the partner is D/2 away, not R/2", Kind::Variant, kRope, Kernel{Bug::PartnerAtHalfD}, "", "r="},
     {"the rest of a head is not copied", Kind::Tail, kRope, Kernel{Bug::RestNotCopied}, "only copied", "r="},
     {"pairs past a multiple of 8 are dropped", Kind::Tail, kRope, Kernel{Bug::PairTailDropped},
      "never written", "r=24"},
     {"heads are taken as adjacent", Kind::Stride, kRope, Kernel{Bug::HeadsDense}, "needs strides", "pad=8"},
     {"the sine is derived from the cosine", Kind::Round, kRope, Kernel{Bug::SineFromCosine}, "", "yarn"},
     {"a bf16 kernel multiplies in f16", Kind::Range, kRope, Kernel{Bug::ProductsInF16}},
     {"an f32 table is rounded to T", Kind::Round, kRope, Kernel{.table_in_t = true}, "rounded-table"},
     {"the store truncates", Kind::Round, kRope, Kernel{.round = Round::Truncate}, "truncate"},
     {"every step is in T, and truncates", Kind::Round, kRope,
      Kernel{.rounded = Rounded::Both, .round = Round::Truncate}, "truncate"},
     {.name = "a token's offset has 32 bits",
      .kind = Kind::Ovf32,
      .op = kRope,
      .run = Kernel{Bug::Offset32},
      .says = "only large offsets",
      .first = "stride.x=1073741832",
      .huge = true}},
    {{"rope with two fp32 products and a sum", {kRope}, Kernel{}, as("round-once")},
     {"rope with a fused multiply-add, and ties away", {kRope}, Kernel{.fused = true, .round = Round::Away}},
     {"rope as eager 16-bit code", {kRope}, Kernel{.rounded = Rounded::Both}, as("round-products")},
     {"rope in T, with the cosine fused",
      {kRope},
      Kernel{.rounded = Rounded::Sine},
      as("round-sine-products")},
     {"rope in T, with the first element fused",
      {kRope},
      Kernel{.rounded = Rounded::Second},
      as("round-second-products")}});

}  // namespace
}  // namespace kassay::detection::rope
