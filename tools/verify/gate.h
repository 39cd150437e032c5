// What --baseline, --accept and --known-failures add to a report.
#pragma once

#include "kassay/compare/gate/gate.h"
#include "kassay/compare/gate/known_failures.h"
#include "kassay/verify/arguments.h"

namespace kassay::cli {

// Throws InputError that names the file.
Report read_report(const std::string& path);
// The flags that choose cases, in one form however they were typed.
std::string describe_selection(const Arguments& arguments, bool gpu);

class Gate {
 public:
  // Reads their files. Throws InputError.
  explicit Gate(const Arguments& arguments);

  void leave_to_another_shard(const std::string& id) { options_.in_other_shards.insert(id); }
  void apply(Report& report);
  // False if the baseline would lose cases, or bounds for a plain tolerance, or its statistics.
  [[nodiscard]] bool can_replace_baseline(const Report& report) const;

 private:
  const Arguments& arguments_;
  GateOptions options_;
  std::optional<Report> baseline_;
  std::vector<KnownFailure> known_;
};

}  // namespace kassay::cli
