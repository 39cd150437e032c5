// How a case's tensors lie in memory, and how its kernel is called.
#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include "kassay/harness/call/kernel.h"
#include "kassay/reference/op/problem.h"

namespace kassay {

// The case cannot run here. The message is the reason that the report shows.
struct Skipped : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Of one rank's slice, in elements. Addresses rise with the logical index.
struct Layout {
  Shape shape, strides;
  Index offset = 0;  // from an aligned address

  // From the first element to one past the last.
  [[nodiscard]] Index extent() const;
};

struct Placement {
  std::map<std::string, Layout> layouts;       // of every input and output
  std::map<std::string, std::string> aliases;  // output → the input whose memory it takes
  Index calls = 1;
  int delay_microseconds = 0;
  bool graph = false;
  bool far_gaps_checked = true;  // If not, the gaps of a huge tensor are checked only beside its rows.
};

// From a case's run settings; those that are absent are plain. Throws InputError.
Placement place(const Problem& problem, const Values& settings);
// Adds the aliases that the kernel declares. Throws Skipped if it cannot be called as the placement asks.
Placement adapt(Placement placement, const Problem& problem, const Kernel& kernel);

}  // namespace kassay
