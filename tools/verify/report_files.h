// The files that a command writes: none may be one that it reads, and no earlier run's report may outlive it.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kassay/compare/report/report.h"
#include "kassay/verify/arguments.h"

namespace kassay::cli {

struct ReportFile {
  std::string path;
  std::string (*format)(const Report&, std::optional<Index> max_skipped);
  bool is_baseline = false;
};

std::vector<ReportFile> report_files(const Arguments& arguments);

// The first thing that a command does. It marks earlier reports at its paths as incomplete, and throws
// InputError if an output is also an input or another output.
void claim_outputs(const Arguments& arguments);
// The same marking for a command line that could not be parsed.
void invalidate_reports_named_in(const std::vector<std::string>& words);
// Throws InputError if a report could not be written where the arguments say.
void check_report_paths(const Arguments& arguments);

// Leaves the file with this report, marked incomplete, or else with nothing. Gives false if it could do
// neither.
bool write_incomplete(const ReportFile& file, Report report);

}  // namespace kassay::cli
