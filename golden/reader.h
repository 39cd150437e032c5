// Cases from an HDF5 or safetensors file. Tensors are read as they are used, from any thread, so any read may
// throw. Every error is an InputError that names the file, the case and the cause.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kassay/golden/format.h"
#include "kassay/reference/op/problem.h"

namespace kassay {

class Container;
class SlabCache;

struct ReadOptions {
  const Op* op = nullptr;  // for a file that does not name one
  Values overrides;        // parameters and dtype.NAME; they win over the file's where an op has them
  double max_tensor_bytes = kDefaultMaxTensorBytes;
  std::function<void(double bytes)> progress;  // told of each piece that is read, from any thread
};

struct StoredCase {
  std::string id;
  std::string place;  // for at_place()
  const Op* op = nullptr;
  Values parameters;
  TensorMap inputs, outputs;
  std::vector<std::string> tags;
  std::string convention;    // that a saved failure was held to
  std::string run_settings;  // how a device run places and calls it, as in a case id: "pad=8,inplace=1"
  StoredLayouts layouts;
};

// expected/<name>/<part>, by name and then part.
using StoredExpectations = std::map<std::string, TensorMap, std::less<>>;

class CaseReader {
 public:
  explicit CaseReader(const std::string& path, ReadOptions options = {});

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const FileHeader& header() const { return header_; }
  // Sorted. Throws if there are none.
  [[nodiscard]] std::vector<std::string> ids() const;
  [[nodiscard]] const Op& op_of(const std::string& id) const;
  [[nodiscard]] StoredCase read(const std::string& id) const;
  // For a file that holds nothing but outputs; empty if it has none under this id.
  [[nodiscard]] TensorMap read_outputs(const std::string& id, const Op& op) const;
  [[nodiscard]] StoredExpectations read_expectations(const std::string& id) const;
  // Throws InputError, without the place, if that is too much for one tensor.
  void require_within_limit(const std::string& what, double bytes) const;

 private:
  TensorMap read_folder(const std::string& id, const std::string& folder, const Op& op,
                        const std::vector<TensorDeclaration>& declarations, StoredLayouts& layouts) const;

  std::string path_;
  ReadOptions options_;
  std::shared_ptr<const Container> container_;
  std::shared_ptr<SlabCache> cache_;
  FileHeader header_;
};

// The types of the `value` datasets.
TensorTypeMap expected_types(const StoredExpectations& expected);

}  // namespace kassay
