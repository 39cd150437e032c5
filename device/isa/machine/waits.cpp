#include "kassay/device/isa/machine/waits.h"

namespace kassay::isa {
namespace {

// A wave stalls when a counter is full, which is as good as a wait. Scalar loads return in any order, so for
// them it is only a limit on what is remembered.
constexpr std::array<std::size_t, 3> kMostInFlight{63, 15, 255};

std::string name_of(int number) {
  if (number < kScalarRegisters) return "s" + std::to_string(number);
  const int vector = number - kScalarRegisters;
  return (vector < kFirstAccumulator ? "v" : "a") + std::to_string(vector % kFirstAccumulator);
}

}  // namespace

void Waits::count(const InFlight& access, int change) {
  for (int r = 0; r < access.registers.count; ++r) loads_to_[access.registers.first + r] += change;
  loading_ += change * access.registers.count;
  if (access.writes_back) write_backs_ += change;
  if (access.shared_word < 0) return;
  arrivals_->loads += change;
  for (int lane = 0; lane < kLanes; ++lane)
    arrivals_->words[access.shared_word + lane] += change * static_cast<int>(access.lanes >> lane & 1);
}

void Waits::complete(Counter counter, std::size_t left) {
  for (std::deque<InFlight>& queue = queues_[counter]; queue.size() > left; queue.pop_front())
    count(queue.front(), -1);
}

void Waits::issue(Counter counter, const InFlight& access) {
  complete(counter, kMostInFlight[counter] - 1);
  queues_[counter].push_back(access);
  count(access, 1);
}

void Waits::wait(std::size_t vector_memory, std::size_t shared_and_scalar) {
  complete(kVectorMemory, vector_memory);
  complete(kShared, shared_and_scalar);
  if (shared_and_scalar == 0) complete(kScalarMemory, 0);
}

void Waits::check_register(int number, U64 lanes) const {
  for (const std::deque<InFlight>& queue : queues_) {
    for (const InFlight& access : queue) {
      const Registers& loaded = access.registers;
      if (number < loaded.first || number >= loaded.first + loaded.count) continue;
      if (number >= kScalarRegisters && (access.lanes & lanes) == 0) continue;
      fault("a missing s_waitcnt " + std::string(&queue == &queues_[kVectorMemory] ? "vmcnt" : "lgkmcnt") +
            ": it uses " + name_of(number) + " before the load at " + describe(*access.by) + " has arrived");
    }
  }
}

void Waits::check_release() const {
  if (write_backs_ == 0) return;
  for (const InFlight& access : queues_[kVectorMemory]) {
    if (!access.writes_back) continue;
    fault("a release with no wait: no s_waitcnt vmcnt covers the write-back at " + describe(*access.by) +
          ", so this flag can overtake its data");
  }
}

}  // namespace kassay::isa
