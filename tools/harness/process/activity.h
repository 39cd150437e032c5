// What a worker is doing, where its parent can see that: to time it, and to tell whose fault its death is.
#pragma once

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <memory>

namespace kassay {

enum class Stage : std::uint8_t {
  Opening,     // the device
  Loading,     // the user's plugin or Python file
  Planning,    // all of a case that comes before the kernel's first call
  Kernel,      // from a call until the device has finished it
  Collecting,  // moving tensors between the kernel's calls
  Judging,     // with the diagnosis
  Reporting,
  Waiting  // for the parent or for other ranks
};

inline bool runs_users_code(Stage stage) { return stage == Stage::Loading || stage == Stage::Kernel; }

// Of the calling thread. A worker's parent hears of it.
void enter(Stage stage);
Stage current_stage();

inline constexpr std::array kCrashSignals{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};

// A main thread runs the kernel and kassay in turn. A stranger was started by the kernel or its libraries.
enum class Thread : std::uint8_t { Main, Kassay, Stranger };

struct Activity {
  std::atomic<Stage> stage = Stage::Opening;
  std::atomic<std::uint64_t> entries = 0;  // into a stage
  std::atomic<std::uint64_t> steps = 0;    // of kassay's loops
  std::atomic<Thread> crashed = Thread::Main;
  std::atomic<int> wait_status = -1;  // once the worker has ended
};

// In memory that a forked child shares.
std::shared_ptr<Activity> make_shared_activity();
// In the worker, which keeps `activity` up to date from then on.
void publish(Activity& activity);
// For a thread that works beside the kernel, and never runs it.
void claim_thread();

}  // namespace kassay
