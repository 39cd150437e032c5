#pragma once

namespace kassay {

// While it lives, kassay's loops start no thread, so a worker can still be forked afterwards.
class OneThread {
 public:
  OneThread();
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread();

 private:
  int before_;
};

}  // namespace kassay
