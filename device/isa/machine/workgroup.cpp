#include "kassay/device/isa/machine/workgroup.h"

#include <cxxabi.h>

#include <algorithm>
#include <numeric>

namespace kassay::isa {
namespace {

using State = Wave::State;

constexpr I64 kTurn = 4000;
// What a kernel reads where it has not written: NaN in every format but fnuz, and -1 as an integer.
constexpr int kPoison = 0xFF;

constexpr U32 field(U32 word, int first, int bits) { return word >> first & ((1U << bits) - 1); }

// "all_reduce<float>", without its parameters and namespaces.
std::string short_name(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> full(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  if (!full || !symbol.starts_with("_Z")) return symbol;
  std::string name = full.get();
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  while (name.find(kAnonymous) != std::string::npos) name.erase(name.find(kAnonymous), kAnonymous.size());
  for (std::size_t end = 0; (end = name.find("::")) != std::string::npos;) {
    const std::size_t start = name.find_last_of(" <(,", end) + 1;
    name.erase(start, end + 2 - start);
  }
  const std::size_t start = name.starts_with("void ") ? 5 : 0;
  return name.substr(start, name.rfind('(') - start);
}

}  // namespace

// Pooled, because a wave's registers take 128 KiB.
std::shared_ptr<Workgroup> Workgroup::start(const Launch& launch, U64 number, AddressSpace& memory) {
  struct Pool {
    std::mutex mutex;
    std::vector<std::unique_ptr<Workgroup>> idle;
  };
  // Never destroyed: a stream may still be running when the program exits.
  static Pool& pool = *new Pool;
  std::unique_lock lock(pool.mutex);
  if (pool.idle.empty()) pool.idle.push_back(std::make_unique<Workgroup>());
  std::shared_ptr<Workgroup> group(pool.idle.back().release(), [](Workgroup* returned) {
    const std::lock_guard relock(pool.mutex);
    pool.idle.emplace_back(returned);
  });
  pool.idle.pop_back();
  lock.unlock();
  group->prepare(launch, number, memory);
  return group;
}

void Workgroup::prepare(const Launch& launch, U64 number, AddressSpace& memory) {
  constexpr U32 kSharedGranule = 512, kDynamicStackBytes = 16 << 10;
  const Dispatch& dispatch = launch.dispatch;
  const Descriptor& descriptor = dispatch.kernel->descriptor;
  launch_ = &launch;
  id_ = {static_cast<U32>(number % dispatch.grid[0]),
         static_cast<U32>(number / dispatch.grid[0] % dispatch.grid[1]),
         static_cast<U32>(number / dispatch.grid[0] / dispatch.grid[1])};
  const int registers = descriptor.registers();
  const int first_accumulator = 4 * static_cast<int>(field(descriptor.resources3, 0, 6) + 1);
  vectors_ = std::min(registers, kFirstAccumulator);
  accumulators_ = std::clamp(registers - first_accumulator, 0, kFirstAccumulator);

  const U32 asked = descriptor.shared_bytes + dispatch.dynamic_shared_bytes;
  shared_.lds_bytes = (asked + kSharedGranule - 1) / kSharedGranule * kSharedGranule;
  std::memset(shared_.lds.data(), kPoison, shared_.lds_bytes);
  shared_.memory = &memory;
  shared_.launched = launch.started;

  const int waves = dispatch.waves();
  order_.clear();
  for (int index = 0; index < waves; ++index) {
    if (index == std::ssize(members_)) {
      Wave& fresh = members_.emplace_back(std::make_unique_for_overwrite<Member>())->wave;
      fresh.shared = &shared_;
      fresh.waits = Waits(&shared_.arrivals);
      std::iota(fresh.v[kLaneNumbers].begin(), fresh.v[kLaneNumbers].end(), 0);
    }
    order_.push_back(members_[index].get());
    order_.back()->states = {};
    Wave& wave = order_.back()->wave;
    wave.scratch_bytes = descriptor.scratch_bytes + field(descriptor.properties, 11, 1) * kDynamicStackBytes;
    wave.scratch.assign(std::size_t{wave.scratch_bytes} * kLanes, std::byte{kPoison});
    prepare_scalars(wave, index);
    prepare_vectors(wave, index);
  }
  for (const auto& member : members_) member->wave.waits.wait(0, 0);  // A fault leaves accesses behind.
  const U64 random = ((launch.seed << 40) + number + 1) * 0x9E3779B97F4A7C15;
  std::rotate(order_.begin(), order_.begin() + static_cast<int>((random >> 32) % waves), order_.end());
  if (random >> 63 != 0) std::ranges::reverse(order_);
}

void Workgroup::prepare_scalars(Wave& wave, int index) const {
  constexpr U64 kPreloadHeaderBytes = 256;  // Code for firmware that cannot preload arguments.
  const Kernel& kernel = *launch_->dispatch.kernel;
  const Descriptor& descriptor = kernel.descriptor;
  const U32 threads = launch_->dispatch.threads();
  std::memset(wave.s.data(), kPoison, sizeof wave.s);
  wave.set_pair(kExec, kAllLanes >> (kLanes - std::min<U32>(threads - index * kLanes, kLanes)));

  // In the order of the descriptor's bits: the scratch buffer, the packet, the queue, the arguments, the
  // dispatch's id, flat scratch, and the scratch size.
  const std::array<std::pair<int, U64>, 7> offered{{{4, 0},
                                                    {2, reinterpret_cast<U64>(launch_->packet)},
                                                    {2, kHostServices},
                                                    {2, reinterpret_cast<U64>(launch_->arguments)},
                                                    {2, launch_->seed},
                                                    {2, 0},
                                                    {1, wave.scratch_bytes}}};
  int next = 0;
  for (int bit = 0; bit < std::ssize(offered); ++bit) {
    if (field(descriptor.properties, bit, 1) == 0) continue;
    wave.write(scalar_register(next, offered[bit].first), offered[bit].second);
    next += offered[bit].first;
  }
  const std::size_t preloaded = field(descriptor.preload, 0, 7), skipped = field(descriptor.preload, 7, 9);
  if (preloaded > 16 || 4 * skipped > kernel.argument_bytes)
    damaged("the code object is damaged: kernel " + kernel.name +
            " preloads arguments that it does not have");
  std::memcpy(&wave.s[next], launch_->arguments + 4 * skipped, 4 * preloaded);

  next = static_cast<int>(field(descriptor.resources2, 1, 5));
  for (int axis = 0; axis < 3; ++axis) {
    if (field(descriptor.resources2, 7 + axis, 1) != 0) wave.s[next++] = id_[axis];
  }
  if (field(descriptor.resources2, 10, 1) != 0)
    lack("the register of workgroup information, for " + kernel.name);

  wave.mode = field(descriptor.resources1, 12, 8) |
              field(descriptor.resources1, 21, 1) * mode::kClampNanToZero |
              field(descriptor.resources1, 23, 1) * mode::kIeee |
              field(descriptor.resources1, 26, 1) * mode::kSaturateHalves;
  wave.pc = kernel.entry + (preloaded > 0 ? kPreloadHeaderBytes : 0);
  wave.scc = wave.sleeps = false;
  wave.current = nullptr;
  wave.state = State::kRunning;
  wave.turn_left = kTurn;
}

void Workgroup::prepare_vectors(Wave& wave, int index) const {
  std::memset(wave.v.data(), kPoison, vectors_ * sizeof(Lanes));
  std::memset(&wave.v[kFirstAccumulator], kPoison, accumulators_ * sizeof(Lanes));
  const Size& block = launch_->dispatch.block;
  const U32 axes = field(launch_->dispatch.kernel->descriptor.resources2, 11, 2) + 1;
  const U32 first = index * kLanes;
  U32 x = first % block[0], y = first / block[0] % block[1], z = first / block[0] / block[1];
  for (U32& id : wave.v[0]) {
    id = x | (axes > 1 ? y << 10 : 0) | (axes > 2 ? z << 20 : 0);
    if (++x < block[0]) continue;
    x = 0;
    if (++y < block[1]) continue;
    y = 0;
    ++z;
  }
}

void Workgroup::run(Wave& wave) const {
  Program& program = launch_->dispatch.object->program();
  try {
    while (wave.state == State::kRunning) {
      const Instruction* next = &program.at(wave.pc);
      if ((wave.mode & mode::kSkipsVectors) != 0 && next->bytes > 0 && !next->text.starts_with("s_")) {
        wave.pc += next->bytes;
        continue;
      }
      if ((wave.mode & mode::kIndexing) != 0 && next->text.starts_with("v_"))
        next = &program.indexed(*next, wave.s[kM0]);
      wave.current = next;
      if (next->vectors > vectors_ || next->accumulators > accumulators_)
        fault("it uses a register that its descriptor does not ask for");
      wave.waits.check_registers(*next, wave.exec());
      wave.pc += next->bytes;
      --wave.turn_left;
      next->run(wave);
    }
  } catch (const Trouble& trouble) {
    throw Trouble(trouble.kind, place_of(wave) + ": " + trouble.what());
  }
}

Workgroup::Turn Workgroup::take_turn() {
  for (;;) {
    Turn turn{.waits = true, .repeats = true};
    bool paused = false, at_barrier = false;
    for (Member* member : order_) {
      Wave& wave = member->wave;
      run(wave);
      at_barrier = at_barrier || wave.state == State::kAtBarrier;
      if (wave.state != State::kPaused) continue;
      const bool again = repeats(*member);
      turn.repeats = turn.repeats && again;
      turn.waits = (std::exchange(wave.sleeps, false) || again) && turn.waits;
      wave.state = State::kRunning;
      wave.turn_left = kTurn;
      paused = true;
    }
    if (paused) return turn;
    if (!at_barrier) return {.ended = true};
    for (Member* member : order_) {
      if (member->wave.state == State::kAtBarrier) member->wave.state = State::kRunning;
    }
  }
}

bool Workgroup::repeats(Member& member) const {
  const Wave& wave = member.wave;
  const auto hash = [](const void* data, std::size_t bytes) {
    return std::hash<std::string_view>()({static_cast<const char*>(data), bytes});
  };
  const std::size_t state = wave.pc + hash(wave.s.data(), sizeof wave.s) +
                            hash(wave.v.data(), vectors_ * sizeof(Lanes)) +
                            hash(&wave.v[kFirstAccumulator], accumulators_ * sizeof(Lanes)) +
                            hash(wave.scratch.data(), wave.scratch.size());
  if (std::ranges::find(member.states, state) != member.states.end()) return true;
  std::shift_right(member.states.begin(), member.states.end(), 1);
  member.states.front() = state;
  return false;
}

void Workgroup::report_endless_loop() const {
  const auto spinning = std::ranges::find_if(
      order_, [](const Member* member) { return member->wave.state == State::kRunning; });
  fault(place_of((*spinning)->wave) + ": an endless loop: it goes round with nothing changing");
}

std::string Workgroup::place_of(const Wave& wave) const {
  return "kernel " + short_name(launch_->dispatch.kernel->name) +
         (wave.current != nullptr ? " at " + describe(*wave.current) : "");
}

}  // namespace kassay::isa
