#include "kassay/verify/damage_guard.h"

#include <sys/time.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>

#include "kassay/compare/report_text.h"
#include "kassay/golden/hdf5_activity.h"

namespace kassay::cli {
namespace {

constexpr std::array kFaults{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
// Of processor time, in one call. Inflating the largest chunk that HDF5 can hold takes about as long.
constexpr int kLongestUseSeconds = 20;

std::string message;
std::array<struct sigaction, NSIG> previous;
stack_t previous_stack;

[[noreturn]] void give_up() {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  _exit(kBadUsage);
}

void on_fault(int signal) {
  if (hdf5::this_thread_is_inside()) give_up();
  sigaction(signal, &previous[signal], nullptr);
  raise(signal);
}

void on_tick(int /*signal*/) {
  static std::atomic<std::uint64_t> last_use = 0;
  static std::atomic<int> seconds = 0;
  const std::uint64_t use = hdf5::current_use();
  if (last_use.exchange(use) != use || use == 0) seconds = 0;
  if (++seconds > kLongestUseSeconds) give_up();
}

void install(int signal, void (*handler)(int)) {
  struct sigaction action {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  sigaction(signal, &action, &previous[signal]);
}

void tick_every(int seconds) {
  const itimerval timer{{seconds, 0}, {seconds, 0}};
  setitimer(ITIMER_VIRTUAL, &timer, nullptr);
}

}  // namespace

DamageGuard::DamageGuard(const std::string& files) {
  message = "verify: " + printable(files) + ": the file is corrupt (the HDF5 library failed on it)\n";
  // A cycle in the file can use up the stack.
  static std::array<char, 1 << 16> spare;
  const stack_t stack{.ss_sp = spare.data(), .ss_size = spare.size()};
  sigaltstack(&stack, &previous_stack);
  for (const int signal : kFaults) install(signal, on_fault);
  install(SIGVTALRM, on_tick);
  tick_every(1);
}

DamageGuard::~DamageGuard() {
  tick_every(0);
  sigaction(SIGVTALRM, &previous[SIGVTALRM], nullptr);
  for (const int signal : kFaults) sigaction(signal, &previous[signal], nullptr);
  sigaltstack(&previous_stack, nullptr);
}

}  // namespace kassay::cli
