// Whatever ends a case before its verdict, and whose fault that is.
#pragma once

#include <stdexcept>
#include <string>

#include "kassay/compare/report/report.h"
#include "kassay/harness/process/activity.h"

namespace kassay {

// The user pressed Ctrl-C, or the program was told to end. It ends the run, and no case is blamed.
struct Interrupted : std::runtime_error {
  explicit Interrupted(const std::string& why = "interrupted") : std::runtime_error(why) {}
};

struct Mishap {
  enum class Kind : std::uint8_t {
    Declined,     // The case is not for this kernel.
    Invalid,      // The case cannot be made, or is too large for this machine.
    Failure,      // The kernel reported one, or broke the rules of the call.
    DeviceError,  // as the device's runtime reports it
    Exception,    // any other
    Crash,        // The worker died of a signal that a bug gives.
    Ended,        // It exited, or was killed.
    Timeout
  };

  Kind kind = Kind::Exception;
  std::string message;
  Stage stage = current_stage();
  Thread thread = Thread::Main;
};

// For the exception that is being handled. Throws it again if it ends the whole run.
Mishap current_mishap();

// `blank` with the status, the reason and the blame that the mishap gives it.
CaseResult outcome_of(const Mishap& mishap, CaseResult blank = {});

}  // namespace kassay
