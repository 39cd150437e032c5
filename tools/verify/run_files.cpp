#include "kassay/verify/run_files.h"

#include <fmt/core.h>

#include "kassay/compare/report_text.h"
#include "kassay/harness/files/golden.h"
#include "kassay/harness/files/reading_process.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"
#include "kassay/verify/reporter.h"

namespace kassay::cli {

GivenFiles given_files(const Arguments& arguments) {
  std::vector<std::string> known;
  for (const Op* op : select_ops(arguments.selection.ops)) {
    for (const auto& names : {names_of(op->inputs), names_of(op->outputs), names_of(op->parameters)})
      known.insert(known.end(), names.begin(), names.end());
  }
  for (const auto& [ours, theirs] : arguments.names) {
    if (contains(known, ours)) continue;
    if (contains(known, theirs))
      throw InputError(fmt::format("--name takes our name first: {}={}", theirs, ours));
    throw_unknown("tensor or parameter in --name:", ours, known);
  }
  const ReadOptions reading = with_selection(
      {.max_tensor_bytes = arguments.max_size, .names = arguments.names, .convert = arguments.convert},
      arguments.selection);
  std::vector<std::string> paths{arguments.cases_file};
  paths.insert(paths.end(), arguments.more_files.begin(), arguments.more_files.end());
  return {sources_of(paths, reading), reading};
}

std::list<RunFiles::Replayed> RunFiles::open_replayed(const GivenFiles& given,
                                                      const Announce& announce) const {
  std::list<Replayed> files;
  for (const NamedCases& named : name_cases(given.sources, arguments_.selection, given.reading, announce)) {
    announce(named.source.name());
    files.push_back({named, CaseFile(named.source, named.selection, given.reading)});
  }
  return files;
}

RunFiles::RunFiles(Arguments given) : arguments_(std::move(given)) {
  Selection& selection = arguments_.selection;
  Policy& policy = arguments_.judging.policy;
  if (arguments_.cases_file.empty()) {
    check_selection(selection, policy);
  } else {
    const GivenFiles files = given_files(arguments_);
    // This process reads only what the child has survived. The worker reads the tensors.
    read_in_child([&](const ParentLink& parent) {
      const std::list<Replayed> trial =
          open_replayed(files, [&](const std::string& name) { parent.turn_to(name); });
      const Policy first = trial.front().file.policy(policy);
      std::vector<const Op*> ops;
      for (const auto& [named, file] : trial) {
        parent.turn_to(named.source.name());
        if (const Policy own = file.policy(policy);
            own.convention != first.convention || own.allow != first.allow)
          throw InputError(named.source.name() +
                           ": it has another --convention or --allow than the first file; run it alone");
        validate_replay(file, named.selection, first);
        for (const CaseFile::Entry& entry : file.entries()) ops.push_back(entry.op);
      }
      check_overrides(selection.parameters, ops);
      if (selection.cases.empty() && !ops.empty()) require_names_used(files.reading);
    });
    replayed_ = open_replayed(files, [](const std::string&) {});
    policy = replayed_.front().file.policy(policy);
    selection.seed = replayed_.front().file.reader().header().seed;
  }
  if (!arguments_.failures_file.empty())
    failures_.emplace(arguments_.failures_file, file_header(selection.seed, policy), arguments_.max_size);
}

Selection RunFiles::selection_for_kernel() const {
  Selection selection = arguments_.selection;
  if (replayed_.empty() || selection.cases.empty()) return selection;
  selection.cases.clear();
  selection.ops.clear();
  for (const auto& [named, file] : replayed_) {
    for (const CaseFile::Entry& entry : file.entries()) selection.ops.push_back(entry.op->name);
  }
  return selection;
}

std::vector<Job> RunFiles::jobs(const TargetInfo& target, const std::string& rerun) const {
  const Selection& selection = arguments_.selection;
  const Policy& policy = arguments_.judging.policy;
  if (replayed_.empty()) return select_jobs(selection, policy, target, rerun);
  std::vector<Job> jobs;
  for (const auto& [named, file] : replayed_) {
    for (Job& job : replay_jobs(file, named.selection, policy, target)) {
      job.repro = fmt::format("{} --golden{}{} --case {}", rerun, file_words(named.source),
                              reading_flags(arguments_, *job.op), shell_word(job.id));
      job.id = named.labels.at(job.id);
      jobs.push_back(std::move(job));
    }
  }
  return jobs;
}

void RunFiles::inspect_with(RunOptions& options) const {
  if (!failures_) return;
  options.inspectors.emplace_back(
      [this](const JudgedCall& call, CaseResult& result) { failures_->keep_outputs(call, result); });
}

bool RunFiles::finish(const std::vector<Job>& jobs, const Report& report) const {
  if (!failures_) return true;
  try {
    for (const std::string& line : failures_->write(jobs, report)) print_to(stderr, printable(line) + "\n");
    return true;
  } catch (const InputError& error) {
    print_to(stderr, fmt::format("verify: {}\n", printable(error.what())));
    return false;
  }
}

std::string file_words(const Source& source) {
  std::string words;
  for (const std::string& path : source.paths)
    words += " " + shell_word(path.starts_with('-') ? "./" + path : path);
  return words;
}

std::string reading_flags(const Arguments& arguments, const Op& op) {
  std::string flags = arguments.selection.ops == std::vector{op.name} ? " --op " + op.name : "";
  for (const auto& [name, text] : arguments.selection.parameters) {
    const bool is_dtype =
        name.starts_with("dtype.") && op.find_tensor(name.substr(name.find('.') + 1)) != nullptr;
    if (is_dtype || find_named(op.parameters, name) != nullptr)
      flags += " --set " + shell_word(fmt::format("{}={}", name, text));
  }
  for (const auto& [ours, theirs] : arguments.names) flags += " --name " + shell_word(ours + "=" + theirs);
  if (arguments.max_size != kDefaultMaxTensorBytes)
    flags += fmt::format(" --max-size {:.0f}", arguments.max_size);
  return flags;
}

}  // namespace kassay::cli
