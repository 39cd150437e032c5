#include "kassay/reference/support/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <stdexcept>
#include <thread>

#include "kassay/reference/formats/float_mode.h"
#include "kassay/reference/support/loop_watch.h"

namespace kassay {
namespace {

// A thread's part in the outermost loop.
enum class Role : std::uint8_t { None, Starter, Helper };
thread_local Role role = Role::None;
std::atomic<void (*)()> loop_watcher = nullptr;

struct Loop {
  std::atomic<bool> failed = false;
  std::atomic<int> helpers_at_work = 0;
  std::atomic<bool> helper_checked_in = false;
};
thread_local Loop* outermost = nullptr;

class InLoop {
 public:
  InLoop(Loop& loop, int thread) : is_outermost_(role == Role::None) {
    if (!is_outermost_) return;
    role = thread == 0 ? Role::Starter : Role::Helper;
    outermost = &loop;
    if (role == Role::Helper) ++loop.helpers_at_work;
  }
  InLoop(const InLoop&) = delete;
  InLoop& operator=(const InLoop&) = delete;
  ~InLoop() {
    if (!is_outermost_) return;
    if (role == Role::Helper) --outermost->helpers_at_work;
    role = Role::None;
    outermost = nullptr;
  }

 private:
  bool is_outermost_;
};

// The starter may run out of bodies long before a helper is done with its last.
void watch_helpers(Loop& loop, void (*watcher)()) {
  using namespace std::chrono_literals;
  const auto began = std::chrono::steady_clock::now();
  while (loop.helpers_at_work > 0) {
    if (std::chrono::steady_clock::now() - began < 20ms) {
      std::this_thread::yield();
      continue;
    }
    std::this_thread::sleep_for(1ms);
    if (loop.helper_checked_in.exchange(false)) watcher();
  }
}

}  // namespace

void watch_loops(void (*watcher)()) { loop_watcher = watcher; }
bool is_in_loop() { return role != Role::None; }

void check_in() {
  if (outermost == nullptr) return;
  if (outermost->failed) throw std::runtime_error("the loop has ended");
  if (role == Role::Helper) {
    outermost->helper_checked_in = true;
  } else if (void (*const watcher)() = loop_watcher) {
    watcher();
  }
}

int thread_count() { return omp_get_max_threads(); }

bool parallel_while(std::int64_t count, const std::function<bool(std::int64_t, int)>& body) {
  // Many short bodies would queue for the counter. Longer batches would scatter the reads of a file.
  const std::int64_t batch = std::clamp<std::int64_t>(count / thread_count() / 128, 1, 8);
  alignas(64) std::atomic<std::int64_t> next = 0;
  alignas(64) std::atomic<bool> stopped = false;
  alignas(64) Loop loop;
  std::exception_ptr error;
#pragma omp parallel if (count > 1)
  try {
    const IeeeMode ieee;
    const int thread = omp_get_thread_num();
    const InLoop in_loop(loop, thread);
    void (*const watcher)() = role == Role::Starter ? loop_watcher.load() : nullptr;
    for (std::int64_t first = 0; !stopped && (first = next.fetch_add(batch)) < count;) {
      for (std::int64_t i = first; i < std::min(first + batch, count) && !stopped; ++i) {
        if (watcher != nullptr) watcher();
        if (!body(i, thread)) stopped = true;
      }
    }
    if (watcher != nullptr && outermost == &loop) watch_helpers(loop, watcher);
  } catch (...) {
    stopped = true;
    if (!loop.failed.exchange(true)) error = std::current_exception();
  }
  if (error) std::rethrow_exception(error);
  return !stopped;
}

void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  parallel_while(count, [&](std::int64_t index, int /*thread*/) {
    body(index);
    return true;
  });
}

}  // namespace kassay
