#include "kassay/harness/call/buffer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "kassay/harness/call/gaps.h"
#include "kassay/reference/formats/pairs.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/parallel.h"

namespace kassay {
namespace {

constexpr Index kGuard = 16 << 10;
constexpr Index kChunk = 1 << 20;
// In a sparse tensor, memory further than this from every run is a far gap.
constexpr Index kSparseMargin = 128 << 10;
constexpr Index kSparseFrom = 64 << 20;

Index with_guards(Index bytes) { return ceil_div(bytes, 256) * 256 + 2 * kGuard; }

// Calls copy(offset in the chunk, offset in the dense tensor, bytes) for each part of a run in the chunk.
template <class Runs, class Copy>
void for_each_overlap(const Runs& runs, Span chunk, Copy copy) {
  for (auto run = std::ranges::upper_bound(runs, chunk.begin, {}, [](const auto& r) { return r.end; });
       run != runs.end() && run->begin < chunk.end; ++run) {
    const Index begin = std::max(run->begin, chunk.begin);
    copy(begin - chunk.begin, run->dense + begin - run->begin, std::min(run->end, chunk.end) - begin);
  }
}

// From here on, an element of a paired dtype is a pair.
BufferRole in_stored_elements(BufferRole role) {
  if (!is_paired(role.dtype)) return role;
  Layout& layout = role.layout;
  const auto halve = [&](Index& count) {
    if (count % 2 != 0)
      throw InputError(role.name + " is e2m1, so its offset and the strides of its rows must be even");
    count /= 2;
  };
  for (Index* count : {&layout.shape.back(), &layout.offset, &role.first_given, &role.first_owned})
    halve(*count);
  std::for_each(layout.strides.begin(), layout.strides.end() - 1, halve);
  for (Spans* spans : {&role.given, &role.owned}) {
    for (Span& span : *spans) span = {span.begin / 2, ceil_div(span.end, 2)};
    *spans = normalised(*spans);
  }
  return role;
}

}  // namespace

std::uint32_t poison_word(Poison poison, DType dtype, bool output) {
  // Inputs and outputs differ, so that copying a gap to a gap shows.
  if (poison == Poison::Finite) return !output ? 0 : is_paired(dtype) ? 0x55555555 : 0x5A5A5A5A;
  if (bytes_of(dtype) == 1)
    return format_of(dtype).has_negative_zero || dtype == DType::E8M0 ? 0xFFFFFFFF : 0x80808080;
  return output ? 0xFFD5FFD5 : 0xFFFFFFFF;  // NaN as f32, f16 and bf16 alike
}

Index buffer_bytes(const Layout& layout, DType dtype) {
  return with_guards(stored_bytes(dtype, layout.offset + layout.extent()));
}

Buffer::Buffer(device::Device& device, BufferRole role)
    : device_(&device),
      role_(in_stored_elements(std::move(role))),
      data_offset_(kGuard + role_.layout.offset * bytes_of(role_.dtype)),
      bytes_(with_guards((role_.layout.offset + role_.layout.extent()) * bytes_of(role_.dtype))),
      memory_(device.allocate(bytes_)),
      given_(runs_of(role_.given, role_.first_given)),
      owned_(runs_of(role_.owned, role_.first_owned)),
      windows_(choose_windows()),
      chunks_(cut_up(windows_, kChunk)) {
  for (std::size_t i = 1; i < windows_.size(); ++i)
    far_gaps_.push_back({windows_[i - 1].end, windows_[i].begin});
}

std::vector<Buffer::Run> Buffer::runs_of(const Spans& elements, Index first) const {
  const Layout& layout = role_.layout;
  Index contiguous = 1;
  for (std::size_t axis = layout.shape.size(); axis > 0 && layout.strides[axis - 1] == contiguous; --axis) {
    contiguous *= layout.shape[axis - 1];
  }
  const Index width = bytes_of(role_.dtype);
  std::vector<Run> runs;
  for (const Span& span : clipped(elements, {first, first + element_count(layout.shape)})) {
    for (Index at = span.begin; at < span.end;) {
      Index rest = at - first;
      const Index count = std::min(span.end - at, contiguous - rest % contiguous);
      Index byte = data_offset_;
      for (std::size_t axis = layout.shape.size(); axis-- > 0; rest /= layout.shape[axis]) {
        byte += rest % layout.shape[axis] * layout.strides[axis] * width;
      }
      runs.push_back({byte, byte + count * width, at * width});
      at += count;
    }
  }
  return runs;
}

Spans Buffer::choose_windows() const {
  if (bytes_ <= kSparseFrom) return {{0, bytes_}};
  Spans windows{{0, kSparseMargin}, {bytes_ - kSparseMargin, bytes_}};
  for (const auto* runs : {&given_, &owned_}) {
    for (const Run& run : *runs) {
      windows.push_back({std::max<Index>(run.begin - kSparseMargin, 0) / 4 * 4,
                         std::min(run.end + kSparseMargin, bytes_) / 4 * 4});
    }
  }
  return normalised(std::move(windows));
}

std::vector<std::byte> Buffer::image(Span chunk, const std::byte* input, Poison poison) const {
  std::vector<std::byte> bytes(chunk.end - chunk.begin);
  const std::uint32_t word = poison_word(poison, role_.dtype, role_.output);
  std::memcpy(bytes.data(), &word, sizeof word);
  for (std::size_t filled = sizeof word; filled < bytes.size(); filled *= 2) {
    std::memcpy(&bytes[filled], bytes.data(), std::min(filled, bytes.size() - filled));
  }
  for_each_overlap(given_, chunk, [&](Index at, Index dense, Index count) {
    if (is_paired(role_.dtype)) return pack(input + 2 * dense, count, &bytes[at]);
    std::memcpy(&bytes[at], input + dense, count);
  });
  return bytes;
}

void Buffer::load(const std::byte* input, Poison poison) {
  parallel_for(std::ssize(chunks_), [&](Index i) {
    const std::vector<std::byte> bytes = image(chunks_[i], input, poison);
    device_->upload(memory_.get() + chunks_[i].begin, bytes.data(), bytes.size());
  });
}

std::optional<Finding> Buffer::unload(const std::byte* input, Poison poison, std::byte* output) const {
  std::mutex mutex;
  Index first_changed = bytes_, changed = 0;
  parallel_for(std::ssize(chunks_), [&](Index i) {
    const Span chunk = chunks_[i];
    std::vector<std::byte> expected = image(chunk, input, poison), found(expected.size());
    device_->download(found.data(), memory_.get() + chunk.begin, found.size());
    for_each_overlap(owned_, chunk, [&](Index at, Index dense, Index count) {
      if (output == nullptr) return;
      std::memcpy(&expected[at], &found[at], count);
      if (is_paired(role_.dtype)) return unpack(&found[at], count, output + 2 * dense);
      std::memcpy(output + dense, &found[at], count);
    });
    if (std::memcmp(found.data(), expected.data(), found.size()) == 0) return;
    const std::scoped_lock lock(mutex);
    for (Index at = 0; at < std::ssize(found); ++at) {
      if (found[at] == expected[at]) continue;
      first_changed = std::min(first_changed, chunk.begin + at);
      ++changed;
    }
  });
  return changed == 0 ? std::nullopt : std::optional(describe_stray_write(first_changed, changed));
}

void Buffer::fill_far_gaps(Poison poison) {
  fill_gaps(*device_, memory_.get(), bytes_, far_gaps_, poison_word(poison, role_.dtype, role_.output));
}

std::optional<Finding> Buffer::check_far_gaps(Poison poison) const {
  const auto [first, count] =
      check_gaps(*device_, memory_.get(), far_gaps_, poison_word(poison, role_.dtype, role_.output));
  return count == 0 ? std::nullopt : std::optional(describe_stray_write(first, count));
}

Finding Buffer::describe_stray_write(Index byte, Index count) const {
  const Layout& layout = role_.layout;
  const std::string& name = role_.name;
  const Index width = bytes_of(role_.dtype);
  const Index end = data_offset_ + layout.extent() * width;
  const std::string total = fmt::format("{} byte{} changed", count, count == 1 ? "" : "s");
  if (byte < data_offset_) {
    return {"guard", name,
            fmt::format("the kernel wrote {} bytes before the start of {}; {}", data_offset_ - byte, name,
                        total)};
  }
  if (byte >= end) {
    return {"guard", name,
            fmt::format("the kernel wrote {} the end of {}; {}",
                        byte == end ? "just past" : fmt::format("{} bytes past", byte - end), name, total)};
  }
  // The element at this byte, or else the last one before it.
  Index rest = (byte - data_offset_) / width;
  Shape index;
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    index.push_back(std::min(rest / layout.strides[axis], layout.shape[axis] - 1));
    rest -= index.back() * layout.strides[axis];
  }
  if (is_paired(role_.dtype)) index.back() *= 2;
  const std::string element = name + format_shape(index);
  if (rest > 0)
    return {"guard", name, fmt::format("the kernel wrote into the gap after {}; {}", element, total)};
  if (role_.output)
    return {"guard", name,
            fmt::format("the kernel wrote {}, which it must leave untouched; {}", element, total)};
  return {
      "input", name,
      fmt::format("the kernel overwrote its input {} without being declared in place; {}", element, total)};
}

void Buffer::enqueue_copy_from(device::Stream& stream, const Buffer& other) {
  for (const Span& window : windows_) {
    stream.copy(memory_.get() + window.begin, other.memory_.get() + window.begin, window.end - window.begin);
  }
}

void Buffer::enqueue_poison(device::Stream& stream) {
  for (const Span& window : windows_) {
    stream.fill(memory_.get() + window.begin, poison_word(Poison::NaN, role_.dtype, false),
                window.end - window.begin);
  }
}

}  // namespace kassay
