// What a model's quantization_config does to the operands of its matrix products.
#pragma once

#include "kassay/harness/models/config.h"

namespace kassay {

struct Quantisation {
  enum class Scale : std::uint8_t { None, Static, EachToken, EachGroup };

  Scale scale = Scale::None;
  std::vector<DType> codes;  // gfx942 has its own flavour of fp8, so there may be two.
  // By groups: the columns, and the rows of the weights, that share a scale. NVFP4 has e4m3fn scales.
  Index group = 0, weight_rows = 1;
  DType scales = DType::F32;
  std::string lacks;  // if it is none that our ops have
  bool rounds_scales_up = false, fp8_cache = false;
};

Quantisation read_quantisation(const Config& config);

}  // namespace kassay
