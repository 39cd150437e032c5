// The memory of a huge, sparse tensor that lies far from its rows: gigabytes that hold nothing but poison.
#pragma once

#include <cstdint>

#include "kassay/device/backend.h"
#include "kassay/reference/formats/tensor.h"

namespace kassay {

// Of one case. On the host they take a mapping for each 16 MiB, and a process may have 65,530.
inline constexpr double kMostGapBytes = 0x1p38;

struct ChangedBytes {
  Index first = 0, count = 0;
};

// `memory` is the start of an allocation, and `gaps` are in bytes, in order and in whole words.
// Repeats `word` over the gaps, and may do so over the rest of the allocation's `bytes` too.
void fill_gaps(device::Device& device, std::byte* memory, Index bytes, const Spans& gaps, std::uint32_t word);
ChangedBytes check_gaps(device::Device& device, const std::byte* memory, const Spans& gaps,
                        std::uint32_t word);

}  // namespace kassay
