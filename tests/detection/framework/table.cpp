#include "framework/table.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace kassay::detection {
namespace {

constexpr std::array kKindNames{"RANGE",  "RACE",  "OVF32", "TAIL",   "VARIANT", "ROUND",  "EMPTY",
                                "STRIDE", "STATE", "PARAM", "POISON", "LOGBASE", "FP8FMT", "ALIGN",
                                "CAUSAL", "ZERO",  "WAVE",  "GRID",   "SENTINEL"};

FamilyResults pooled(const Results& results) {
  FamilyResults all;
  for (const auto& [family, found] : results) {
    all.faults.insert(all.faults.end(), found.faults.begin(), found.faults.end());
    all.rights.insert(all.rights.end(), found.rights.begin(), found.rights.end());
  }
  return all;
}

void print_kind(const char* name, const std::vector<FaultResult>& faults) {
  fmt::print("| {:<8} | {:>6} | {:>16} | {:>18} |\n", name, faults.size(),
             std::ranges::count_if(faults, &FaultResult::caught),
             std::ranges::count_if(faults, &FaultResult::caught_by_allclose));
}

void print_family(const std::string& name, const FamilyResults& found, bool allclose) {
  using std::ranges::count_if;
  fmt::print(
      "| {:<10} | {:>6} | {:>6} | {:>5} | {:>11} | {:>5} | {:>18} | {:>20} |\n", name, found.faults.size(),
      count_if(found.faults, &FaultResult::caught), count_if(found.faults, &FaultResult::named),
      count_if(found.faults, [](const FaultResult& result) { return !result.wrong_cause.empty(); }),
      found.rights.size(),
      count_if(found.rights, [](const RightResult& result) { return !result.rejection.empty(); }),
      allclose ? std::to_string(count_if(found.rights, &RightResult::rejected_by_allclose)) : "not run");
}

}  // namespace

void print_kinds(const Results& results) {
  const std::vector<FaultResult> all = pooled(results).faults;
  fmt::print("\n| Kind     | Faults | Caught by kassay | Caught by allclose |\n|---|--:|--:|--:|\n");
  for (std::size_t kind = 0; kind < kKindNames.size(); ++kind) {
    std::vector<FaultResult> faults = all;
    std::erase_if(faults,
                  [&](const FaultResult& result) { return result.fault->kind != static_cast<Kind>(kind); });
    print_kind(kKindNames[kind], faults);
  }
  print_kind("all", all);
}

void print_families(const Results& results, bool allclose) {
  fmt::print(
      "\n| Family     | Faults | Caught | Named | Wrong cause | Right | Rejected by kassay | Rejected by "
      "allclose |\n"
      "|---|--:|--:|--:|--:|--:|--:|--:|\n");
  for (const auto& [family, found] : results) print_family(family, found, allclose);
  if (results.size() > 1) print_family("all", pooled(results), allclose);
}

}  // namespace kassay::detection
