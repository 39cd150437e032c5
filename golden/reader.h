// Cases from a file. Tensors are read as they are used, from any thread, so any read may
// throw. Every error is an InputError that names the file, the case and the cause.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kassay/golden/source.h"
#include "kassay/reference/op/problem.h"

namespace kassay {

class Container;
class Outline;
class SlabCache;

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
  explicit CaseReader(const Source& source, ReadOptions options = {});

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const FileHeader& header() const { return header_; }
  // Sorted. Throws if there are none.
  [[nodiscard]] std::vector<std::string> ids() const;
  // Throws if something in the file looks like a case, and is not among ids().
  void require_no_lost_case() const;
  // Whether any case has "inputs" or "outputs". `op` says which is which in a file that does not name its
  // own.
  [[nodiscard]] bool holds(const std::string& folder, const Op* op) const;
  [[nodiscard]] const Op& op_of(const std::string& id) const;
  // Parameters may also stand on the groups above the case; the nearest wins.
  [[nodiscard]] StoredCase read(const std::string& id) const;
  // For a file that holds nothing but outputs; empty if it has none for this case.
  [[nodiscard]] TensorMap read_outputs(const StoredCase& stored) const;
  [[nodiscard]] StoredExpectations read_expectations(const std::string& id) const;
  // "; it has a, b and c", for the message on a tensor that is missing.
  [[nodiscard]] std::string list_tensors(const std::string& id) const;
  // Throws InputError, without the place, if that is too much for one tensor.
  void require_within_limit(const std::string& what, double bytes) const;

 private:
  [[nodiscard]] std::optional<std::string> parameter(const std::string& id, const std::string& name) const;
  [[nodiscard]] std::string stated_dtype(const std::string& id, const std::string& folder,
                                         const std::string& name, const std::string& own) const;
  void require_inputs(const StoredCase& stored) const;
  [[nodiscard]] std::map<std::string, std::string> names_in(
      const std::string& id, const std::string& folder, const Op& op,
      const std::vector<TensorDeclaration>& declarations) const;
  void require_all_read(const StoredCase& stored, const TensorMap& outputs) const;
  TensorMap read_folder(const std::string& id, const std::string& folder, const Op& op,
                        const std::vector<TensorDeclaration>& declarations, StoredLayouts& layouts) const;

  std::string path_;
  ReadOptions options_;
  std::shared_ptr<const Container> container_;
  std::shared_ptr<const Outline> outline_;
  std::shared_ptr<SlabCache> cache_;
  FileHeader header_;
};

// The types of the `value` datasets.
TensorTypeMap expected_types(const StoredExpectations& expected);

}  // namespace kassay
