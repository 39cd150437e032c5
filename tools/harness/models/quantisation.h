// What a model's quantization_config does to the activations that enter its matrix products.
#pragma once

#include "kassay/harness/models/config.h"

namespace kassay {

struct Quantisation {
  enum class Scale : std::uint8_t { None, Static, EachToken };

  Scale scale = Scale::None;
  bool integers = false;           // else fp8
  std::vector<std::string> lacks;  // its steps that are no ops of ours
};

Quantisation read_quantisation(const Config& config);

}  // namespace kassay
