// The filter of h5py's compression="lzf", for reading. HDF5 comes without it.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace kassay::hdf5 {

// A byte below 32 announces that many literals and one more. Any other starts a copy of earlier output: 3
// bits of length, which 7 continues in the next byte, and 13 bits of distance. Empty if the input is damaged.
inline std::vector<std::uint8_t> inflate_lzf(std::span<const std::uint8_t> input) {
  std::vector<std::uint8_t> output;
  while (!input.empty()) {
    const std::size_t first = input[0], code = first >> 5, taken = code == 0 ? first + 2 : code == 7 ? 3 : 2;
    if (taken > input.size()) return {};
    const auto item = input.first(taken);
    input = input.subspan(taken);
    if (code == 0) {
      output.insert(output.end(), item.begin() + 1, item.end());
      continue;
    }
    const std::size_t length = code + (code == 7 ? item[1] : 0) + 2,
                      distance = (first % 32) * 256 + item.back() + 1;
    if (distance > output.size()) return {};
    for (std::size_t i = 0; i < length; ++i) output.push_back(output[output.size() - distance]);
  }
  return output;
}

// Under the Lock.
inline herr_t register_lzf() {
  const auto filter = [](unsigned flags, std::size_t, const unsigned*, std::size_t bytes, std::size_t* room,
                         void** buffer) -> std::size_t {
    if ((flags & H5Z_FLAG_REVERSE) == 0) return 0;
    const std::vector<std::uint8_t> output = inflate_lzf({static_cast<const std::uint8_t*>(*buffer), bytes});
    void* resized = output.empty() ? nullptr : H5resize_memory(*buffer, output.size());
    if (resized == nullptr) return 0;
    *buffer = std::memcpy(resized, output.data(), output.size());
    return *room = output.size();
  };
  constexpr H5Z_filter_t kLzf = 32000;
  static const H5Z_class2_t kClass{H5Z_CLASS_T_VERS, kLzf, 0, 1, "lzf", nullptr, nullptr, filter};
  return H5Zregister(&kClass);
}

}  // namespace kassay::hdf5
