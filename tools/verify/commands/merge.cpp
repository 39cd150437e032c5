#include "kassay/compare/report/merge.h"
#include "kassay/compare/diagnosis/cross_examination.h"
#include "kassay/verify/commands/commands.h"
#include "kassay/verify/reporter.h"

namespace kassay::cli {

int merge_command(const Arguments& arguments) {
  check_report_paths(arguments);
  std::vector<NamedReport> parts;
  parts.reserve(arguments.reports.size());
  for (const std::string& path : arguments.reports) parts.push_back({path, read_report(path)});
  Report merged = merge_reports(parts);
  cross_examine(merged);

  std::vector<CaseResult> cases = std::exchange(merged.cases, {});
  Reporter reporter(arguments, std::move(merged), ops_of(cases));
  for (CaseResult& result : cases) reporter.add(std::move(result));
  return reporter.finish();
}

}  // namespace kassay::cli
