#include "kassay/device/emulator/queue.h"

#include <utility>

namespace kassay::emu {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<std::weak_ptr<Queue>> queues;
};

// Never destroyed: memory may be freed while the program exits.
Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

std::vector<std::shared_ptr<Queue>> live_queues() {
  const std::lock_guard lock(registry().mutex);
  std::vector<std::shared_ptr<Queue>> live;
  for (const auto& known : registry().queues) {
    if (auto queue = known.lock()) live.push_back(std::move(queue));
  }
  return live;
}

}  // namespace

std::shared_ptr<Queue> Queue::make() {
  auto queue = std::make_shared<Queue>();
  const std::lock_guard lock(registry().mutex);
  std::erase_if(registry().queues, [](const auto& known) { return known.expired(); });
  registry().queues.push_back(queue);
  return queue;
}

void Queue::wait_for_all() {
  for (const auto& queue : live_queues()) queue->wait();
}

void Queue::synchronize_all() {
  wait_for_all();
  for (const auto& queue : live_queues()) queue->synchronize();
}

Queue::Queue() : thread_([this] { serve(); }) {}

Queue::~Queue() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  has_work_.notify_one();
  thread_.join();
}

void Queue::push(Task task) {
  if (recording_ != nullptr) {
    recording_->push_back(std::move(task));
    return;
  }
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  has_work_.notify_one();
}

std::vector<Queue::Task> Queue::record(const std::function<void()>& enqueue) {
  std::vector<Task> recorded;
  recording_ = &recorded;
  try {
    enqueue();
  } catch (...) {
    recording_ = nullptr;
    throw;
  }
  recording_ = nullptr;
  return recorded;
}

void Queue::wait() {
  std::unique_lock lock(mutex_);
  is_idle_.wait(lock, [this] { return tasks_.empty(); });
}

void Queue::synchronize() {
  wait();
  const std::lock_guard lock(mutex_);
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void Queue::serve() {
  std::unique_lock lock(mutex_);
  for (std::uint64_t count = 0;; ++count) {
    has_work_.wait(lock, [this] { return closing_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    if (!error_) {
      const Task& task = tasks_.front();
      lock.unlock();
      try {
        task(count);
        lock.lock();
      } catch (const std::exception&) {
        lock.lock();
        error_ = std::current_exception();
      }
    }
    tasks_.pop_front();
    if (tasks_.empty()) is_idle_.notify_all();
  }
}

}  // namespace kassay::emu
