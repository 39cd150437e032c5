// The k experts with the largest score + bias in the best groups, and their scores as weights. One wave
// takes a token, and keeps its keys in shared memory.
#include "kassay/device/kernels/activation/functions.h"
#include "kassay/device/kernels/layer/tensors.h"

namespace kassay::kernels::layer {
namespace {

constexpr int kMostExperts = 1024, kMostGroups = 256, kMostChosen = 32, kRoutingWaves = 4;
constexpr float kLowest = Max::kIdentity;
constexpr float kGone = __builtin_nanf("");  // the key of an expert that cannot be chosen

// A lane takes this many neighbouring experts of every kStride.
constexpr int kExpertRun = 4, kStride = kExpertRun * kWaveSize;
using Keys = Pack<float, kExpertRun>;

enum class Scoring : std::uint8_t { kSoftmax, kSigmoid, kSqrtSoftplus };

struct Routing {
  Operand logits, bias, ids, weights;
  Index tokens;
  int experts, k, groups, top_groups;
  int group_size, team_bits;  // 2^team_bits lanes share a group.
  float factor;
  Scoring scoring;
  bool renormalise;
};

// Every lane of the wave makes one.
class Scorer {
 public:
  __device__ __forceinline__ Scorer(const Routing& in, Index token) : scoring_(in.scoring) {
    if (scoring_ != Scoring::kSoftmax) return;
    const auto for_each_logit = [&](auto visit) {
      for (int e = lane_id() * kExpertRun; e < in.experts; e += kStride) {
        const Keys logits = in.logits.load<kExpertRun>(in.logits.offset(token) + e, in.experts - e);
#pragma unroll
        for (int i = 0; i < kExpertRun; ++i) visit(e + i < in.experts ? logits.x[i] : kLowest);
      }
    };
    for_each_logit([&](float x) { top_ = fmaxf(top_, x); });
    top_ = wave_max(top_);
    float total = 0;
    for_each_logit([&](float x) { total += power(x); });
    inverse_total_ = fast_rcp(wave_sum(total));
  }

  template <int N>
  __device__ __forceinline__ Pack<float, N> operator()(Pack<float, N> logits) const {
    const auto each = [&](auto score) {
#pragma unroll
      for (float& x : logits.x) x = score(x);
      return logits;
    };
    if (scoring_ == Scoring::kSoftmax) return each([&](float x) { return power(x) * inverse_total_; });
    if (scoring_ == Scoring::kSigmoid) return each([](float x) { return times_sigmoid(1, x * -kLog2E); });
    return each([](float x) { return sqrtf(fmaxf(x, 0.0F) + log1pf(expf(-fabsf(x)))); });
  }

 private:
  __device__ float power(float x) const { return fast_exp2((x - top_) * kLog2E); }

  Scoring scoring_;
  float top_ = kLowest, inverse_total_ = 0;
};

__device__ __forceinline__ Keys biases(const Routing& in, int first) {
  Keys run{};
  if (in.bias.data == nullptr) return run;
  if (in.bias.stride[0] == 1) return in.bias.load<kExpertRun>(first, in.experts - first);
#pragma unroll
  for (int i = 0; i < kExpertRun; ++i)
    run.x[i] = in.bias.load(in.bias.offset(lesser(first + i, in.experts - 1)));
  return run;
}

// Integers in the order of the floats.
__device__ __forceinline__ int ordered(float key) {
  const int bits = bit_cast<int>(key);
  return bits ^ (bits >> 31 & INT32_MAX);
}

// A team of lanes takes each group.
__device__ __forceinline__ void drop_groups(const Routing& in, float* keys, int* group_keys) {
  const int team = 1 << in.team_bits, teams = kWaveSize >> in.team_bits;
  const int member = lane_id() & (team - 1), own = lane_id() >> in.team_bits;
  // Every lane makes every turn, since the whole wave takes part in a shuffle.
  for (int first = 0; first < in.groups; first += teams) {
    const int g = lesser(first + own, in.groups - 1);
    float best = kLowest, second = kLowest;
    const auto take = [&](float key) {
      second = fmaxf(second, fminf(best, key));
      best = fmaxf(best, key);
    };
#pragma unroll 4
    for (int e = member; e < in.group_size; e += team) take(keys[g * in.group_size + e]);
    for (int mask = 1; mask < team; mask *= 2) {
      second = fmaxf(second, shuffle_xor(second, mask));
      take(shuffle_xor(best, mask));
    }
    if (member == 0 && g == first + own)
      group_keys[g] = ordered(in.bias.data != nullptr && in.group_size > 1 ? best + second : best);
  }
  sync_wave();
  for (int g = own; g < in.groups; g += teams) {
    int ahead = 0;
    for (int rival = 0; rival < in.groups; ++rival)
      ahead += (rival < g ? group_keys[rival] >= group_keys[g] : group_keys[rival] > group_keys[g]) ? 1 : 0;
    if (ahead < in.top_groups) continue;
    for (int e = member; e < in.group_size; e += team) keys[g * in.group_size + e] = kGone;
  }
  sync_wave();
}

// Takes out the expert with the largest key, and of equals the first. Each lane looks only at its own keys.
__device__ __forceinline__ int take_best(float* keys, int experts) {
  float best = kLowest;
  int id = kMostExperts;
#pragma unroll 1
  for (int e = (experts - 1) / kStride * kStride + lane_id() * kExpertRun; e >= 0; e -= kStride) {
    const Keys run = load_pack<kExpertRun>(keys + e);
#pragma unroll
    for (int i = kExpertRun - 1; i >= 0; --i) {
      if (run.x[i] >= best) id = e + i;
      best = fmaxf(best, run.x[i]);
    }
  }
  const int top = largest_in_wave(ordered(best));
  const int winner = -largest_in_wave(ordered(best) == top ? -id : -kMostExperts);
  if (id == winner) keys[id] = kGone;
  return winner;
}

__global__ void __launch_bounds__(kRoutingWaves* kWaveSize) route(Routing in) {
  __shared__ Keys all_keys[kRoutingWaves][kMostExperts / kExpertRun];
  __shared__ int all_group_keys[kRoutingWaves][kMostGroups];
  const Index token = Index{blockIdx.x} * kRoutingWaves + wave_id();
  if (token >= in.tokens) return;
  const int lane = lane_id();
  auto* keys = reinterpret_cast<float*>(all_keys[wave_id()]);

  const Scorer score(in, token);
  const Index row = in.logits.offset(token);
  for (int first = 0; first < in.experts; first += kStride) {
    const int e = first + lane * kExpertRun, left = in.experts - e;
    Keys run = score(in.logits.load<kExpertRun>(row + e, left));
    const Keys bias = biases(in, e);
    // The maximum drops NaN, so that even a token of NaN gets ids that are safe to use.
#pragma unroll
    for (int i = 0; i < kExpertRun; ++i) run.x[i] = i < left ? fmaxf(run.x[i] + bias.x[i], kLowest) : kGone;
    store_pack(keys + e, run);
  }
  sync_wave();
  if (in.top_groups < in.groups) drop_groups(in, keys, all_group_keys[wave_id()]);

  int id = 0;
  for (int round = 0; round < in.k; ++round) {
    const int winner = take_best(keys, in.experts);
    if (lane == round) id = winner;
  }

  const float weight = lane < in.k ? score(in.logits.load<1>(row + id, 1)).x[0] : 0.0F;
  const float total = wave_sum(weight);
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
  in.groups = greater(integer("groups"), 1);
  in.top_groups = integer("top_groups") == 0 ? in.groups : integer("top_groups");
  in.group_size = in.experts / in.groups;
  while ((2 * in.groups << in.team_bits) <= kWaveSize) ++in.team_bits;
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
