// From an array as someone saved it to the tensor that they meant.
#pragma once

#include "kassay/golden/container.h"

namespace kassay {

struct Reading {
  enum class By : std::uint8_t { Bits, ExactValue, RoundedValue };

  DType dtype;
  By by;
  bool in_pairs = false;
};

// `declaration` is null for an array that is no tensor of the op. Throws InputError, which says what to add
// where the dtype is ambiguous.
Reading choose_reading(const StoredArray& array, const Op& op, const TensorDeclaration* declaration);

// Its few elements as an attribute has them.
std::string as_text(const StoredArray& array);

// The slab in the reading's dtype. Throws InputError, naming the element, for a value that does not fit it.
std::vector<std::byte> read_as(const StoredArray& array, Reading reading, const Slabs& slabs, Index slab);

}  // namespace kassay
