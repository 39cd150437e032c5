// The parts of a kernel's runtime that need no scheduler.
#include <array>
#include <chrono>
#include <cstdio>

#include "kassay/device/emulator/runtime.h"

namespace kassay::emu {

void fault_misaligned(const void* address, std::size_t bytes) {
  std::array<char, 96> text{};
  std::snprintf(text.data(), text.size(), "misaligned address: a %zu-byte access is %zu bytes off", bytes,
                static_cast<std::size_t>(reinterpret_cast<std::uintptr_t>(address) % bytes));
  fault(text.data());
}

std::uint64_t nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void multiply_add(const Tile& a, const Tile& b, Tile& c) {
  constexpr int kSize = 16;
  std::array<std::array<double, kSize>, kSize> wide_b;
  for (int k = 0; k < kSize; ++k) {
    for (int n = 0; n < kSize; ++n) wide_b[k][n] = b[k][n];
  }
  for (int m = 0; m < kSize; ++m) {
    // With k unrolled, the compiler vectorises over n.
    for (int n = 0; n < kSize; ++n) {
      double sum = c[m][n];
#pragma GCC unroll 16
      for (int k = 0; k < kSize; ++k) sum += a[m][k] * wide_b[k][n];
      c[m][n] = static_cast<float>(sum);
    }
  }
}

}  // namespace kassay::emu
