// What a specimen on the host needs of its call: strided tensors, parameters and a barrier between ranks.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstring>
#include <string_view>

#include "framework/formats.h"
#include "framework/intrinsics.h"
#include "framework/specimen.h"

namespace kassay::detection {

using Index = std::int64_t;

// A copy of a tensor's description, which a fault is free to get wrong: x.strides[0] = x.shape[1].
struct Array : kassay_tensor {
  // False if the call has no such tensor.
  Array(const kassay_call* call, const char* tensor) : kassay_tensor{} {
    if (const kassay_tensor* found = kassay_find_tensor(call, tensor))
      static_cast<kassay_tensor&>(*this) = *found;
  }
  explicit operator bool() const { return name != nullptr; }

  // In elements. Indices that are left out at the end are 0.
  template <class... Indices>
  [[nodiscard]] Index offset(Indices... indices) const {
    Index sum = 0;
    const Index* stride = strides;
    ((sum += static_cast<Index>(indices) * *stride++), ...);
    return sum;
  }

  [[nodiscard]] std::uint32_t load_bits(Index at) const {
    if (dtype == KASSAY_BF16 || dtype == KASSAY_F16) return static_cast<const std::uint16_t*>(data)[at];
    if (dtype == KASSAY_F32 || dtype == KASSAY_I32) return static_cast<const std::uint32_t*>(data)[at];
    if (dtype == KASSAY_I64) return static_cast<const std::int64_t*>(data)[at];
    if (dtype == KASSAY_E2M1) return static_cast<const std::uint8_t*>(data)[at >> 1] >> (at & 1) * 4 & 15;
    return static_cast<const std::uint8_t*>(data)[at];
  }
  void store_bits(Index at, std::uint32_t bits) const {
    if (dtype == KASSAY_BF16 || dtype == KASSAY_F16) {
      static_cast<std::uint16_t*>(data)[at] = bits;
    } else if (dtype == KASSAY_F32 || dtype == KASSAY_I32) {
      static_cast<std::uint32_t*>(data)[at] = bits;
    } else if (dtype == KASSAY_I64) {
      static_cast<std::int64_t*>(data)[at] = static_cast<std::int32_t>(bits);
    } else if (dtype == KASSAY_E2M1) {
      std::uint8_t& pair = static_cast<std::uint8_t*>(data)[at >> 1];
      pair = (at & 1) == 0 ? (pair & 0xF0) | bits : (pair & 0x0F) | bits << 4;
    } else {
      static_cast<std::uint8_t*>(data)[at] = bits;
    }
  }

  [[nodiscard]] float load(Index at) const { return from_bits(dtype, load_bits(at)); }
  void store(Index at, float value, Round round = Round::Even) const {
    store_bits(at, to_bits(dtype, value, round));
  }

  template <class... Indices>
  float operator()(Indices... indices) const {
    return load(offset(indices...));
  }
  // Of an i32 or i64 tensor.
  template <class... Indices>
  [[nodiscard]] Index integer(Indices... indices) const {
    return static_cast<std::int32_t>(load_bits(offset(indices...)));
  }
};

inline float parameter(const kassay_call* call, const char* name) {
  return static_cast<float>(kassay_find_parameter(call, name)->number);
}
inline std::string_view word(const kassay_call* call, const char* name) {
  return kassay_find_parameter(call, name)->text;
}

// The barrier lives in the first bytes of rank 0's peer memory: add this to plan->peer_bytes.
inline constexpr std::size_t kPeerHeader = 64;

template <class T>
T* peer_data(const kassay_call* call, int rank) {
  return reinterpret_cast<T*>(static_cast<std::byte*>(call->peers[rank]) + kPeerHeader);
}

inline void rank_barrier(const kassay_call* call) {
  const std::atomic_ref<int> arrivals(*static_cast<int*>(call->peers[0]));
  const int goal = (arrivals.fetch_add(1) / call->world + 1) * call->world;
  arrivals.notify_all();
  for (int seen = arrivals.load(); seen < goal; seen = arrivals.load()) arrivals.wait(seen);
}

}  // namespace kassay::detection
