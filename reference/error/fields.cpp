#include "kassay/reference/error/fields.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kassay/reference/support/scratch.h"

namespace kassay {
namespace {

// Faults on small pages would take as long as the rule that fills them.
double* in_huge_pages(Index size) {
  constexpr std::uintptr_t kHugePage = 1 << 21;
  double* data = ScratchAllocator<double>().allocate(size);
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(data) % kHugePage;
  madvise(reinterpret_cast<char*>(data) + skipped, (size * sizeof(double) - skipped) / kHugePage * kHugePage,
          MADV_HUGEPAGE);
  return data;
}

// A formula frees and takes the same few sizes for every row. malloc would hand their pages back in between.
class FreedBlocks {
 public:
  FreedBlocks() { blocks_.reserve(kMostBlocks + 1); }
  FreedBlocks(const FreedBlocks&) = delete;
  FreedBlocks& operator=(const FreedBlocks&) = delete;
  ~FreedBlocks() {
    for (const Block& block : blocks_) release(block);
  }

  double* take(Index size) {
    if (size > kLargestBlock) return in_huge_pages(size);
    const auto fits = std::find_if(blocks_.rbegin(), blocks_.rend(), [=](Block b) { return b.size == size; });
    if (fits == blocks_.rend()) return ScratchAllocator<double>().allocate(size);
    double* data = fits->data;
    blocks_.erase(std::next(fits).base());
    return data;
  }

  void give(double* data, Index size) {
    if (size > kLargestBlock) return release({data, size});
    blocks_.push_back({data, size});
    if (blocks_.size() <= kMostBlocks) return;
    release(blocks_.front());
    blocks_.erase(blocks_.begin());
  }

 private:
  struct Block {
    double* data;
    Index size;
  };
  static constexpr std::size_t kMostBlocks = 24;
  static constexpr Index kLargestBlock = Index{1} << 18;

  static void release(Block block) { ScratchAllocator<double>().deallocate(block.data, block.size); }

  std::vector<Block> blocks_;
};

FreedBlocks& freed_blocks() {
  thread_local FreedBlocks blocks;
  return blocks;
}

}  // namespace

// Whole cache lines, and three more to keep the arrays of a power-of-two row out of one cache set.
Fields::Fields(int count, Index size)
    : count_(count),
      pitch_((ceil_div(size, 8) + 3) * 8),
      block_(freed_blocks().take(count * pitch_),
             [doubles = count * pitch_](double* data) { freed_blocks().give(data, doubles); }) {}

}  // namespace kassay
