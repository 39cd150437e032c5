#include "kassay/verify/run_files.h"

#include <fmt/core.h>

#include "kassay/compare/report_text.h"
#include "kassay/harness/files/golden.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::cli {

RunFiles::RunFiles(Arguments given) : arguments_(std::move(given)) {
  Selection& selection = arguments_.selection;
  Policy& policy = arguments_.judging.policy;
  if (arguments_.cases_file.empty()) {
    check_selection(selection, policy);
  } else {
    guard_.emplace(arguments_.cases_file);
    replayed_.emplace(arguments_.cases_file, selection, ReadOptions{.max_tensor_bytes = arguments_.max_size});
    policy = replayed_->policy(policy);
    selection.seed = replayed_->reader().header().seed;
  }
  if (!arguments_.failures_file.empty())
    failures_.emplace(arguments_.failures_file, file_header(selection.seed, policy), arguments_.max_size);
}

std::vector<Job> RunFiles::jobs(const TargetInfo& target, const std::string& rerun) const {
  const Selection& selection = arguments_.selection;
  const Policy& policy = arguments_.judging.policy;
  if (!replayed_) return select_jobs(selection, policy, target, rerun);
  std::vector<Job> jobs = replay_jobs(*replayed_, selection, policy, target);
  for (Job& job : jobs) {
    job.repro = fmt::format("{} --golden {}{} --case {}", rerun, shell_word(arguments_.cases_file),
                            reading_flags(arguments_, *job.op), shell_word(job.id));
  }
  return jobs;
}

void RunFiles::inspect_with(RunOptions& options) const {
  if (!failures_) return;
  options.inspectors.emplace_back(
      [this](const JudgedCall& call, CaseResult& result) { failures_->keep_outputs(call, result); });
}

CaseResult RunFiles::noted(const Job& job, CaseResult result) {
  if (failures_) failures_->add(job, result);
  return result;
}

void RunFiles::finish() const {
  if (!failures_) return;
  std::fflush(stdout);
  for (const std::string& line : failures_->write()) fmt::print(stderr, "{}\n", printable(line));
}

std::string reading_flags(const Arguments& arguments, const Op& op) {
  std::string flags = arguments.selection.ops == std::vector{op.name} ? " --op " + op.name : "";
  for (const auto& [name, text] : arguments.selection.parameters) {
    const bool is_dtype =
        name.starts_with("dtype.") && op.find_tensor(name.substr(name.find('.') + 1)) != nullptr;
    if (is_dtype || find_named(op.parameters, name) != nullptr)
      flags += " --set " + shell_word(fmt::format("{}={}", name, text));
  }
  if (arguments.max_size != kDefaultMaxTensorBytes)
    flags += fmt::format(" --max-size {:.0f}", arguments.max_size);
  return flags;
}

}  // namespace kassay::cli
