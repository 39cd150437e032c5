// Preloaded, it gives the emulator gfx90a's matrix unit for f16: subnormal operands are zero, and a step adds
// four products pairwise in fp32 (MMA-Sim, arXiv 2511.10909).
#include <cmath>

#include "kassay/device/emulator/runtime.h"

void kassay::emu::multiply_add(const Tile& a, const Tile& b, Tile& c) {
  Tile left, right;
  for (int i = 0; i < 16; ++i) {
    for (int j = 0; j < 16; ++j) {
      left[i][j] = std::fabs(a[i][j]) < 0x1p-14F ? 0 : a[i][j];
      right[i][j] = std::fabs(b[i][j]) < 0x1p-14F ? 0 : b[i][j];
    }
  }
  for (int m = 0; m < 16; ++m) {
    for (int k = 0; k < 16; k += 4) {
      for (int n = 0; n < 16; ++n) {
        const auto term = [&](int i) { return left[m][k + i] * right[k + i][n]; };
        c[m][n] += (term(0) + term(1)) + (term(2) + term(3));
      }
    }
  }
}
