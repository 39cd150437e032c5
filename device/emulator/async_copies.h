// One lane's copies to shared memory that have started and not yet landed.
#pragma once

#include <array>
#include <cstddef>
#include <cstring>
#include <vector>

#include "kassay/device/emulator/runtime.h"

namespace kassay::emu {

class AsyncCopies {
 public:
  void clear() { pending_.clear(); }

  void start(void* shared, const void* bytes) {
    Copy& copy = pending_.emplace_back(Copy{.to = shared, .group = open_group_});
    std::memcpy(copy.bytes.data(), bytes, copy.bytes.size());
    std::memset(shared, kPoisonByte, copy.bytes.size());
  }

  void commit() { ++open_group_; }

  void wait(int pending_groups) {
    auto copy = pending_.begin();
    for (; copy != pending_.end() && copy->group < open_group_ - pending_groups; ++copy) {
      std::memcpy(copy->to, copy->bytes.data(), copy->bytes.size());
    }
    pending_.erase(pending_.begin(), copy);
  }

 private:
  struct Copy {
    void* to;
    std::int64_t group;
    std::array<std::byte, 16> bytes;
  };

  std::vector<Copy> pending_;
  std::int64_t open_group_ = 0;
};

}  // namespace kassay::emu
