// What varies between an op's cases. The standard suite crosses these axes, and --explore draws from them.
#pragma once

#include "kassay/reference/cases/case.h"

namespace kassay {

// The tag of the cases that come of crossing.
inline constexpr const char* kCrossed = "crossed";

struct Axis {
  enum class Role : std::uint8_t {
    DType,  // of a slot, in the slots' order
    Pattern,
    Model,  // sizes that a model fixes
    Batch,  // sizes that change from call to call
    Option  // Kernels may well decline any level but the first.
  };
  // Levels that stand for each other where two axes meet. Unless it is a dtype or a pattern, a level is
  // settings as in an id: "heads=80,groups=1".
  using Group = std::vector<std::string>;

  Role role;
  std::vector<Group> groups;
  Group rarer;  // only for drawing
};

// "n=768", "n=1024" and so on.
Axis::Group levels(const std::string& setting, const std::vector<Index>& sizes);
// Each level is a group of its own.
Axis axis_of(Axis::Role role, const Axis::Group& levels);

// Those that the op's list declares, and those that follow from the op's declaration.
std::vector<Axis> axes_of(const CaseList& list);
// The case with this level on each axis.
Case case_at(const Op& op, const std::vector<Axis>& axes, const std::vector<std::string>& levels);

// Null unless the setting or parameter is a size or a list of sizes.
const Knob* find_size(const Op& op, std::string_view name);

}  // namespace kassay
