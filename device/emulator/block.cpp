#include "kassay/device/emulator/block.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <thread>

namespace kassay::emu {

__thread Index threadIdx;
__thread Index blockIdx;
__thread Size blockDim;
__thread Size gridDim;
__thread int lane_in_wave;

namespace {

__thread BlockRunner* running;

std::string to_text(Index index) {
  return "(" + std::to_string(index.x) + ", " + std::to_string(index.y) + ", " + std::to_string(index.z) +
         ")";
}

std::string source_line(const char* file, int line) {
  const char* slash = std::strrchr(file, '/');
  return std::string(slash != nullptr ? slash + 1 : file) + ":" + std::to_string(line);
}

// Knuth's 64-bit linear congruential generator, with the high half folded into the low.
std::uint32_t next_random(std::uint64_t& state) {
  state = (state ^ (state >> 32)) * 6364136223846793005U + 1442695040888963407U;
  return static_cast<std::uint32_t>(state >> 32);
}

}  // namespace

void BlockRunner::prepare(const Launch& kernel) {
  kernel_ = &kernel;
  const int wave_size = kernel.target.wave_size;
  lanes_.clear();
  for (unsigned z = 0; z < kernel.block.z; ++z) {
    for (unsigned y = 0; y < kernel.block.y; ++y) {
      for (unsigned x = 0; x < kernel.block.x; ++x) {
        lanes_.push_back({.thread = {x, y, z}, .in_wave = static_cast<int>(lanes_.size()) & (wave_size - 1)});
      }
    }
  }
  waves_.clear();
  const int threads = static_cast<int>(lanes_.size());
  for (int first = 0; first < threads; first += wave_size) {
    const int size = std::min(wave_size, threads - first);
    waves_.push_back({.first = first, .size = size, .all = UINT64_MAX >> (64 - size)});
  }
}

void BlockRunner::run(Index block, std::uint64_t seed) {
  running = this;
  blockIdx = block;
  blockDim = kernel_->block;
  gridDim = kernel_->grid;
  for (Lane& lane : lanes_) {
    lane.fiber = nullptr;
    lane.copies.clear();
  }
  order_.clear();
  for (Wave& wave : waves_) {
    wave.ready = wave.all;
    order_.push_back(&wave);
  }
  random_ = seed;
  fibers_used_ = idle_rounds_ = 0;
  ended_ = at_barrier_ = 0;
  error_.clear();
  order_waves();

  enter(*take_ready_lane());
  home_.switch_to(fiber_of(*lane_));
  if (error_.empty()) return;
  for (int i = 0; i < fibers_used_; ++i) fibers_[i].abandon();
  throw device::DeviceError("emulator: " + error_ + ", in block " + to_text(block));
}

void BlockRunner::fiber_entry() { running->run_lanes(); }

void BlockRunner::run_lanes() {
  Fiber& fiber = *lane_->fiber;
  while (true) {
    kernel_->run_lane(kernel_->closure);
    ++ended_;
    Lane* next = take_ready_lane();
    if (next == nullptr) fiber.leave_for(home_);
    enter(*next);
    if (next->fiber != nullptr) fiber.leave_for(*next->fiber);
    // A lane that has not started takes over this stack: a kernel that never waits never switches.
    next->fiber = &fiber;
  }
}

inline void BlockRunner::enter(Lane& lane) {
  lane_ = &lane;
  threadIdx = lane.thread;
  lane_in_wave = lane.in_wave;
}

inline Fiber& BlockRunner::fiber_of(Lane& lane) {
  if (lane.fiber == nullptr) {
    lane.fiber = &fibers_[fibers_used_];
    lane.fiber->start<fiber_entry>(fibers_used_++);
  }
  return *lane.fiber;
}

// Null when the block has ended, or is stuck: then error_ says how.
inline BlockRunner::Lane* BlockRunner::take_ready_lane() {
  if (wave_->ready == 0 && !advance_wave()) return nullptr;
  const int lane = descending_ ? 63 - std::countl_zero(wave_->ready) : std::countr_zero(wave_->ready);
  wave_->ready ^= std::uint64_t{1} << lane;
  return &lanes_[wave_->first + lane];
}

inline void BlockRunner::suspend() {
  Lane& self = *lane_;
  Lane* next = take_ready_lane();
  if (next == &self) return;
  if (next == nullptr) self.fiber->leave_for(home_);
  enter(*next);
  self.fiber->switch_to(fiber_of(*next));
}

bool BlockRunner::advance_wave() {
  while (wave_->ready == 0) {
    if (++position_ < order_.size()) {
      wave_ = order_[position_];
    } else if (!begin_round()) {
      return false;
    }
  }
  return true;
}

// Every wave has had its turn: wakes the lanes that may go on.
bool BlockRunner::begin_round() {
  if (ended_ == lanes_.size()) return false;
  if (at_barrier_ == lanes_.size()) {
    at_barrier_ = 0;
    idle_rounds_ = 0;
    for (Wave& wave : waves_) wave.ready = wave.all;
  } else if (std::any_of(waves_.begin(), waves_.end(), [](const Wave& wave) { return wave.paused != 0; })) {
    for (Wave& wave : waves_) std::swap(wave.ready, wave.paused);
    // What the lanes wait for may need this core. A long wait should not burn it either.
    if (++idle_rounds_ < 16) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(std::min(idle_rounds_ * 2, 1000)));
    }
  } else {
    error_ = describe_deadlock();
    return false;
  }
  order_waves();
  return true;
}

void BlockRunner::order_waves() {
  next_random(random_);
  for (std::size_t i = order_.size(); i > 1; --i) std::swap(order_[i - 1], order_[next_random(random_) % i]);
  descending_ = next_random(random_) % 2 != 0;
  position_ = 0;
  wave_ = order_.front();
}

std::string BlockRunner::describe_deadlock() const {
  for (const Wave& wave : waves_) {
    if (wave.met == 0) continue;
    return "divergent wave: only " + std::to_string(wave.met) + " of the " + std::to_string(wave.size) +
           " lanes of wave " + std::to_string(wave.first / kernel_->target.wave_size) +
           " reached a shuffle, reduction or matrix instruction";
  }
  return "divergent barrier: only " + std::to_string(at_barrier_) + " of " + std::to_string(lanes_.size()) +
         " threads reached __syncthreads() at " + source_line(barrier_file_, barrier_line_);
}

inline void BlockRunner::meet_block(const char* file, int line) {
  if (at_barrier_++ == 0) {
    barrier_file_ = file;
    barrier_line_ = line;
  } else if (line != barrier_line_) {
    error_ = "divergent barrier: threads wait at both " + source_line(barrier_file_, barrier_line_) +
             " and " + source_line(file, line);
    lane_->fiber->leave_for(home_);
  }
  suspend();
}

inline void BlockRunner::meet_wave(void* operands, WaveStep step) {
  Wave& wave = *wave_;
  if (wave.met > 0 && wave.step != step) fault("divergent wave: its lanes wait in different instructions");
  wave.step = step;
  wave.operands[lane_->in_wave] = operands;
  if (++wave.met < wave.size) {
    suspend();
    return;
  }
  if (step != nullptr) step(wave.operands.data(), wave.size);
  wave.met = 0;
  wave.ready = wave.all ^ (std::uint64_t{1} << lane_->in_wave);
}

void BlockRunner::pause() {
  wave_->paused |= std::uint64_t{1} << lane_->in_wave;
  suspend();
}

void BlockRunner::fault(const char* what) {
  error_ = what + (", at thread " + to_text(lane_->thread));
  lane_->fiber->leave_for(home_);
}

void meet_block(const char* file, int line) { running->meet_block(file, line); }
void meet_wave(void* operands, WaveStep step) { running->meet_wave(operands, step); }
void start_copy(void* shared, const void* bytes) { running->copies().start(shared, bytes); }
void commit_copies() { running->copies().commit(); }
void wait_copies(int pending_groups) { running->copies().wait(pending_groups); }
void pause_lane() { running->pause(); }
void fault(const char* what) { running->fault(what); }

}  // namespace kassay::emu
