#include "kassay/device/isa/machine/dispatch.h"

#include <algorithm>
#include <cfenv>
#include <thread>

#include "kassay/device/emulator/crew.h"
#include "kassay/device/isa/machine/workgroup.h"

namespace kassay::isa {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// How long a launch may go round in circles while nothing else on the device gets anywhere either.
constexpr auto kPatience = 5s;
constexpr std::size_t kMostResidentWaves = 32 * kComputeUnits;
// Compilers load whole vectors of arguments, past the last one.
constexpr std::size_t kPacketBytes = 64, kSlackBytes = 512;

std::atomic<U64> progress = 0;

U64 hidden_argument(const Dispatch& dispatch, std::string_view kind) {
  if (kind.starts_with("hidden_block_count_")) return dispatch.grid.at(kind.back() - 'x');
  if (kind.starts_with("hidden_group_size_")) return dispatch.block.at(kind.back() - 'x');
  if (kind.starts_with("hidden_remainder_") || kind.starts_with("hidden_global_offset_")) return 0;
  if (kind == "hidden_grid_dims") return 3;
  if (kind == "hidden_dynamic_lds_size") return dispatch.dynamic_shared_bytes;
  if (kind == "hidden_shared_base") return kSharedAperture >> 32;
  if (kind == "hidden_private_base") return kPrivateAperture >> 32;
  return kHostServices;
}

// HSA's dispatch packet, and after it the arguments.
std::vector<std::byte> make_packet(const Dispatch& dispatch) {
  std::vector<std::byte> packet(kPacketBytes + dispatch.arguments.size() + kSlackBytes);
  const auto put = [&](std::size_t offset, std::size_t size, U64 value) {
    std::memcpy(&packet[offset], &value, std::min(size, sizeof value));
  };
  put(2, 2, 3);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    put(4 + 2 * axis, 2, dispatch.block[axis]);
    put(12 + 4 * axis, 4, U64{dispatch.grid[axis]} * dispatch.block[axis]);
  }
  put(24, 4, dispatch.kernel->descriptor.scratch_bytes);
  put(28, 4, dispatch.kernel->descriptor.shared_bytes + dispatch.dynamic_shared_bytes);
  put(40, 8, reinterpret_cast<U64>(&packet[kPacketBytes]));
  std::ranges::copy(dispatch.arguments, &packet[kPacketBytes]);
  for (const Kernel::Argument& argument : dispatch.kernel->arguments) {
    if (argument.kind.starts_with("hidden_"))
      put(kPacketBytes + argument.offset, argument.size, hidden_argument(dispatch, argument.kind));
  }
  return packet;
}

class Grid {
 public:
  Grid(const Dispatch& dispatch, U64 seed, const std::atomic<bool>& stop)
      : packet_(make_packet(dispatch)),
        launch_{dispatch, packet_.data(), &packet_[kPacketBytes], seed, Clock::now()},
        stop_(stop),
        crew_(U64{dispatch.grid[0]} * dispatch.grid[1] * dispatch.grid[2]) {}

  void run() {
    crew_.run([this] { run_workgroups(); });
  }

 private:
  // Workgroups run one at a time, and more become resident while those that are seem to wait for others.
  void run_workgroups() {
    std::fesetenv(FE_DFL_ENV);
    AddressSpace memory(packet_);
    std::vector<std::shared_ptr<Workgroup>> resident;
    const std::size_t most = kMostResidentWaves / launch_.dispatch.waves();
    bool waiting = false;
    for (U64 round = 1; !stop_ && !crew_.failed(); ++round) {
      const std::size_t before = resident.size();
      const std::size_t wanted = waiting ? 2 * before : before + (before == 0 || round % 64 == 0 ? 1 : 0);
      while (resident.size() < std::clamp<std::size_t>(wanted, 1, most)) {
        const auto number = crew_.take_block();
        if (!number) break;
        resident.push_back(Workgroup::start(launch_, *number, memory));
      }
      if (resident.empty()) return;
      waiting = take_turns(resident);
      crew_.recruit();
      if (waiting && resident.size() == before) idle(*resident.front());
    }
  }

  // Whether all of them wait.
  static bool take_turns(std::vector<std::shared_ptr<Workgroup>>& resident) {
    bool waiting = true;
    std::erase_if(resident, [&](const std::shared_ptr<Workgroup>& group) {
      const Workgroup::Turn turn = group->take_turn();
      if (!turn.repeats) ++progress;
      waiting = waiting && turn.waits;
      return turn.ended;
    });
    return waiting;
  }

  // Naps are counted rather than timed, so that a process which gets no core does not lose patience.
  static void idle(const Workgroup& stuck) {
    thread_local U64 seen = 0;
    thread_local Clock::duration napped{};
    if (const U64 now = progress; std::exchange(seen, now) != now) napped = {};
    const auto nap = std::clamp<Clock::duration>(napped / 2, 20us, 500ms);
    std::this_thread::sleep_for(nap);
    napped += nap;
    if (napped > kPatience) stuck.report_endless_loop();
  }

  std::vector<std::byte> packet_;
  Launch launch_;
  const std::atomic<bool>& stop_;
  emu::Crew crew_;
};

}  // namespace

void run_dispatch(const Dispatch& dispatch, U64 seed, const std::atomic<bool>& stop) {
  Grid(dispatch, seed, stop).run();
}

}  // namespace kassay::isa
