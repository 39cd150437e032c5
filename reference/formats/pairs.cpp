#include "kassay/reference/formats/pairs.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/reference/support/input_error.h"

namespace kassay {

void pack(const std::byte* codes, Index pairs, std::byte* bytes) {
  for (Index i = 0; i < pairs; ++i) bytes[i] = (codes[2 * i] & std::byte{0x0F}) | codes[2 * i + 1] << 4;
}

void unpack(const std::byte* bytes, Index pairs, std::byte* codes) {
  for (Index i = 0; i < pairs; ++i) {
    codes[2 * i] = bytes[i] & std::byte{0x0F};
    codes[2 * i + 1] = bytes[i] >> 4;
  }
}

void require_whole_pairs(const std::string& what, const TensorType& type) {
  if (!is_paired(type.dtype) || (!type.shape.empty() && type.shape.back() % 2 == 0)) return;
  throw InputError(
      fmt::format("{} {} is e2m1, which is stored two to a byte, so its last extent must be even", what,
                  format_shape(type.shape)));
}

Tensor packed(const Tensor& tensor) {
  if (!is_paired(tensor.dtype())) return tensor;
  TensorType type = tensor.type();
  require_whole_pairs("a tensor", type);
  type.shape.back() /= 2;
  return {std::move(type), [tensor](Index first, Index count, std::byte* bits) {
            std::vector<std::byte> codes(2 * count);
            tensor.read_bits(2 * first, 2 * count, codes.data());
            pack(codes.data(), count, bits);
          }};
}

Tensor unpacked(const Tensor& tensor) {
  if (!is_paired(tensor.dtype())) return tensor;
  TensorType type = tensor.type();
  if (type.shape.empty()) type.shape = {1};
  type.shape.back() *= 2;
  return {std::move(type), [tensor](Index first, Index count, std::byte* bits) {
            const Index pairs = ceil_div(first + count, 2) - first / 2;
            std::vector<std::byte> bytes(pairs), codes(2 * pairs);
            tensor.read_bits(first / 2, pairs, bytes.data());
            unpack(bytes.data(), pairs, codes.data());
            std::copy_n(codes.begin() + first % 2, count, bits);
          }};
}

}  // namespace kassay
