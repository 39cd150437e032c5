// Cases to a file, a slab at a time. Errors are InputErrors that name the file.
#pragma once

#include <memory>
#include <string>

#include "kassay/golden/expectation.h"
#include "kassay/golden/format.h"
#include "kassay/golden/pending_file.h"

namespace kassay {

namespace hdf5 {
class Handle;
}

enum class FileFormat : std::uint8_t { Hdf5, Safetensors, Npz };
// By the extension. Throws InputError for an unknown one.
FileFormat format_to_write(const std::string& path);

// A flat file is written as HDF5 first, because an oracle's blocks come in any order.
class CaseWriter {
 public:
  // Told, from any thread, of each piece that is written: its bytes, as golden_bytes() counts them.
  using Progress = std::function<void(double bytes)>;

  // Nothing stands under `path` before commit().
  CaseWriter(const std::string& path, const FileHeader& header, Progress progress = {});
  ~CaseWriter();

  [[nodiscard]] const PendingFile& file() const { return pending_; }

  // Starts a case with its op, parameters and inputs. `notes` become text attributes.
  void add_case(const std::string& id, const Problem& problem, const Values& notes,
                const StoredLayouts& layouts = {});
  void add_expectations(const std::string& id, const Problem& problem, const Acceptance& acceptance);
  void add_outputs(const std::string& id, const TensorMap& outputs, const StoredLayouts& layouts = {});
  void commit();

 private:
  void add_tensors(const std::string& folder, const TensorMap& tensors, const StoredLayouts& layouts);

  std::string path_, place_;
  FileFormat format_;
  Progress progress_;
  PendingFile pending_;
  std::unique_ptr<hdf5::Handle> file_;
};

// The most that a golden case takes: before compression, and with σ for every output.
double golden_bytes(const Problem& problem);

}  // namespace kassay
