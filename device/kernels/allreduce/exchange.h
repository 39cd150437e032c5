// How the ranks of a collective talk. Block b of each rank works with block b of the others, in steps: it
// fills its outbox, waits until every rank has filled theirs, and reads those.
//
// Steps take two boxes in turn, so no exit barrier is needed: a block refills a box only after the next
// step's wait, which the others reach when they have finished reading it. The count of steps is kept in
// device memory, because a replayed graph has the same arguments every time.
#pragma once

#include "kassay/device/kernels/kernel.h"

namespace kassay::kernels::allreduce {

inline constexpr int kThreads = kEmulated ? 128 : 512;
inline constexpr int kMostBlocks = 64;
inline constexpr int kPackBytes = 16;
// The emulator's ranks are threads that may wait long for a core.
inline constexpr std::uint64_t kPatienceNanoseconds = (kEmulated ? 20 : 2) * 1'000'000'000ULL;

// The start of each rank's peer memory. The boxes follow.
struct Signals {
  struct alignas(128) Block {
    std::uint32_t steps_of[KASSAY_MAX_RANKS];  // Each rank writes its own, to every rank.
  };
  Block blocks[kMostBlocks];
  std::uint32_t gave_up;  // After a time-out the rank never waits again.
};

// A kernel argument.
struct Group {
  Group(const kassay_call* call, std::int64_t packs)
      : rank(call->rank), world(call->world), box_packs(packs), fault(call->fault) {
    for (int other = 0; other < world; ++other) signals[other] = static_cast<Signals*>(call->peers[other]);
  }

  int rank, world;
  std::int64_t box_packs;
  std::int32_t* fault;
  Signals* signals[KASSAY_MAX_RANKS] = {};
};

// Ranks may share a GPU, and then all their blocks must run at once.
inline int most_blocks(const kassay_call* call) {
  return lesser(greater(multiprocessor_count() / call->world, 2), kMostBlocks);
}

inline std::size_t peer_bytes(std::int64_t blocks, std::int64_t box_packs) {
  return sizeof(Signals) + blocks * 2 * box_packs * kPackBytes;
}

// Every thread of the block makes one, and takes every step.
template <class T>
class Exchange {
 public:
  __device__ __forceinline__ explicit Exchange(const Group& group)
      : rank_(group.rank), world_(group.world), box_packs_(group.box_packs), fault_(group.fault) {
    // In shared memory, where indexing by rank costs no scratch.
    __shared__ Signals* signals[KASSAY_MAX_RANKS];
    if (threadIdx.x == 0) {
#pragma unroll
      for (int other = 0; other < KASSAY_MAX_RANKS; ++other) signals[other] = group.signals[other];
    }
    __syncthreads();
    signals_ = signals;
    steps_ = signals_[rank_]->blocks[blockIdx.x].steps_of[rank_];
  }

  [[nodiscard]] __device__ int rank() const { return rank_; }
  [[nodiscard]] __device__ int world() const { return world_; }

  // Both take the index of a pack.
  __device__ void send(int i, const Pack<T>& pack) const {
    store_pack(box(rank_, steps_ + 1) + i * kSize, pack);
  }
  // What `rank` sent before the last step.
  [[nodiscard]] __device__ Pack<T> receive(int rank, int i) const {
    return load_pack<kPackSize<T>>(box(rank, steps_) + i * kSize);
  }

  __device__ __forceinline__ void step() {
    ++steps_;
    // A release is cumulative: through this barrier it covers the writes and reads of the whole block.
    __syncthreads();
    if (const int other = static_cast<int>(threadIdx.x); other < world_) {
      store_release(&signals_[other]->blocks[blockIdx.x].steps_of[rank_], steps_);
      wait_for(other);
    }
    __syncthreads();
  }

 private:
  static constexpr std::int64_t kSize = kPackSize<T>;

  [[nodiscard]] __device__ T* box(int rank, std::uint32_t step) const {
    return reinterpret_cast<T*>(signals_[rank] + 1) + (2 * blockIdx.x + step % 2) * box_packs_ * kSize;
  }

  __device__ __forceinline__ void wait_for(int other) const {
    Signals& own = *signals_[rank_];
    const std::uint32_t* steps_of_other = &own.blocks[blockIdx.x].steps_of[other];
    const std::uint64_t start = clock_nanoseconds();
    // The other rank may be a step ahead already, and the count wraps.
    while (static_cast<std::int32_t>(load_acquire(steps_of_other) - steps_) < 0) {
      if (load_acquire(&own.gave_up) != 0 || clock_nanoseconds() - start > kPatienceNanoseconds) {
        store_release(&own.gave_up, 1);
        store_release(reinterpret_cast<std::uint32_t*>(fault_), 1);
        return;
      }
      spin_pause();
    }
  }

  int rank_, world_;
  std::int64_t box_packs_;
  std::int32_t* fault_;
  Signals* const* signals_;
  std::uint32_t steps_;
};

}  // namespace kassay::kernels::allreduce
