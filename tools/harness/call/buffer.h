// One tensor's memory on one device, with guard zones on both sides and poison in every unused byte.
#pragma once

#include <optional>
#include <vector>

#include "kassay/compare/judge/verdict.h"
#include "kassay/device/backend.h"
#include "kassay/harness/call/placement.h"

namespace kassay {

// A kernel runs once with each: what it writes must be the same, and what it leaves alone shows.
enum class Poison : std::uint8_t { NaN, Finite };
// The four bytes repeated over an input's or an output's unused memory.
std::uint32_t poison_word(Poison poison, DType dtype, bool output);

struct BufferRole {
  std::string name;
  DType dtype = DType::F32;
  Layout layout;
  Index first_given = 0, first_owned = 0;  // the flat index of this rank's slice in the input and the output
  Spans given;                             // the elements that hold an input
  Spans owned;                             // the elements that the kernel writes
  bool output = false;
};

class Buffer {
 public:
  Buffer(device::Device& device, BufferRole role);

  [[nodiscard]] void* data() const { return memory_.get() + data_offset_; }

  // `input` is dense, and null for a plain output.
  void load(const std::byte* input, Poison poison);
  // Copies the owned elements to the dense `output`, and checks every other byte against what load() put
  // there. With no `output`, nothing is owned.
  [[nodiscard]] std::optional<Finding> unload(const std::byte* input, Poison poison, std::byte* output) const;

  // The rest of this class leaves out the far gaps of a huge, sparse tensor. Filling them undoes load().
  [[nodiscard]] bool has_far_gaps() const { return !far_gaps_.empty(); }
  void fill_far_gaps(Poison poison);
  [[nodiscard]] std::optional<Finding> check_far_gaps(Poison poison) const;

  // Between buffers of the same role.
  void enqueue_copy_from(device::Stream& stream, const Buffer& other);
  void enqueue_poison(device::Stream& stream);

 private:
  // Bytes that are contiguous both here and in the dense tensor.
  struct Run {
    Index begin, end, dense;
  };

  [[nodiscard]] std::vector<Run> runs_of(const Spans& elements, Index first) const;
  [[nodiscard]] Spans choose_windows() const;
  [[nodiscard]] std::vector<std::byte> image(Span chunk, const std::byte* input, Poison poison) const;
  [[nodiscard]] Finding describe_stray_write(Index byte, Index count) const;

  device::Device* device_;
  BufferRole role_;
  Index data_offset_, bytes_;
  device::Memory memory_;
  std::vector<Run> given_, owned_;
  Spans windows_;   // the bytes near the tensor's rows: all, unless it is huge and sparse
  Spans chunks_;    // the windows, in pieces for one transfer each
  Spans far_gaps_;  // between the windows
};

// Device memory that a buffer takes.
Index buffer_bytes(const Layout& layout, DType dtype);

}  // namespace kassay
