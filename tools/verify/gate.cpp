#include "kassay/verify/gate.h"

#include <fmt/core.h>

#include <set>

#include "kassay/compare/report/json.h"
#include "kassay/harness/call/digest.h"
#include "kassay/harness/files/text_file.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::cli {
namespace {

constexpr std::size_t kLargestReport = 1 << 30, kLargestList = 16 << 20;  // bytes

template <class Parse>
auto parse_file(const std::string& path, std::size_t most_bytes, Parse parse) {
  const std::string text = read_text_file(path, most_bytes);
  try {
    return parse(text);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", path, error.what()));
  }
}

std::string sorted_list(std::vector<std::string> words) {
  std::ranges::sort(words);
  return join(words, ",");
}

}  // namespace

Report read_report(const std::string& path) {
  return parse_file(path, kLargestReport, [](const std::string& text) {
    Report report = report_from_json(text);
    check_baseline(report);
    return report;
  });
}

std::string describe_selection(const Arguments& arguments, bool gpu) {
  const Selection& selection = arguments.selection;
  std::string text = arguments.command == Command::Check ? "check " : selection.bench ? "bench " : "";
  if (!arguments.cases_file.empty()) text += "file ";
  if (!selection.cases.empty()) return text + "--case " + digest_of(sorted_list(selection.cases));
  text += "--op " + sorted_list(selection.ops);
  if (selection.model) {
    std::vector<std::string> ids;
    for (const Case& c : selection.model->cases) ids.push_back(c.id());
    text += " --model " + digest_of(sorted_list(ids));
  }
  if (selection.bench && !selection.suite) {
    text += gpu ? " on a GPU" : "";
  } else if (arguments.cases_file.empty()) {
    text += " --suite " + suite_names()[static_cast<std::size_t>(selected_suite(selection, gpu))];
  }
  if (!selection.dtypes.empty()) text += " --dtype " + sorted_list(selection.dtypes);
  if (!selection.skip.empty()) text += " --skip " + sorted_list(selection.skip);
  // A parameter is part of an id.
  for (const auto& [name, value] : selection.parameters) text += fmt::format(" --set {}={}", name, value);
  if (!arguments.judging.policy.convention.empty())
    text += " --convention " + arguments.judging.policy.convention;
  return text;
}

Gate::Gate(const Arguments& arguments)
    : arguments_(arguments), options_{.bitwise = arguments.bitwise, .max_slowdown = arguments.max_slowdown} {
  if (arguments.baseline) baseline_ = read_report(*arguments.baseline);
  if (!arguments.known_failures.empty())
    known_ = parse_file(arguments.known_failures, kLargestList, parse_known_failures);
  if (!baseline_ || arguments.accept.empty()) return;
  std::vector<std::string> ops = baseline_->ops();
  for (const Op* op : select_ops({"all"})) ops.push_back(op->name);
  options_.accepted = parse_file(arguments.accept, kLargestList,
                                 [&](const std::string& text) { return parse_accepted(text, ops); });
}

void Gate::apply(Report& report) {
  mark_known_failures(report, known_);
  if (!baseline_) return;
  if (arguments_.command != Command::Merge && arguments_.cases_file.empty()) {
    const Selection& selection = arguments_.selection;
    for (const Case& c : select_cases(selection, report.device.is_gpu()))
      options_.selected.insert(
          make_job(c, 0, selected_parameters(selection, arguments_.judging.policy, c)).id);
  }
  report.gate = compare_with_baseline(report, *baseline_, options_);
  report.gate->baseline = arguments_.baseline.value_or("");
}

bool Gate::can_replace_baseline(const Report& report) const {
  const auto part = [](const Report& run) {
    return run.shard ? std::pair(run.shard->index, run.shard->count) : std::pair<Index, Index>(1, 1);
  };
  if (!baseline_) return true;
  if (report.shard && part(report) != part(*baseline_)) return false;
  const JudgeOptions &now = report.judging, &before = baseline_->judging;
  if ((now.tolerance && !before.tolerance) || (before.statistics && !now.statistics)) return false;
  // Under the same flags, a case that is gone has left the suite.
  std::set<std::string_view> ran;
  for (const CaseResult& result : report.cases) ran.insert(result.id);
  return report.selection == baseline_->selection ||
         std::ranges::all_of(baseline_->cases, [&](const CaseResult& old) { return ran.contains(old.id); });
}

}  // namespace kassay::cli
