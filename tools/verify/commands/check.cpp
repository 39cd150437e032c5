#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <optional>

#include "kassay/compare/diagnosis/cross_examination.h"
#include "kassay/compare/report/json.h"
#include "kassay/harness/files/check_plan.h"
#include "kassay/harness/files/reading_process.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/text.h"
#include "kassay/verify/byte_progress.h"
#include "kassay/verify/commands/commands.h"
#include "kassay/verify/reporter.h"
#include "kassay/verify/run_files.h"

namespace kassay::cli {
namespace {

// From the process that reads and judges to the one that reports.
constexpr char kPlan = 'p', kProgress = 'b', kResult = 'r', kExamined = 'x';

std::string rerun_command(const Arguments& arguments, const CheckedFiles& files, const PlannedCase& c) {
  std::string command = "verify check" + file_words(files.cases);
  if (files.outputs) command += file_words(*files.outputs);
  if (arguments.audit) command += " --audit";
  return command + reading_flags(arguments, *c.op) + judging_flags(arguments) + " --case " + shell_word(c.id);
}

// With a blank result for each case to come.
Report planned_report(const Arguments& arguments, const CheckPlan& plan) {
  Report report{.seed = plan.seed(),
                .device = {.name = arguments.audit ? "audit" : "file", .model = plan.judged_files()},
                .judging = arguments.judging,
                .parameters = arguments.selection.parameters};
  for (const PlannedCase& c : plan.cases()) report.cases.push_back({c.label, c.op->name});
  report.judging.policy = plan.policy();
  report.preset = describe_preset(report.judging.policy, select_ops(report.ops()));
  report.named_ops = named_ops(arguments.selection, report.ops());
  return report;
}

void read_and_judge(const Arguments& arguments, GivenFiles given, const ParentLink& parent) {
  ByteProgress progress(std::chrono::milliseconds(250),
                        [&](double bytes) { parent.send(kProgress, format_bytes(bytes)); });
  given.reading.progress = [&](double bytes) { progress.add(bytes); };
  const CheckPlan plan(given.sources, arguments.selection, given.reading,
                       {.judging = arguments.judging, .partial = arguments.partial, .audit = arguments.audit},
                       [&](const std::string& files) { parent.turn_to(files); });
  Report report = planned_report(arguments, plan);
  parent.send(kPlan, to_json(report));
  report.cases.clear();
  plan.check([&](const CheckedFiles& files, const PlannedCase& c, CaseResult result) {
    result.named = true;
    result.repro = rerun_command(arguments, files, c);
    parent.send(kResult, to_json(report.cases.emplace_back(std::move(result))));
  });
  const auto again = [&](std::size_t index, const Suspects& suspects) {
    return plan.check_again(index, suspects);
  };
  cross_examine(report, {again});
  for (const CaseResult& result : report.cases) {
    if (result.status == Status::Fail) parent.send(kExamined, to_json(result));
  }
}

}  // namespace

int check_command(const Arguments& arguments) {
  check_report_paths(arguments);
  const GivenFiles files = given_files(arguments);
  catch_interrupts();
  std::optional<Reporter> reporter;
  std::vector<CaseResult> planned;
  const auto take = [&](const Channel::Message& message) {
    if (message.kind == kPlan) {
      Report heading = report_from_json(message.body);
      planned = std::exchange(heading.cases, {});
      reporter.emplace(arguments, std::move(heading), ops_of(planned));
    }
    if (message.kind == kResult) reporter->add(case_result_from_json(message.body));
    if (message.kind == kExamined) {
      CaseResult examined = case_result_from_json(message.body);
      const auto earlier = std::ranges::find(reporter->report().cases, examined.id, &CaseResult::id);
      earlier->verdict = std::move(examined.verdict);
    }
    if (!reporter || reporter->report().cases.size() == planned.size()) return;
    const std::string& next = planned[reporter->report().cases.size()].id;
    reporter->begin_case(message.kind == kProgress ? fmt::format("{} read, at {}", message.body, next)
                                                   : next);
  };
  try {
    read_in_child([&](const ParentLink& parent) { read_and_judge(arguments, files, parent); }, take);
  } catch (const std::exception&) {
    if (reporter) reporter->abandon();
    throw;
  }
  return reporter->finish();
}

}  // namespace kassay::cli
