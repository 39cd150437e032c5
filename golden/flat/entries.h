// A file as arrays and texts by name, as safetensors, NumPy and PyTorch have them. Errors are InputErrors.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "kassay/golden/container.h"
#include "kassay/golden/read_options.h"

namespace kassay {

inline constexpr std::uint64_t kLargestHeader = std::uint64_t{64} << 20;  // of a safetensors file

struct FlatEntries {
  struct Array {
    Index elements = -1;  // if it cannot be opened
    std::function<StoredArray()> open;
  };

  std::map<std::string, Array> arrays;
  std::map<std::string, std::string> texts;
};

FlatEntries read_safetensors(const std::string& path);
// Datasets and attributes go by their paths.
FlatEntries entries_of(const OpenSource& hdf5);
// The arrays that share a prefix are one case. Those with none are the case `root_id`.
std::unique_ptr<Container> open_flat(FlatEntries entries, const std::string& root_id,
                                     const ReadOptions& options);

// `tick` is called between pieces.
void write_safetensors(const FlatEntries& entries, const std::string& path,
                       const std::function<void()>& tick);
void write_npz(const FlatEntries& entries, const std::string& path, const std::function<void()>& tick);

}  // namespace kassay
