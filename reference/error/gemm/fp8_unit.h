// Hopper's fp8 matrix unit cuts each of 32 products, and their sum, to 13 bits below the largest exponent
// (MMA-Sim, arXiv 2511.10909). Kernels move the sum to fp32 after a run of four such steps.
#pragma once

namespace kassay {

inline constexpr double kFp8Step = 0x1p-13, kFp8Products = 32, kFp8Run = 4 * kFp8Products;

}  // namespace kassay
