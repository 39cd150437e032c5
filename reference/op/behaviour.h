// Conventions, allowances and known bugs. Each is an object that an oracle refers to, so the compiler checks
// it.
#pragma once

#include <string>

namespace kassay {

struct Behaviour {
  std::string name;                 // what users type and reports show
  std::string doc;                  // For a known bug: the sentence that the diagnosis prints.
  bool allowed_by_default = false;  // for an allowance
  bool widens_earlier = false;      // A convention that explains whatever one listed before it does.
  // For what is legal by default though it loses accuracy: how much, in plain words for the summary.
  std::string cost;
};

}  // namespace kassay
