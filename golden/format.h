// The fixed names of the file format. docs/files.md specifies it.
#pragma once

#include <map>
#include <string>

#include "kassay/reference/formats/tensor.h"

namespace kassay {

inline constexpr const char* kFileFormat = "kassay";
inline constexpr Index kFileVersion = 1;
inline constexpr double kDefaultMaxTensorBytes = 0x1p34;

// What the root of a file says of all its cases.
struct FileHeader {
  bool ours =
      false;  // It says format = "kassay". In any other file only op, dtype and parameters have a meaning.
  std::uint64_t seed = 0;
  Index oracle_version = 0;  // 0 in a capture
  std::string convention;    // --convention and --allow, as given when it was written
  std::vector<std::string> allow;
};

// Where a tensor lay in a device run. Both count elements; the offset is from an aligned address.
struct StoredLayout {
  Shape strides;
  Index offset = 0;
};
using StoredLayouts = std::map<std::string, StoredLayout, std::less<>>;

}  // namespace kassay
