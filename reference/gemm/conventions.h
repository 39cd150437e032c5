// How a GEMM kernel may add, and the short cuts that it may be allowed.
#pragma once

#include "kassay/reference/op/behaviour.h"

namespace kassay::gemm {

inline const Behaviour kRoundOnce{"round-once",
                                  "Sums in fp32 or int32, split in any way, and one rounding at the store."};
inline const Behaviour kPromoted{
    .name = "promoted",
    .doc = "e4m3fn and e5m2 products are added in Hopper's 13 bits, and moved to fp32 every 128.",
    .widens_earlier = true,
    .cost = "adds 128 products at a time in 13 bits: an error of about 1e-4, or 5e-4 if they have one sign"};
inline const Behaviour kFastAccumulation{
    .name = "fast-accumulation",
    .doc =
        "e4m3fn and e5m2 products are added in Hopper's 13 bits throughout, unless a scale changes along k.",
    .widens_earlier = true,
    .cost = "adds all products in 13 bits: at k = 4096 an error of about 1e-3, or 7% if they have one sign"};

inline const Behaviour kRoundThenBias{
    .name = "round-then-bias",
    .doc = "The product is rounded to y's type before the bias is added, as in eager code.",
    .allowed_by_default = true,
    .cost = "rounds to 16 bits once before the store: about 1.4 times the error of one rounding"};
inline const Behaviour kRoundedPartials{
    "rounded-partials",
    "The sums of up to 16 parts of k are rounded to y's type, and may be added in it, as PyTorch permits "
    "until torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction, or fp16's, is set to False."};
inline const Behaviour kTf32{"tf32", "The f32 factors are cut or rounded to tf32's 10 fraction bits."};
inline const Behaviour kDequantise{"dequantise",
                                   "Each code times its scale is rounded to 16 bits before the product."};

}  // namespace kassay::gemm
