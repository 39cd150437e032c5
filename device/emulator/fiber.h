// Stacks and switches between them, on Boost.Context.
#pragma once

#include <boost/context/fiber.hpp>
#include <cstddef>
#include <memory>
#include <utility>

#include "kassay/device/backend.h"
#include "kassay/device/host/memory.h"

#if defined(__SANITIZE_ADDRESS__)
#define KASSAY_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define KASSAY_ASAN 1
#endif
#endif

#ifdef KASSAY_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace kassay::emu {

// A place where execution can be suspended. One that was never started stands for the thread's own stack.
class Fiber {
 public:
  // A kernel that faults is abandoned where it is. To destroy its context would unwind it.
  Fiber() : context_() {}
  ~Fiber() {}  // NOLINT(modernize-use-equals-default): the union's member must not be destroyed
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // The next switch to this fiber calls kEntry, which must end in leave_for(). `colour` spreads the tops of
  // neighbouring stacks over the cache's sets.
  template <void (*kEntry)()>
  void start(int colour) {
    if (!stack_) {
      stack_ = device::map_pages(kStackBytes);
      bottom_ = stack_.get();
      bytes_ = kStackBytes;
    }
    fake_stack_ = nullptr;
    const std::size_t usable = kStackBytes - static_cast<std::size_t>(colour % 13) * 320;
    const boost::context::preallocated place(stack_.get() + usable, usable, {});
    std::construct_at(&context_, std::allocator_arg, place, KeptStack(), [](Context&& /*none*/) {
      kEntry();
      return Context();
    });
  }

  void switch_to(Fiber& next) {
#ifdef KASSAY_ASAN
    __sanitizer_start_switch_fiber(&fake_stack_, next.bottom_, next.bytes_);
#endif
    jump(next);
  }

  // Switches away for good.
  [[noreturn]] void leave_for(Fiber& next) {
#ifdef KASSAY_ASAN
    __sanitizer_start_switch_fiber(nullptr, next.bottom_, next.bytes_);
#endif
    jump(next);
    __builtin_unreachable();
  }

  // Forgets frames that never returned.
  void abandon() {
#ifdef KASSAY_ASAN
    if (stack_) __asan_unpoison_memory_region(stack_.get(), kStackBytes);
#endif
  }

 private:
  using Context = boost::context::fiber;
  struct KeptStack {
    void deallocate(boost::context::stack_context& /*stack*/) {}
  };
  static constexpr std::size_t kStackBytes = std::size_t{256} * 1024;

  // The function runs on the next fiber's stack, before that goes on.
  void jump(Fiber& next) {
    std::move(next.context_).resume_with([&](Context&& left) {
#ifdef KASSAY_ASAN
      __sanitizer_finish_switch_fiber(next.fake_stack_, &bottom_, &bytes_);
#endif
      std::construct_at(&context_, std::move(left));
      return Context();
    });
  }

  union {
    Context context_;
  };
  device::Memory stack_;
  const void* bottom_ = nullptr;
  std::size_t bytes_ = 0;
  void* fake_stack_ = nullptr;  // ASan's, while the fiber is suspended
};

}  // namespace kassay::emu
