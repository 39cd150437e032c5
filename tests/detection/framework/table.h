// The figures of a detection run, as Markdown tables.
#pragma once

#include <map>

#include "framework/examination.h"

namespace kassay::detection {

struct FamilyResults {
  std::vector<FaultResult> faults;
  std::vector<RightResult> rights;
};
using Results = std::map<std::string, FamilyResults>;

void print_kinds(const Results& results);
void print_families(const Results& results, bool allclose);

}  // namespace kassay::detection
