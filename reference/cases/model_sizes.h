// Sizes that language models have, for the families that share them.
#pragma once

#include "kassay/reference/cases/axes.h"

namespace kassay {

// Hidden sizes as n, which tensor parallelism leaves whole. 512 and 1536 are also DeepSeek's latent widths.
inline Axis hidden_sizes() {
  return {Axis::Role::Model,
          {levels("n", {512, 768, 896, 1024, 1536}), levels("n", {2048, 2560, 2880, 3072, 3584, 4096}),
           levels("n", {5120, 6144, 7168, 8192, 16384})},
          levels("n", {576, 960, 1152, 1280, 2304, 3840, 4608, 5376, 6656, 12288, 18432})};
}

}  // namespace kassay
