// Stacks and switches between them, on Boost.Context's bare contexts: unlike its fibers they cost nothing
// to start, and can be abandoned without unwinding when a kernel faults.
#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>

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
  // The next switch to this fiber calls kEntry, which must end in leave_for(). `colour` spreads the tops of
  // neighbouring stacks over the cache's sets.
  template <void (*kEntry)()>
  void start(int colour) {
    if (!stack_) {
      stack_ = device::map_pages(kStackBytes);
      bottom_ = stack_.get();
      bytes_ = kStackBytes;
    }
    fresh_ = true;
    const std::size_t usable = kStackBytes - static_cast<std::size_t>(colour % 13) * 320;
    context_ = boost::context::detail::make_fcontext(stack_.get() + usable, usable, [](Transfer from) {
      arrive(from, nullptr);
      kEntry();
    });
  }

  void switch_to(Fiber& next) {
    void* fake_stack = nullptr;
#ifdef KASSAY_ASAN
    __sanitizer_start_switch_fiber(&fake_stack, next.bottom_, next.bytes_);
#endif
    arrive(jump(next), fake_stack);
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
  using Transfer = boost::context::detail::transfer_t;
  static constexpr std::size_t kStackBytes = std::size_t{256} * 1024;

  Transfer jump(Fiber& next) {
    if (next.fresh_) {
      next.fresh_ = false;
      return boost::context::detail::jump_fcontext(next.context_, this);
    }
    // This resumes by a return instruction. A plain jump leaves the processor's return predictor one call
    // out of step, so that every return after it is mispredicted.
    return boost::context::detail::ontop_fcontext(next.context_, this, [](Transfer from) { return from; });
  }

  static void arrive(Transfer from, [[maybe_unused]] void* fake_stack) {
    auto& previous = *static_cast<Fiber*>(from.data);
    previous.context_ = from.fctx;
#ifdef KASSAY_ASAN
    __sanitizer_finish_switch_fiber(fake_stack, &previous.bottom_, &previous.bytes_);
#endif
  }

  boost::context::detail::fcontext_t context_ = nullptr;
  bool fresh_ = false;
  device::Memory stack_;
  const void* bottom_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace kassay::emu
