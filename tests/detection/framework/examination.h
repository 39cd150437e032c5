// Runs one specimen through the harness, in a worker process, and through a plain allclose test beside it.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "framework/specimen.h"

namespace kassay::detection {

struct Terms {
  int seeds = 1;
  bool thorough = false;  // Every case is run, not just those up to the first that explains the fault.
  bool allclose = false;
};

struct FaultResult {
  const Fault* fault;
  bool caught = true, named = true;  // on every seed
  bool caught_by_allclose = true;
  std::string message;      // of the failure that names it, or else of the first
  std::string wrong_cause;  // a message that names another cause
};

struct RightResult {
  const Right* right;
  int passed = 0;
  std::string rejection;  // the first
  bool rejected_by_allclose = false;
  std::set<std::string> weak_cases;
};

FaultResult examine(const Fault& fault, const std::string& device, const Terms& terms);
RightResult examine(const Right& right, const std::string& device, const Terms& terms);

}  // namespace kassay::detection
