#pragma once

#include <chrono>
#include <functional>
#include <mutex>

#include "kassay/harness/process/worker.h"

namespace kassay::cli {

// Adds up what many threads read or write, and shows the sum now and then. Ctrl-C takes effect here too.
class ByteProgress {
 public:
  using Clock = std::chrono::steady_clock;

  ByteProgress(Clock::duration interval, std::function<void(double bytes)> show)
      : interval_(interval), show_(std::move(show)) {}

  void add(double bytes) {
    throw_if_interrupted();
    const std::scoped_lock lock(mutex_);
    bytes_ += bytes;
    if (Clock::now() - shown_ < interval_) return;
    shown_ = Clock::now();
    show_(bytes_);
  }

 private:
  std::mutex mutex_;
  Clock::duration interval_;
  std::function<void(double)> show_;
  Clock::time_point shown_ = Clock::now();
  double bytes_ = 0;
};

}  // namespace kassay::cli
