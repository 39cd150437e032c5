// The waves of one workgroup, and the loop that runs their instructions.
#pragma once

#include "kassay/device/isa/machine/dispatch.h"
#include "kassay/device/isa/machine/wave.h"

namespace kassay::isa {

struct Launch {
  const Dispatch& dispatch;
  const std::byte* packet;
  const std::byte* arguments;
  U64 seed;
  std::chrono::steady_clock::time_point started;
};

class Workgroup {
 public:
  struct Turn {
    bool ended = false;
    bool waits = false;    // Each wave that could run sleeps or repeats.
    bool repeats = false;  // Each is in a state that it has been in before.
  };

  static std::shared_ptr<Workgroup> start(const Launch& launch, U64 number, AddressSpace& memory);

  // Each wave runs until it reaches a barrier, ends or has had its share. Throws Trouble.
  Turn take_turn();
  [[noreturn]] void report_endless_loop() const;

 private:
  struct Member {
    Wave wave;
    std::array<std::size_t, 8> states;  // Hashes, from the ends of its last turns.
  };

  void prepare(const Launch& launch, U64 number, AddressSpace& memory);
  void prepare_scalars(Wave& wave, int index) const;
  void prepare_vectors(Wave& wave, int index) const;
  void run(Wave& wave) const;
  bool repeats(Member& member) const;
  [[nodiscard]] std::string place_of(const Wave& wave) const;

  const Launch* launch_ = nullptr;
  Size id_{};
  int vectors_ = 0, accumulators_ = 0;  // How many registers the kernel has asked for.
  Shared shared_;
  std::vector<std::unique_ptr<Member>> members_;  // Kept for the next workgroup.
  std::vector<Member*> order_;
};

}  // namespace kassay::isa
