#include "kassay/harness/process/activity.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <new>

#include "kassay/reference/support/loop_watch.h"

namespace kassay {
namespace {

thread_local Stage own_stage = Stage::Waiting;
thread_local bool claimed = false;

Activity* published = nullptr;
pid_t worker = 0;
std::array<struct sigaction, NSIG> earlier_actions;

void note_crash(int signal, siginfo_t* info, void* /*context*/) {
  if (getpid() == worker) {  // The kernel's own children inherit this handler.
    const Thread other = gettid() == worker ? Thread::Main : Thread::Stranger;
    published->crashed = claimed || is_in_loop() ? Thread::Kassay : other;
  }
  sigaction(signal, &earlier_actions[signal], nullptr);
  // A fault comes again by itself, with its address, for a sanitizer or a core file.
  if (info->si_code <= 0) raise(signal);
}

}  // namespace

void enter(Stage stage) {
  own_stage = stage;
  if (published == nullptr) return;
  published->stage = stage;
  ++published->entries;
}

Stage current_stage() { return own_stage; }

std::shared_ptr<Activity> make_shared_activity() {
  void* page = mmap(nullptr, sizeof(Activity), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::bad_alloc();
  return {new (page) Activity, [](Activity* activity) { munmap(activity, sizeof(Activity)); }};
}

void publish(Activity& activity) {
  published = &activity;
  worker = getpid();
  watch_loops([] { published->steps.fetch_add(1, std::memory_order_relaxed); });
  struct sigaction action {};
  action.sa_sigaction = note_crash;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (const int signal : kCrashSignals) sigaction(signal, &action, &earlier_actions[signal]);
}

void claim_thread() { claimed = true; }

}  // namespace kassay
