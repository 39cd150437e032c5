// Faults that hide in one dispatch branch: a right kernel that does damage only where a trigger fires.
#pragma once

#include "framework/host.h"
#include "kassay/harness/call/placement.h"

namespace kassay::detection {

// What a kernel can dispatch on.
struct Situation {
  const Problem& problem;
  const Placement& placement;

  [[nodiscard]] bool is(DType dtype, const char* name = "T") const { return problem.dtype(name) == dtype; }
  [[nodiscard]] Index dim(const char* name) const { return problem.dim(name); }
  [[nodiscard]] double parameter(const char* name) const { return problem.parameters.real(name); }
  [[nodiscard]] bool has_gaps(const char* tensor) const {
    const Layout& layout = placement.layouts.at(tensor);
    return layout.extent() > element_count(layout.shape);
  }
};

// Multiplies the elements of an output for which `where` holds, given their first and last index.
struct Damage {
  const char* output;
  float factor;
  std::function<bool(const kassay_call*, Index row, Index column)> where;
};

struct NarrowFault {
  std::string report;  // the public one whose configuration gives the trigger
  std::string op;
  std::function<bool(const Situation&)> trigger;
  Damage damage;
};

std::vector<NarrowFault> narrow_faults();
// Prints what catches each fault, where --explore gets so many cases. False if the standard suite misses
// one. An empty `family` is all.
bool hunt_narrow_faults(const std::string& family, int seeds, int draws);

}  // namespace kassay::detection
