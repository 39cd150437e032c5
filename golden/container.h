// What all formats have in common: cases with attributes and arrays, before any meaning is
// given to them. Everything here throws InputError.
#pragma once

#include <fmt/core.h>

#include <charconv>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kassay/golden/format.h"
#include "kassay/golden/hdf5/slabs.h"
#include "kassay/golden/outline.h"
#include "kassay/golden/source.h"
#include "kassay/reference/op/op.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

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
  // The share of it that nobody wrote, and that would read as a fill value. Not set if there can be none.
  std::function<double()> unwritten_share;
  // Little-endian elements. Called from many threads.
  std::function<void(const Slabs&, Index slab, std::byte* elements)> read;
};

class Container {
 public:
  virtual ~Container() = default;

  [[nodiscard]] virtual Node outline() const = 0;
  // Of the node at `path`. Several elements are joined with "+".
  [[nodiscard]] virtual std::optional<std::string> attribute(const std::string& path,
                                                             const std::string& name) const = 0;
  // The names in a folder of a case, such as "inputs" or "expected/y"; none if there is no such folder.
  [[nodiscard]] virtual std::vector<std::string> list(const std::string& id, const std::string& folder,
                                                      const Op& op) const = 0;
  [[nodiscard]] virtual StoredArray open(const std::string& id, const std::string& folder,
                                         const std::string& name) const = 0;
};

struct OpenSource {
  std::shared_ptr<const Container> container;
  Node root;
};
OpenSource open_source(const Source& source, const ReadOptions& options);
FileHeader header_of(const Container& container);

// The linked HDF5 does not know the version of something in the file.
struct NewerHdf5 : InputError {
  using InputError::InputError;
};
// The outline of a golden file leaves out the groups named expected, unless they are asked for.
std::unique_ptr<Container> open_hdf5(const std::string& path, bool with_expected = false);

template <class Integer>
Integer parse_integer(const std::string& name, std::string_view text) {
  if (text.ends_with(".0")) text.remove_suffix(2);
  Integer number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    throw InputError(fmt::format("the attribute {} must be an integer, not '{:.80}'", name, text));
  return number;
}

inline StoredLayout parse_layout(const std::string& strides, const std::string& offset) {
  StoredLayout layout{.offset = parse_integer<Index>("offset", offset)};
  for (const std::string& stride : split(strides, '+'))
    layout.strides.push_back(parse_integer<Index>("strides", stride));
  return layout;
}

}  // namespace kassay
