// The cases of one model, from its config.json.
#pragma once

#include <string>
#include <vector>

#include "kassay/reference/cases/case.h"

namespace kassay {

struct Model {
  std::string title;               // as "llama in bf16, tensor parallelism 8"
  std::vector<Case> cases;         // of all suites
  std::vector<std::string> lacks;  // what the model computes, and kassay has no op for
};

// `path` is the file or its folder. With no `types`, the model runs in the dtype that the file gives. Throws
// InputError.
Model read_model(const std::string& path, Index tensor_parallelism, std::vector<DType> types);
std::string config_file_of(const std::string& path);

}  // namespace kassay
