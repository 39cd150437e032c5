// Counter-based random numbers: element i depends on the key and i alone, through integer and basic IEEE
// arithmetic only, so inputs have the same bits on any machine and at any thread count.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "kassay/reference/formats/tensor.h"
#include "kassay/reference/support/vector_loop.h"

namespace kassay {

// 2^exponent, for -1022 to 1023.
constexpr double power_of_two(Index exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

class Random {
 public:
  constexpr explicit Random(std::uint64_t seed) : key_(mix(seed + kStep)) {}

  // Independent sequences.
  [[nodiscard]] constexpr Random fork(Index number) const { return Random(~bits(number)); }
  [[nodiscard]] constexpr Random fork(std::string_view name) const {
    Random forked = fork(-1);
    for (const char letter : name) forked = forked.fork(static_cast<unsigned char>(letter));
    return forked;
  }

  // The draws below are functions of bits(i): fork for two independent ones at the same i.
  [[nodiscard]] constexpr std::uint64_t bits(Index i) const {
    return mix(key_ + static_cast<std::uint64_t>(i) * kStep);
  }
  [[nodiscard]] constexpr Index below(Index i, Index bound) const {
    return static_cast<Index>(bits(i) >> 1) % bound;
  }
  [[nodiscard]] constexpr double sign(Index i) const { return (bits(i) & 1) != 0 ? -1 : 1; }
  [[nodiscard]] constexpr double uniform(Index i, double lo = 0, double hi = 1) const {
    return lo + (hi - lo) * (static_cast<double>(static_cast<Index>(bits(i) >> 11)) * 0x1p-53);
  }
  // Mean 0 and variance 1: a sum of four uniforms, so it ends at ±3.46.
  [[nodiscard]] constexpr double normal(Index i) const {
    constexpr std::uint64_t kEvenFields = 0x0000FFFF0000FFFF;
    const std::uint64_t word = bits(i);
    const std::uint64_t pairs = (word & kEvenFields) + ((word >> 16) & kEvenFields);
    const auto sum = static_cast<std::int32_t>(pairs + (pairs >> 32));
    return (sum - 2 * 0xFFFF) * (1.7320508075688772 / 0x10000);
  }

  // 0 to count - 1, shuffled.
  [[nodiscard]] std::vector<Index> permutation(Index count) const {
    std::vector<Index> order(count);
    for (Index i = 0; i < count; ++i) {
      order[i] = i;
      std::swap(order[i], order[below(i, i + 1)]);
    }
    return order;
  }

 private:
  // The constants of SplitMix64 (Steele, Lea and Flood, 2014).
  static constexpr std::uint64_t kStep = 0x9E3779B97F4A7C15;
  static constexpr std::uint64_t mix(std::uint64_t z) {
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
    return z ^ (z >> 31);
  }

  std::uint64_t key_;
};

// A generator from a function of the flat index. It outlives its maker: capture by value.
template <class ValueAt>
Generator each(ValueAt value_at) {
  return [value_at = std::move(value_at)](Index first, std::span<double> values) {
    for (Index i = 0; i < std::ssize(values); ++i) values[i] = value_at(first + i);
  };
}

inline Generator normal_values(Random random, double deviation = 1, double mean = 0) {
  return [=](Index first, std::span<double> values) {
    fill_values(first, values, [=](Index i) { return mean + deviation * random.normal(i); });
  };
}

inline Generator uniform_values(Random random, double lo, double hi) {
  return each([=](Index i) { return random.uniform(i, lo, hi); });
}

}  // namespace kassay
