// What HDF5 and safetensors files have in common: cases with attributes and arrays, before any meaning is
// given to them. Everything here throws InputError.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kassay/golden/format.h"
#include "kassay/golden/hdf5/slabs.h"
#include "kassay/reference/op/op.h"

namespace kassay {

struct StoredArray {
  enum class Kind : std::uint8_t { Signed, Unsigned, Float, Opaque };

  Kind kind = Kind::Opaque;
  int bytes = 0;              // of an element: 1, 2, 4 or 8
  DType format = DType::F32;  // of a Float
  Shape shape;
  std::string dtype;  // the attribute; empty if there is none
  std::optional<StoredLayout> layout;
  double chunk_bytes = 0;  // what reading any one element may allocate
  // Little-endian elements. Called from many threads.
  std::function<void(const Slabs&, Index slab, std::byte* elements)> read;
};

class Container {
 public:
  virtual ~Container() = default;

  [[nodiscard]] virtual FileHeader header() const = 0;
  [[nodiscard]] virtual std::vector<std::string> cases() const = 0;
  // Several elements are joined with "+".
  [[nodiscard]] virtual std::optional<std::string> attribute(const std::string& id,
                                                             const std::string& name) const = 0;
  // The names in a folder of a case, such as "inputs" or "expected/y"; none if there is no such folder.
  [[nodiscard]] virtual std::vector<std::string> list(const std::string& id, const std::string& folder,
                                                      const Op& op) const = 0;
  [[nodiscard]] virtual StoredArray open(const std::string& id, const std::string& folder,
                                         const std::string& name) const = 0;
};

std::unique_ptr<Container> open_hdf5(const std::string& path);
std::unique_ptr<Container> open_safetensors(const std::string& path);

}  // namespace kassay
