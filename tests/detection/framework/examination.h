// Runs one specimen through the harness, in a worker process, and through a plain allclose test beside it.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "framework/specimen.h"
#include "kassay/reference/cases/case.h"

namespace kassay::detection {

struct Terms {
  int seeds = 1;
  bool thorough = false;  // Every case is run, not just those up to the first that explains the fault.
  bool allclose = false;
  std::string op;  // A right implementation runs this op alone; empty for all of its own.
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
  std::set<std::string> ops_passed;  // with at least one case
  std::string rejection;             // the first
  bool rejected_by_allclose = false;
  std::set<std::string> weak_cases;
};

FaultResult examine(const Fault& fault, const std::string& device, const Terms& terms);
RightResult examine(const Right& right, const std::string& device, const Terms& terms);
// Whether a host kernel gets a verdict on the case, and that is a failure.
bool fails(const Run& run, const Declaration& declaration, const Case& c, std::uint64_t seed);

}  // namespace kassay::detection
