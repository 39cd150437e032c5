// The threads that share the blocks of one launch.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

namespace kassay::emu {

class Crew {
 public:
  explicit Crew(std::uint64_t blocks) : blocks_(blocks) {}

  // Runs `work` here, and on every thread that it recruits. Throws the first error that any of them met.
  void run(std::function<void()> work) {
    work_ = std::move(work);
    ++busy_threads;
    serve();
    helpers_.clear();
    if (error_) std::rethrow_exception(error_);
  }

  std::optional<std::uint64_t> take_block() {
    const std::uint64_t block = next_++;
    return block < blocks_ && !failed_ ? std::optional(block) : std::nullopt;
  }

  [[nodiscard]] bool failed() const { return failed_; }

  // A launch gets more threads once it has run for long enough to pay for starting them.
  void recruit() {
    static const int cores = static_cast<int>(std::thread::hardware_concurrency());
    if (recruited_ || Clock::now() - started_ < std::chrono::microseconds(500)) return;
    recruited_ = true;
    while (busy_threads < cores && next_ + helpers_.size() + 1 < blocks_) {
      helpers_.emplace_back([this] { serve(); });
      ++busy_threads;
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  void serve() {
    try {
      work_();
    } catch (const std::exception&) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
    --busy_threads;
  }

  static inline std::atomic<int> busy_threads = 0;

  std::uint64_t blocks_;
  std::function<void()> work_;
  Clock::time_point started_ = Clock::now();
  bool recruited_ = false;  // Set before any other thread starts.
  std::atomic<std::uint64_t> next_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
  std::vector<std::jthread> helpers_;
};

}  // namespace kassay::emu
