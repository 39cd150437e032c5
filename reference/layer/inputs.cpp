#include "kassay/reference/layer/inputs.h"

#include <array>

#include "kassay/reference/cases/patterns.h"

namespace kassay::layer {
namespace {

// The x of rope and of the convolution. Each run of `run` elements may have a magnitude of its own.
Generator activations(const CaseBuilder& b, const char* name, Index run) {
  const DType t = b.dtype("T");
  const Random random = b.random(name), other = random.fork(0);
  if (b.pattern() == "magnitudes")
    return each([=](Index i) { return any_magnitude(t, other, i / run) * random.uniform(i, -1, 1) / 4; });
  if (b.pattern() != "specials") return normal_values(random);
  return each(
      [=](Index i) { return other.below(i, 12) == 0 ? special_value(t, random, i) : random.normal(i); });
}

// With t = tan(angle/2), the cosine and the sine are rational, and need no libm.
Generator rotations(const CaseBuilder& b, Index pairs) {
  const bool yarn = b.pattern() == "yarn";
  return each([=, random = b.random("cos_sin"), sign = b.random("quadrant")](Index i) {
    constexpr double kYarnScale = 1.1386;  // 1 + ln(4)/10, for a context four times as long
    const Index position = i / (2 * pairs), pair = i % pairs, angle = position * pairs + pair;
    const double slowing = !yarn ? 1 : position == 0 ? 0 : power_of_two(-16 * pair / pairs);
    const double t = random.uniform(angle, -1, 1) * slowing;
    const double value = (i / pairs % 2 == 0 ? 1 - t * t : 2 * t) / (1 + t * t);
    return value * (yarn ? kYarnScale : sign.sign(angle));
  });
}

// k experts stand out. They share a lane or a vector, and move through the row from token to token.
Generator needles(Random random, Index experts, Index k) {
  return each([=](Index i) {
    constexpr std::array<Index, 4> kSpacings{1, 32, 64, 8};
    const Index token = i / experts,
                spacing = std::min(kSpacings[token % 4], std::max<Index>(experts / k, 1));
    const Index from_last = (experts - 1 - i % experts + token / 4 * 7) % experts;
    return random.normal(i) / 2 + (from_last % spacing == 0 && from_last / spacing < k ? 4 : 0);
  });
}

Generator wide_logits(Random random, Index experts, bool softmax) {
  // A sigmoid has no use for a shift: far down, every score is zero.
  const std::array shifts{0.0, 100.0, softmax ? -120.0 : -10.0, 0.0, softmax ? -2e4 : 12.0};
  return each([=](Index i) {
    const Index kind = i / experts % 5;
    return shifts[kind] + random.normal(i) * (kind == 0 ? 12 : kind == 3 ? 40 : 1);
  });
}

Generator logits(const CaseBuilder& b, Index experts, bool softmax) {
  const Random random = b.random("logits"), other = random.fork(0);
  const std::string& pattern = b.pattern();
  if (pattern == "needles") return needles(random, experts, b.setting("k"));
  if (pattern == "wide") return wide_logits(random, experts, softmax);
  if (pattern == "close") return normal_values(random, 0x1p-9);
  if (pattern == "negative") return normal_values(random, 1, -5);
  if (pattern == "ties") {
    return each(
        [=](Index i) { return i / experts % 4 == 3 ? 0 : static_cast<double>(random.below(i, 6) - 3) / 2; });
  }
  if (pattern != "specials") return normal_values(random, 1.5);
  return each([=](Index i) {
    const Index token = i / experts;
    if (token % 4 == 2 && (token % 8 == 2 || other.below(-token, experts) == i % experts)) return kNaN;
    return other.below(i, 4) == 0 ? -kInfinity : random.normal(i);
  });
}

// About as large as the gaps between the best scores, so that it changes some choices and not all.
Generator routing_bias(const CaseBuilder& b, Index experts, bool softmax) {
  const Random random = b.random("bias");
  const double size = softmax ? 1 / static_cast<double>(experts) : 0.125;
  if (b.pattern() == "ties")
    return each([=](Index i) { return size * static_cast<double>(random.below(i, 2)); });
  return normal_values(random, b.pattern() == "close" ? size * 0x1p-9 : size,
                       b.pattern() == "negative"     ? -2
                       : b.pattern() == "large-bias" ? 32
                                                     : 0);
}

}  // namespace

void generate_rope(CaseBuilder& b) {
  const Index width = b.setting("d"), rotated = b.setting("r") == 0 ? width : b.setting("r");
  const Index context = b.setting("context");
  b.dim("tokens", b.setting("tokens"));
  b.dim("H", b.setting("heads"));
  b.dim("D", width);
  b.dim("positions", context);
  b.dim("R", rotated);
  b.fill("x", activations(b, "x", width));
  b.fill("cos_sin", rotations(b, std::max<Index>(rotated / 2, 1)));
  // The first tokens take the ends of the table, and of the others every second pair is consecutive.
  b.fill("positions", each([context, random = b.random("positions")](Index i) {
           const Index drawn = i % 4 == 3 ? random.below(i - 1, context) + 1 : random.below(i, context);
           return static_cast<double>(i == 0 ? context - 1 : i == 1 ? 0 : drawn % context);
         }));
}

void generate_convolution(CaseBuilder& b) {
  const Index channels = b.setting("channels"), width = b.setting("width");
  std::vector<Index> bounds{0};
  for (const Index length : b.values().integers("len")) bounds.push_back(bounds.back() + length);
  b.dim("batch", std::ssize(bounds) - 1);
  b.dim("tokens", bounds.back());
  b.dim("C", channels);
  b.dim("W", width);
  b.dim("C|S", channels);
  b.dim("S|C", width - 1);
  b.fill("x", activations(b, "x", channels));
  b.fill("initial_state", activations(b, "initial_state", width));
  b.fill("weight", normal_values(b.random("weight"), b.pattern() == "steep" ? 24 : 0.5));
  b.fill("bias", normal_values(b.random("bias")));
  b.fill("cu_seqlens", std::move(bounds));
}

void generate_routing(CaseBuilder& b) {
  const Index experts = b.setting("experts");
  const bool softmax = b.values().word("scoring") == "softmax";
  b.dim("tokens", b.setting("tokens"));
  b.dim("E", experts);
  b.fill("logits", logits(b, experts, softmax));
  b.fill("bias", routing_bias(b, experts, softmax));
}

}  // namespace kassay::layer
