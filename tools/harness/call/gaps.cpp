#include "kassay/harness/call/gaps.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "kassay/harness/plan/target.h"
#include "kassay/reference/support/parallel.h"

namespace kassay {
namespace {

constexpr Index kTile = 16 << 20, kGapChunk = 1 << 20;

// The descriptor of a file in memory that holds one tile of this word. It stays open.
int tile_of(std::uint32_t word) {
  static std::mutex mutex;
  static std::map<std::uint32_t, int> tiles;
  const std::scoped_lock lock(mutex);
  if (!tiles.contains(word)) {
    const std::vector<std::uint32_t> words(kTile / sizeof word, word);
    const int file = memfd_create("kassay-poison", MFD_CLOEXEC);
    if (write(file, words.data(), kTile) != kTile) {
      close(file);
      throw device::OutOfMemory("cannot make the poison for the gaps");
    }
    tiles[word] = file;
  }
  return tiles[word];
}

// Host memory is mapped pages. One tile, mapped over and over and copied on write, fills any length of them
// at no cost in memory.
void map_tiles(std::byte* memory, Index bytes, const Spans& gaps, std::uint32_t word) {
  const int tile = tile_of(word);
  Index at = 0;
  for (const Span& gap : gaps) {
    for (at = std::max(at, gap.begin / kTile * kTile); at < gap.end; at += kTile) {
      if (mmap(memory + at, std::min(kTile, bytes - at), PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, tile, 0) == MAP_FAILED) {
        throw device::OutOfMemory("cannot map the poison for the gaps");
      }
    }
  }
}

}  // namespace

void fill_gaps(device::Device& device, std::byte* memory, Index bytes, const Spans& gaps,
               std::uint32_t word) {
  if (gaps.empty()) return;
  if (!is_gpu(device.info())) return map_tiles(memory, bytes, gaps, word);
  const auto stream = device.make_stream();
  stream->fill(memory + gaps.front().begin, word, gaps.back().end - gaps.front().begin);
  stream->synchronize();
}

ChangedBytes check_gaps(device::Device& device, const std::byte* memory, const Spans& gaps,
                        std::uint32_t word) {
  if (gaps.empty()) return {};
  const Spans chunks = cut_up(gaps, kGapChunk);
  const std::vector<std::uint32_t> words(kGapChunk / sizeof word, word);
  const auto* expected = reinterpret_cast<const std::byte*>(words.data());
  const bool gpu = is_gpu(device.info());
  std::vector<std::vector<std::byte>> copies(thread_count());
  std::mutex mutex;
  ChangedBytes changed{gaps.back().end};
  parallel_while(std::ssize(chunks), [&](Index i, int thread) {
    const Index size = chunks[i].end - chunks[i].begin;
    const std::byte* found = memory + chunks[i].begin;
    if (gpu) {
      copies[thread].resize(kGapChunk);
      device.download(copies[thread].data(), found, size);
      found = copies[thread].data();
    }
    if (std::memcmp(found, expected, size) == 0) return true;
    const Index first = std::mismatch(found, found + size, expected).first - found;
    Index count = 0;
    for (Index at = first; at < size; ++at) count += Index{found[at] != expected[at]};
    const std::scoped_lock lock(mutex);
    changed = {std::min(changed.first, chunks[i].begin + first), changed.count + count};
    return true;
  });
  return changed;
}

}  // namespace kassay
