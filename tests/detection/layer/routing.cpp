#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "framework/host.h"

namespace kassay::detection::routing {
namespace {

enum class Bug : std::uint8_t {
  None,
  NoMaximum,
  BiasIgnored,
  BiasedWeights,
  BiasOnLogits,
  BiasSubtracted,
  GroupsIgnored,
  GroupByBest,
  GroupsZeroed,
  OneGroupMore,
  TakenBecomesZero,
  TiesAllRemoved,
  StartsFromZero,
  KeysInBf16,
  KeysLoseLowBits,
  OnePerLane,
  ExpertTailDropped,
  IdIn8Bits,
  NotRenormalised,
  OneNotRenormalised,
  FactorIgnored,
  LargeFloor,
  WeightsUnsorted
};

enum class Style : std::uint8_t {
  Plain,
  Base2,        // exp2 and a reciprocal; a sigmoid by __expf
  ChooseFirst,  // on the logits, where there is no bias; then a softmax of the chosen alone, if that will do
  Tanh,
  ScoresInT,
  StepsInT
};

using Floats = std::vector<float>;
using Ids = std::vector<Index>;

struct Kernel {
  Bug bug = Bug::None;
  Style style = Style::Plain;
  Intrinsics math;
  bool ties_to_last = false, by_id = false;

  [[nodiscard]] Floats softmax(Floats x) const {
    constexpr float kLog2E = 1.44269504F;
    const float top = bug == Bug::NoMaximum ? 0 : *std::max_element(x.begin(), x.end());
    for (float& v : x)
      v = style == Style::Base2 ? flush(math.exp2(std::fma(v, kLog2E, -top * kLog2E))) : math.exp(v - top);
    const float total = std::accumulate(x.rbegin(), x.rend(), 0.0F);
    for (float& v : x) v = style == Style::Base2 ? v * math.rcp(total) : v / total;
    return x;
  }

  [[nodiscard]] float sigmoid(float x) const {
    if (style == Style::Tanh) return 0.5F * math.tanh(0.5F * x) + 0.5F;
    return style == Style::Base2 ? math.rcp(1 + math.fast_exp(-x)) : 1 / (1 + math.exp(-x));
  }

  // The largest that is not NaN, which marks those that are out; -1 if there is none.
  [[nodiscard]] Index argmax(const Floats& keys) const {
    Index best = -1;
    for (Index i = 0; i < std::ssize(keys); ++i) {
      if (std::isnan(keys[i]) || (bug == Bug::StartsFromZero && keys[i] < 0)) continue;
      if (best < 0 || keys[i] > keys[best] || (ties_to_last && keys[i] == keys[best])) best = i;
    }
    return best;
  }

  void drop_groups(Floats& keys, Index groups, Index kept, bool by_two,
                   const std::function<float(float)>& round) const {
    const Index size = std::ssize(keys) / groups;
    Floats merits(groups);
    for (Index g = 0; g < groups; ++g) {
      Floats own(keys.begin() + g * size, keys.begin() + (g + 1) * size);
      std::sort(own.begin(), own.end(), std::greater());
      merits[g] = by_two && size > 1 ? round(own[0] + own[1]) : own[0];
    }
    for (Index turn = 0; turn < kept; ++turn) {
      if (const Index best = argmax(merits); best >= 0) merits[best] = NAN;
    }
    for (Index e = 0; e < std::ssize(keys); ++e) {
      if (!std::isnan(merits[e / size])) keys[e] = bug == Bug::GroupsZeroed ? 0 : NAN;
    }
  }

  [[nodiscard]] Ids take_best(Floats keys, Index k) const {
    const Index n = std::ssize(keys);
    if (bug == Bug::ExpertTailDropped && n > 32) keys.resize(n / 32 * 32);
    Ids ids;
    while (std::ssize(ids) < k) {
      const Index best = ids.emplace_back(argmax(keys));
      if (best < 0) continue;
      if (bug == Bug::TiesAllRemoved) std::replace(keys.begin(), keys.end(), float{keys[best]}, float{NAN});
      for (Index e = best % 32; bug == Bug::OnePerLane && e < n; e += 32) keys[e] = NAN;
      keys[best] = bug == Bug::TakenBecomesZero ? 0 : NAN;
    }
    if (by_id) std::sort(ids.begin(), ids.end());
    return ids;
  }

  [[nodiscard]] Ids choose(const kassay_call* call, const Floats& logits, Floats& scores) const {
    const Array bias(call, "bias");
    const kassay_dtype t = Array(call, "logits").dtype;
    const bool in_t = bias && bias.dtype == t && style == Style::StepsInT;
    const auto round = [&](float v) { return in_t ? round_to(t, v) : v; };
    Floats keys = style == Style::ChooseFirst && !bias ? logits : scores;
    for (Index e = 0; e < std::ssize(keys); ++e) {
      float& key = keys[e];
      if (bias && bug != Bug::BiasIgnored && bug != Bug::BiasOnLogits) key = round(key + bias(e));
      if (bug == Bug::KeysInBf16) key = round_to(KASSAY_BF16, key);
      if (bug == Bug::KeysLoseLowBits)
        key = std::bit_cast<float>(std::bit_cast<std::uint32_t>(key) & ~0x3FFU);
      if (std::isnan(key)) key = -INFINITY;
    }
    if (bug == Bug::BiasedWeights) scores = keys;
    for (Index e = 0; bug == Bug::BiasSubtracted && bias && e < std::ssize(keys); ++e)
      scores[e] = keys[e] - bias(e);
    const auto integer = [&](const char* name) { return static_cast<Index>(parameter(call, name)); };
    if (integer("groups") > 1 && bug != Bug::GroupsIgnored) {
      drop_groups(keys, integer("groups"), integer("top_groups") + Index{bug == Bug::OneGroupMore},
                  bias && bug != Bug::GroupByBest, round);
    }
    return take_best(keys, integer("k"));
  }

  void route(const kassay_call* call, Index token) const {
    const Array x(call, "logits"), bias(call, "bias"), out_ids(call, "ids"), out_weights(call, "weights");
    const bool is_softmax = word(call, "scoring") == "softmax";
    const bool renormalise = parameter(call, "renormalise") != 0 && bug != Bug::NotRenormalised &&
                             !(bug == Bug::OneNotRenormalised && parameter(call, "k") == 1);
    const auto step = [&](Style from, float v) { return style >= from ? round_to(x.dtype, v) : v; };
    Floats logits(x.shape[1]);
    for (Index e = 0; e < x.shape[1]; ++e)
      logits[e] = x(token, e) + (bias && bug == Bug::BiasOnLogits ? bias(e) : 0);
    Floats scores = is_softmax ? softmax(logits) : logits;
    for (float& v : scores) v = step(Style::ScoresInT, is_softmax ? v : sigmoid(v));

    Ids ids = choose(call, logits, scores);
    const bool late_softmax = style == Style::ChooseFirst && is_softmax && renormalise;
    Floats weights;
    for (const Index id : ids) weights.push_back(id < 0 ? 0 : late_softmax ? logits[id] : scores[id]);
    if (late_softmax) weights = softmax(weights);
    const float floor = bug == Bug::LargeFloor ? 1e-4F : style == Style::Tanh ? 1e-20F : 0;
    const float total = step(Style::StepsInT, std::accumulate(weights.begin(), weights.end(), 0.0F)) + floor;
    const float factor = bug == Bug::FactorIgnored ? 1 : parameter(call, "factor");
    if (bug == Bug::WeightsUnsorted) std::sort(ids.begin(), ids.end());
    for (Index j = 0; j < std::ssize(ids); ++j) {
      const float divisor = renormalise && !late_softmax ? total : 1;
      const float weight = style == Style::Base2
                               ? weights[j] * math.divide(factor, divisor)
                               : step(Style::StepsInT, step(Style::StepsInT, weights[j] / divisor) * factor);
      out_weights.store(out_weights.offset(token, j), weight);
      out_ids.store_bits(out_ids.offset(token, j),
                         bug == Bug::IdIn8Bits ? static_cast<std::int8_t>(ids[j]) : ids[j]);
    }
  }

  kassay_status operator()(const kassay_call* call) const {
    if (word(call, "scoring") == "sqrt-softplus")
      return kassay_refuse(call, KASSAY_DECLINED, "no such scoring");
    for (Index token = 0; token < Array(call, "logits").shape[0]; ++token) route(call, token);
    return KASSAY_OK;
  }
};

constexpr const char *kRoute = "moe_route", *kDeepSeek = "experts=256";

const Specimens kSpecimens(
    {{"the softmax subtracts no maximum", Kind::Range, kRoute, Kernel{Bug::NoMaximum}, "NaN", "wide"},
     {"the bias is ignored", Kind::Param, kRoute, Kernel{Bug::BiasIgnored}, "bias is ignored", kDeepSeek},
     {"the weights include the bias", Kind::Param, kRoute, Kernel{Bug::BiasedWeights}, "include the bias",
      kDeepSeek},
     {"the bias is added to the logits", Kind::Param, kRoute, Kernel{Bug::BiasOnLogits}, "to the logits",
      kDeepSeek},
     {"the weights are the keys less the bias", Kind::Round, kRoute, Kernel{Bug::BiasSubtracted}, "",
      "large-bias"},
     {"groups are ignored", Kind::Param, kRoute, Kernel{Bug::GroupsIgnored}, "no group is dropped",
      kDeepSeek},
     {"a group scores its best expert", Kind::Variant, kRoute, Kernel{Bug::GroupByBest}, "by its best expert",
      kDeepSeek},
     {"dropped groups become 0, not -Inf", Kind::Range, kRoute, Kernel{Bug::GroupsZeroed}, "zeroed-groups",
      "negative"},
     {"one group too many is kept", Kind::Tail, kRoute, Kernel{Bug::OneGroupMore}, "but top_groups is 4",
      kDeepSeek},
     {"a chosen key becomes 0, not -Inf", Kind::Range, kRoute, Kernel{Bug::TakenBecomesZero}, "twice",
      "negative"},
     {"all keys that equal the best are removed", Kind::Variant, kRoute, Kernel{Bug::TiesAllRemoved},
      "should have expert", "ties"},
     {"the search starts from a key of 0", Kind::Range, kRoute, Kernel{Bug::StartsFromZero}, "out of range",
      "negative"},
     {"keys are compared in bf16", Kind::Round, kRoute, Kernel{Bug::KeysInBf16}, "should have expert",
      "close"},
     {"an id takes the low 10 bits of its key", Kind::Round, kRoute, Kernel{Bug::KeysLoseLowBits},
      "should have expert", "close"},
     {"each of 32 lanes offers one expert", Kind::Wave, kRoute, Kernel{Bug::OnePerLane}, "should have expert",
      "needles"},
     {"experts past a multiple of 32 are dropped", Kind::Tail, kRoute, Kernel{Bug::ExpertTailDropped},
      "should have expert 64", "experts=65"},
     {"an id has 8 bits", Kind::Range, kRoute, Kernel{Bug::IdIn8Bits}, "out of range", kDeepSeek},
     {"renormalise is ignored", Kind::Param, kRoute, Kernel{Bug::NotRenormalised}, "renormalise = 0"},
     {"a single weight is not renormalised", Kind::Variant, kRoute, Kernel{Bug::OneNotRenormalised},
      "renormalise = 0", "k=1,"},
     {"the factor is ignored", Kind::Param, kRoute, Kernel{Bug::FactorIgnored}, "factor = 1", kDeepSeek},
     {"1e-4 is added to the sum", Kind::Zero, kRoute, Kernel{Bug::LargeFloor}},
     {"the ids are sorted, and the weights are not", Kind::Variant, kRoute, Kernel{Bug::WeightsUnsorted},
      "ids is right"}},
    {{"routing in fp32, the best first",
      {kRoute},
      Kernel{.math = {Nudge::Larger}},
      {.convention = "round-once"}},
     {"routing by exp2 and reciprocals, in the order of ids, with ties to the last",
      {kRoute},
      Kernel{.style = Style::Base2, .math = {Nudge::Mixed}, .ties_to_last = true, .by_id = true},
      {.convention = "round-once"}},
     {"routing that chooses on the logits",
      {kRoute},
      Kernel{.style = Style::ChooseFirst, .math = {Nudge::Smaller}},
      {.convention = "round-once"}},
     {"routing with a sigmoid from tanh",
      {kRoute},
      Kernel{.style = Style::Tanh, .math = {Nudge::Mixed}},
      {.convention = "tanh-sigmoid"}},
     {"routing with scores in T",
      {kRoute},
      Kernel{.style = Style::ScoresInT, .ties_to_last = true},
      {.convention = "round-scores"}},
     {"routing as eager 16-bit code",
      {kRoute},
      Kernel{.style = Style::StepsInT},
      {.convention = "round-each-step"}}});

}  // namespace
}  // namespace kassay::detection::routing
