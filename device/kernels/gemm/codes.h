// Fragments of 16 bits from codes of 8 or 4. Codes stay narrow in shared memory, whose bandwidth is the
// limit.
#pragma once

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels::gemm {

// Every code is exact in bf16. CUDA has short ways from the commonest to f16, where they are normal numbers.
template <class Code>
inline constexpr bool kWidensToF16 =
#if defined(__CUDA_ARCH__)
    std::is_same_v<Code, std::int8_t> || std::is_same_v<Code, E2m1Pair> ||
    (std::is_same_v<Code, E4m3fn> && __CUDA_ARCH__ >= 890);
#else
    false;
#endif

template <class Code>
using Wide = std::conditional_t<kWidensToF16<Code>, F16, Bf16>;

using FourValues = Pack<std::uint32_t, 2>;

// The first four codes in `bits`.
template <class Code>
__device__ __forceinline__ FourValues widen_to_bf16(std::uint32_t bits) {
  const auto code = [bits](int i) { return bit_cast<Code>(static_cast<std::uint8_t>(bits >> 8 * i)); };
  FourValues words;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    Pair<float> two;
    if constexpr (std::is_same_v<Code, E2m1Pair>) {
      two = to_floats(code(i));
    } else {
      two = {to_float(code(2 * i)), to_float(code(2 * i + 1))};
    }
    words.x[i] =
        bit_cast<std::uint32_t>(two.first) >> 16 | (bit_cast<std::uint32_t>(two.second) & 0xFFFF0000);
  }
  return words;
}

template <class Code>
__device__ __forceinline__ FourValues widen(std::uint32_t bits) {
#ifdef KASSAY_TARGET_CUDA
  if constexpr (kWidensToF16<Code>) {
    FourValues words;
    if constexpr (std::is_same_v<Code, E4m3fn>) {
      asm("{.reg .b16 low, high; mov.b32 {low, high}, %2;"
          " cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high;}"
          : "=r"(words.x[0]), "=r"(words.x[1])
          : "r"(bits));
    } else if constexpr (std::is_same_v<Code, E2m1Pair>) {
      // Each value's low byte is 0, and the high bytes come from two tables.
      const std::uint32_t high =
          __byte_perm(0x3E3C3800, 0x46444240, bits & 0x7777) | __byte_perm(0x8000, 0, bits >> 3 & 0x1111);
      words = {{__byte_perm(high, 0, 0x1404), __byte_perm(high, 0, 0x3424)}};
    } else {
      // Below the byte 0x64, code + 128 is the number 1152 + code.
      const std::uint32_t raised = bits ^ 0x80808080;
      words = {{__byte_perm(raised, 0x64, 0x4140), __byte_perm(raised, 0x64, 0x4342)}};
#pragma unroll
      for (std::uint32_t& two : words.x) asm("sub.f16x2 %0, %0, %1;" : "+r"(two) : "r"(0x64806480U));
    }
    return words;
  } else
#endif
  {
    return widen_to_bf16<Code>(bits);
  }
}

// Of 16 lines, the 16 codes from column kTile · part on. A lane takes four neighbours. On CUDA that is not
// their order along k, which does not matter since a and b agree.
template <Operand kOperand, class Code>
__device__ __forceinline__ Fragment<Wide<Code>, kOperand> load_codes(const std::uint8_t* lines, int pitch,
                                                                     int part) {
  using Four = std::conditional_t<std::is_same_v<Code, E2m1Pair>, std::uint16_t, std::uint32_t>;
  constexpr int kLines = kFragmentSize / 4;
  const auto lane = static_cast<int>(threadIdx.x % kWaveSize);
  const int line = kAmd ? lane % 16 : lane / 4, quarter = kAmd ? lane / 16 : lane % 4;
  Pack<std::uint32_t, 2 * kLines> words;
#pragma unroll
  for (int i = 0; i < kLines; ++i) {
    const FourValues four =
        widen<Code>(reinterpret_cast<const Four*>(lines + (line + 8 * i) * pitch)[4 * part + quarter]);
    words.x[kOperand == Operand::kA ? i : 2 * i] = four.x[0];
    words.x[kOperand == Operand::kA ? i + kLines : 2 * i + 1] = four.x[1];
  }
  return bit_cast<Fragment<Wide<Code>, kOperand>>(words);
}

}  // namespace kassay::kernels::gemm
