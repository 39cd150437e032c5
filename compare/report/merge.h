// Joins the reports of shards.
#pragma once

#include "kassay/compare/report/report.h"

namespace kassay {

struct NamedReport {
  std::string name;  // for messages
  Report report;
};

// The report that one run of all the cases would have given. Throws InputError, naming the report, for a
// shard that is missing, repeated, incomplete or of another run.
Report merge_reports(const std::vector<NamedReport>& parts);

}  // namespace kassay
