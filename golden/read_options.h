// How a file of cases is read.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "kassay/golden/format.h"
#include "kassay/reference/op/op.h"

namespace kassay {

// Gives the path of a copy that the core can read: safetensors for a file of NumPy or PyTorch, and HDF5 1.10
// for a later one. Throws InputError.
using Convert = std::function<std::string(const std::string& path, double max_tensor_bytes)>;

struct ReadOptions {
  const Op* op = nullptr;  // for a file that does not name one
  Values overrides;        // parameters and dtype.NAME; they win over the file's where an op has them
  double max_tensor_bytes = kDefaultMaxTensorBytes;
  std::function<void(double bytes)> progress;  // told of each piece that is read, from any thread
  // For a file that holds nothing but outputs: the cases of the file that it goes with, and their ops.
  std::optional<std::map<std::string, const Op*>> outputs_of;
  Values names;  // What the file calls our tensors and parameters.
  // Those of ours that were found under these names, by all readers with a copy of the options.
  std::shared_ptr<std::set<std::string>> renamed = std::make_shared<std::set<std::string>>();
  Convert convert;  // Only the Python package has one.
};

}  // namespace kassay
