// The second stage of a case: the kernel's calls, and what each left behind.
#pragma once

#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kassay/harness/plan/plan.h"

namespace kassay {

struct Call {
  Index data = 0;   // It ran on Job::problem(data),
  Problem problem;  // which is this, with the inputs of this process's ranks in memory.
  Observed observed;
  std::string when;  // "in the first call", where a failure should say which call it was
  // It comes before the calls that the case is about. It must be right too, but their failure says more.
  bool opening = false;
  std::future<Verdict> early;  // If valid: of the outputs alone, with no diagnosis.
};

inline constexpr const char* kFirstCall = "in the first call";

// A few calls at a time, so that a long series need not be held in memory. Everything here throws Skipped if
// the kernel declines, and KernelFailure or device::DeviceError if it fails.
class CallSeries {
 public:
  virtual ~CallSeries() = default;

  [[nodiscard]] virtual bool done() const = 0;
  // Calls the kernel. Leaves out a call that gave the same bits as one that has been handed out.
  virtual std::vector<Call> next() = 0;
  // Once it is done.
  [[nodiscard]] virtual std::optional<Timing> timing() const { return std::nullopt; }
  // Whether some memory between the tensors' rows goes unchecked.
  [[nodiscard]] virtual bool samples_gaps() const = 0;
};

// The arguments of both outlive the result. `overlap` may be null.
// A decoy, then the case's calls once with each poison.
std::unique_ptr<CallSeries> checking_calls(const Plan& plan, Overlap* overlap);
// A decoy, then timed samples beside a device copy.
std::unique_ptr<CallSeries> timed_calls(const Plan& plan);

}  // namespace kassay
