#pragma once

#include <algorithm>
#include <cstring>
#include <mutex>
#include <vector>

#include "kassay/device/gpu/handles.h"

namespace kassay::gpu {

// Copies between the host and one device, from many threads at once. The runtime takes pageable memory one
// thread at a time, so each thread stages its own through pinned memory.
class Transfers {
 public:
  explicit Transfers(int index) : index_(index), queue_(make_queue(index)) {}

  void upload(std::byte* to, const std::byte* from, std::size_t bytes) {
    in_pieces(bytes, [&](const Stage& stage, std::size_t at, std::size_t count) {
      std::memcpy(stage.memory.get(), from + at, count);
      copy(stage, to + at, stage.memory.get(), count);
    });
  }

  void download(std::byte* to, const std::byte* from, std::size_t bytes) {
    in_pieces(bytes, [&](const Stage& stage, std::size_t at, std::size_t count) {
      copy(stage, stage.memory.get(), from + at, count);
      std::memcpy(to + at, stage.memory.get(), count);
    });
  }

 private:
  static constexpr std::size_t kStageBytes = 1 << 20;

  struct Stage {
    std::shared_ptr<void> memory;
    decltype(make_event()) done;
  };

  template <class Move>
  void in_pieces(std::size_t bytes, Move move) {
    select(index_);
    Stage stage = take_stage();
    for (std::size_t at = 0; at < bytes; at += kStageBytes)
      move(stage, at, std::min(kStageBytes, bytes - at));
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(stage));
  }

  Stage take_stage() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) {
      void* memory = nullptr;
      check(runtime::allocate_pinned(&memory, kStageBytes), "allocating pinned memory");
      return {own(memory, runtime::free_pinned), make_event()};
    }
    Stage stage = std::move(idle_.back());
    idle_.pop_back();
    return stage;
  }

  // All threads share one stream: more would take hardware queues from ranks that must run together.
  void copy(const Stage& stage, void* to, const void* from, std::size_t bytes) {
    check(KASSAY_GPU(MemcpyAsync)(to, from, bytes, KASSAY_GPU(MemcpyDefault), queue_.get()), "copying");
    check(KASSAY_GPU(EventRecord)(stage.done.get(), queue_.get()), "copying");
    check(KASSAY_GPU(EventSynchronize)(stage.done.get()), "copying");
  }

  int index_;
  Queue queue_;
  std::mutex mutex_;
  std::vector<Stage> idle_;
};

}  // namespace kassay::gpu
