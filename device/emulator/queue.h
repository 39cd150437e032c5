// The emulator's stream handle: tasks that run in order on a thread of their own.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace kassay::emu {

class Queue {
 public:
  // Gets a seed that depends on how many tasks this queue ran before it.
  using Task = std::function<void(std::uint64_t seed)>;

  // wait_for_all() and synchronize_all() know the queues made here.
  static std::shared_ptr<Queue> make();
  static void wait_for_all();
  static void synchronize_all();

  Queue();
  // Runs what is left.
  ~Queue();
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  void push(Task task);
  // The tasks that `enqueue` pushes, which do not run.
  std::vector<Task> record(const std::function<void()>& enqueue);

  void wait();
  // Waits, then throws what a task threw. Tasks between that one and this call were dropped.
  void synchronize();

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable is_idle_;
  std::deque<Task> tasks_;  // The running task stays at the front.
  std::vector<Task>* recording_ = nullptr;
  std::exception_ptr error_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace kassay::emu
