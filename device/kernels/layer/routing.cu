// The k experts with the largest score + bias in the best groups, and their scores as weights. One wave
// takes a token, and keeps its keys in shared memory.
#include "kassay/device/kernels/layer/tensors.h"

namespace kassay::kernels::layer {
namespace {

constexpr int kMostExperts = 1024, kMostGroups = 256, kMostChosen = 32, kRoutingWaves = 2;
constexpr float kLowest = Max::kIdentity;

enum class Scoring : std::uint8_t { kSoftmax, kSigmoid, kSqrtSoftplus };

struct Routing {
  Operand logits, bias, ids, weights;
  Index tokens;
  int experts, k, groups, top_groups;
  float factor;
  Scoring scoring;
  bool renormalise;
};

// Every lane of the wave makes one.
class Scorer {
 public:
  __device__ Scorer(const Routing& in, Index token)
      : logits_(in.logits), row_(in.logits.offset(token)), scoring_(in.scoring) {
    if (scoring_ != Scoring::kSoftmax) return;
    for (int e = lane_id(); e < in.experts; e += kWaveSize) top_ = fmaxf(top_, logits_.load(row_ + e));
    top_ = wave_max(top_);
    for (int e = lane_id(); e < in.experts; e += kWaveSize) total_ += expf(logits_.load(row_ + e) - top_);
    total_ = wave_sum(total_);
  }

  __device__ float operator()(int expert) const {
    const float x = logits_.load(row_ + expert);
    if (scoring_ == Scoring::kSoftmax) return expf(x - top_) / total_;
    if (scoring_ == Scoring::kSigmoid) return 1 / (1 + expf(-x));
    return sqrtf(fmaxf(x, 0.0F) + log1pf(expf(-fabsf(x))));
  }

 private:
  Operand logits_;
  Index row_;
  Scoring scoring_;
  float top_ = kLowest, total_ = 0;
};

// A key and its id as one number that is never 0. The larger key wins, and then the lower id.
__device__ __forceinline__ std::uint64_t ticket(float key, int id) {
  const auto bits = bit_cast<std::uint32_t>(key);
  const std::uint32_t ordered = (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
  return std::uint64_t{ordered} << 32 | ~static_cast<std::uint32_t>(id);
}

struct Larger {
  __device__ std::uint64_t operator()(std::uint64_t a, std::uint64_t b) const { return a < b ? b : a; }
};

// The keys of the groups that are dropped become NaN.
__device__ __forceinline__ void drop_groups(const Routing& in, float* keys, float* group_keys) {
  const int size = in.experts / in.groups;
  for (int g = lane_id(); g < in.groups; g += kWaveSize) {
    float best = kLowest, second = kLowest;
    for (int e = g * size; e < (g + 1) * size; ++e) {
      second = fmaxf(second, fminf(best, keys[e]));
      best = fmaxf(best, keys[e]);
    }
    group_keys[g] = in.bias.data != nullptr && size > 1 ? best + second : best;
  }
  sync_wave();
  for (int g = lane_id(); g < in.groups; g += kWaveSize) {
    int ahead = 0;
    for (int rival = 0; rival < in.groups; ++rival)
      ahead += ticket(group_keys[rival], rival) > ticket(group_keys[g], g) ? 1 : 0;
    for (int e = g * size; ahead >= in.top_groups && e < (g + 1) * size; ++e) keys[e] = __builtin_nanf("");
  }
  sync_wave();
}

__global__ void __launch_bounds__(kRoutingWaves* kWaveSize) route(Routing in) {
  __shared__ float all_keys[kRoutingWaves][kMostExperts], all_group_keys[kRoutingWaves][kMostGroups];
  const Index token = Index{blockIdx.x} * kRoutingWaves + wave_id();
  if (token >= in.tokens) return;
  const int lane = lane_id();
  float* keys = all_keys[wave_id()];

  const Scorer score(in, token);
  for (int e = lane; e < in.experts; e += kWaveSize) {
    const float key = score(e) + (in.bias.data != nullptr ? in.bias.load(in.bias.offset(e)) : 0.0F);
    keys[e] = __builtin_isnan(key) ? kLowest : key;  // Even a token of NaN gets ids that are safe to use.
  }
  sync_wave();
  if (in.top_groups < in.groups) drop_groups(in, keys, all_group_keys[wave_id()]);

  // Each round finds the best ticket below the last one. Lane j keeps that of round j.
  int id = 0;
  std::uint64_t last = ~std::uint64_t{0};
  for (int round = 0; round < in.k; ++round) {
    std::uint64_t best = 0;
    for (int e = lane; e < in.experts; e += kWaveSize) {
      const std::uint64_t own = ticket(keys[e], e);
      if (!__builtin_isnan(keys[e]) && own < last && own > best) best = own;
    }
    last = wave_reduce<Larger>(best);
    if (lane == round) id = static_cast<int>(~static_cast<std::uint32_t>(last));
  }

  const float weight = lane < in.k ? score(id) : 0.0F, total = wave_sum(weight);
  if (lane >= in.k) return;
  in.weights.store(in.weights.offset(token, lane), (in.renormalise ? weight / total : weight) * in.factor);
  if (in.ids.dtype == KASSAY_I64) {
    static_cast<std::int64_t*>(in.ids.data)[in.ids.offset(token, lane)] = id;
  } else {
    static_cast<std::int32_t*>(in.ids.data)[in.ids.offset(token, lane)] = id;
  }
}

kassay_status run_routing(const kassay_call* call) {
  const kassay_tensor& logits = tensor(call, "logits");
  if (logits.shape[1] > kMostExperts || parameter(call, "groups") > kMostGroups ||
      parameter(call, "k") > kMostChosen)
    return decline(call, "the kernel takes at most 1,024 experts in 256 groups, and chooses at most 32");
  const auto integer = [&](const char* name) { return static_cast<int>(parameter(call, name)); };
  Routing in{operand(call, "logits"), operand(call, "bias"), operand(call, "ids"), operand(call, "weights")};
  in.tokens = logits.shape[0];
  in.experts = static_cast<int>(logits.shape[1]);
  in.k = integer("k");
  in.groups = integer("groups");
  in.top_groups = integer("top_groups");
  in.factor = static_cast<float>(parameter(call, "factor"));
  in.scoring = parameter_is(call, "scoring", "softmax")   ? Scoring::kSoftmax
               : parameter_is(call, "scoring", "sigmoid") ? Scoring::kSigmoid
                                                          : Scoring::kSqrtSoftplus;
  in.renormalise = integer("renormalise") != 0;
  if (in.tokens == 0) return KASSAY_OK;
  return launch(call, route, ceil_div(in.tokens, kRoutingWaves), kRoutingWaves * kWaveSize, 0, in);
}

const Registration kRouting(
    {.op = "moe_route", .run = run_routing, .convention = "round-once", .flags = KASSAY_CAPTURABLE});

}  // namespace
}  // namespace kassay::kernels::layer
