// Right bf16 and f32 kernels, which the variable CHANGE alters as a pull request might.
#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "kassay/device/plugin.h"

namespace {

bool changed(const std::string& how) {
  const char* change = std::getenv("CHANGE");
  return change != nullptr && how == change;
}

float to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::isnan(value) ? NAN : std::bit_cast<float>((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
}

class View {
 public:
  View(const kassay_call* call, const char* name) : tensor_(kassay_find_tensor(call, name)) {}

  [[nodiscard]] int64_t extent(int axis) const { return tensor_->shape[axis]; }
  [[nodiscard]] int64_t integer(int64_t i) const { return static_cast<const int32_t*>(tensor_->data)[i]; }
  [[nodiscard]] float rounded(float value) const {
    return tensor_->dtype == KASSAY_F32 ? value : to_bf16(value);
  }
  [[nodiscard]] float get(std::initializer_list<int64_t> index) const {
    if (tensor_->dtype == KASSAY_F32) return static_cast<const float*>(tensor_->data)[offset(index)];
    return std::bit_cast<float>(std::uint32_t{static_cast<const uint16_t*>(tensor_->data)[offset(index)]}
                                << 16);
  }
  void set(std::initializer_list<int64_t> index, float value) const {
    if (tensor_->dtype == KASSAY_F32) {
      static_cast<float*>(tensor_->data)[offset(index)] = value;
    } else {
      static_cast<uint16_t*>(tensor_->data)[offset(index)] =
          std::bit_cast<std::uint32_t>(to_bf16(value)) >> 16;
    }
  }

 private:
  [[nodiscard]] int64_t offset(std::initializer_list<int64_t> index) const {
    return std::inner_product(index.begin(), index.end(), tensor_->strides, int64_t{0});
  }
  const kassay_tensor* tensor_;
};

float parameter(const kassay_call* call, const char* name) {
  return static_cast<float>(kassay_find_parameter(call, name)->number);
}

std::mt19937& generator() {
  static std::mt19937 generator(std::random_device{}());
  return generator;
}

// In 64 lanes, as a wave would.
float sum_of(std::vector<float> terms) {
  if (changed("shuffled")) std::ranges::shuffle(terms, generator());
  std::array<float, 64> lanes{};
  for (std::size_t i = 0; i < terms.size(); ++i) lanes[i % lanes.size()] += terms[i];
  return std::accumulate(lanes.begin(), lanes.end(), 0.0F);
}

kassay_status plan(const kassay_call* call, kassay_plan* /*needs*/) {
  if (call->tensors[0].dtype == KASSAY_F16) return kassay_refuse(call, KASSAY_DECLINED, "no f16");
  if (changed("declines") && call->tensors[0].shape[0] == 1)
    return kassay_refuse(call, KASSAY_DECLINED, "one row is too few");
  if (changed("hostile"))
    return kassay_refuse(call, KASSAY_FAILED, "<b>&\"]]> `` @team | [x](y)\x1b[2J\xff\xef\xbf\xbf\n# title");
  return KASSAY_OK;
}

kassay_status rmsnorm(const kassay_call* call) {
  const View x(call, "x"), weight(call, "weight"), y(call, "y");
  const bool round_norm = changed("round-norm");
  const float offset = parameter(call, "weight_offset");
  const float error = changed("wrong")     ? 1.01F
                      : changed("sloppy")  ? 1 + 0x1p-21F
                      : changed("one-ulp") ? 1 + 0x1p-23F
                                           : 1;
  for (int64_t i = 0; i < x.extent(0); ++i) {
    std::vector<float> squares(x.extent(1));
    for (int64_t j = 0; j < x.extent(1); ++j) squares[j] = x.get({i, j}) * x.get({i, j});
    const float scale =
        error / std::sqrt(sum_of(squares) / static_cast<float>(x.extent(1)) + parameter(call, "eps"));
    for (int64_t j = 0; j < x.extent(1); ++j) {
      const float normal = x.get({i, j}) * scale;
      y.set({i, j}, (round_norm ? y.rounded(normal) : normal) * (weight.get({j}) + offset));
    }
  }
  return KASSAY_OK;
}

kassay_status silu(const kassay_call* call) {
  static int calls = 0;
  if (changed("lazy") && ++calls > 2) return KASSAY_OK;
  if (changed("hangs")) std::this_thread::sleep_for(std::chrono::seconds(60));
  if (changed("slow")) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  const View x(call, "x"), y(call, "y");
  for (int64_t i = 0; i < x.extent(0); ++i) {
    for (int64_t j = 0; j < x.extent(1); ++j) y.set({i, j}, x.get({i, j}) / (1 + std::exp(-x.get({i, j}))));
  }
  return KASSAY_OK;
}

// For one query a sequence, pages of one key, and no lse.
kassay_status mla_decode(const kassay_call* call) {
  const View q(call, "q"), kv(call, "kv"), out(call, "out"), starts(call, "kv_indptr"),
      pages(call, "kv_page_indices");
  const bool round_weights = changed("noisy") || changed("shuffled");
  const float error = changed("biased") ? 1 - 0x1p-11F : 1;
  for (int64_t token = 0; token < q.extent(0); ++token) {
    const int64_t first = starts.integer(token), keys = starts.integer(token + 1) - first;
    for (int64_t head = 0; head < q.extent(1); ++head) {
      std::vector<float> weights(keys);
      for (int64_t k = 0; k < keys; ++k) {
        for (int64_t d = 0; d < q.extent(2); ++d)
          weights[k] += q.get({token, head, d}) * kv.get({pages.integer(first + k), 0, 0, d});
        weights[k] *= parameter(call, "softmax_scale");
      }
      // Another order of keys has other running maxima, and so rounds each weight differently.
      const float shift = changed("shuffled") ? std::uniform_real_distribution<float>()(generator()) : 0;
      const float top = std::ranges::max(weights) - shift;
      for (float& weight : weights) weight = std::exp(weight - top);
      const float total = sum_of(weights);
      for (int64_t d = 0; d < out.extent(2); ++d) {
        float sum = 0;
        for (int64_t k = 0; k < keys; ++k)
          sum += (round_weights ? to_bf16(weights[k]) : weights[k]) *
                 kv.get({pages.integer(first + k), 0, 0, d});
        out.set({token, head, d}, sum / total * error);
      }
    }
  }
  return KASSAY_OK;
}

}  // namespace

const kassay_plugin* kassay_get_plugin() {
  static const uint32_t kFlags = changed("shuffled") ? KASSAY_NONDETERMINISTIC : 0;
  static const std::array kKernels{
      kassay_kernel{.op = "rmsnorm", .run = rmsnorm, .plan = plan, .flags = kFlags},
      kassay_kernel{.op = "mla_decode", .run = mla_decode, .plan = plan, .flags = kFlags},
      kassay_kernel{.op = "silu", .run = silu, .plan = plan}};
  static const kassay_plugin kPlugin{KASSAY_ABI_VERSION, KASSAY_PLATFORM_HOST, "gate", kKernels.data(),
                                     changed("no-silu") ? 2 : 3};
  return &kPlugin;
}
