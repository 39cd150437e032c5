// e2m1 is stored two to a byte, the even element low. A Tensor has one in each byte, so it is packed on the
// way to a kernel, a file or Python, and unpacked on the way back.
#pragma once

#include "kassay/reference/formats/tensor.h"

namespace kassay {

constexpr bool is_paired(DType dtype) { return dtype == DType::E2M1; }
constexpr Index stored_bytes(DType dtype, Index elements) {
  return is_paired(dtype) ? ceil_div(elements, 2) : elements * bytes_of(dtype);
}

void pack(const std::byte* codes, Index pairs, std::byte* bytes);
void unpack(const std::byte* bytes, Index pairs, std::byte* codes);

// Throws InputError, naming `what`, if it is paired and its last extent is odd.
void require_whole_pairs(const std::string& what, const TensorType& type);

// Both leave other dtypes as they are. A packed tensor has half the last extent, and only its bits mean
// anything.
Tensor packed(const Tensor& tensor);
Tensor unpacked(const Tensor& tensor);

}  // namespace kassay
