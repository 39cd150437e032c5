#include "kassay/verify/commands/run.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/compare/report/unlisted.h"
#include "kassay/harness/call/digest.h"
#include "kassay/harness/explore/stand_ins.h"
#include "kassay/harness/plan/shard.h"
#include "kassay/harness/shrink.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"
#include "kassay/verify/commands/commands.h"

namespace kassay::cli {
namespace {

// Everything that decides a case's verdict, but the case.
std::string rerun_command(const Arguments& arguments, const TargetInfo& target) {
  std::string command = arguments.command == Command::Bench ? "verify bench" : "verify";
  command += " --device " + target.device.name;
  if (!arguments.plugin.empty()) command += " --plugin " + shell_word(arguments.plugin);
  if (!arguments.kernel.empty()) command += " --kernel " + shell_word(arguments.kernel);
  if (arguments.selection.seed != 0) command += fmt::format(" --seed {}", arguments.selection.seed);
  if (arguments.timeout) command += fmt::format(" --timeout {}", *arguments.timeout);
  return command + judging_flags(arguments);
}

// With the job of each unlisted case that failed.
std::vector<Job> jobs_behind(const Worker& worker, const Report& report) {
  std::vector<Job> jobs = worker.jobs();
  for (const CaseResult& result : report.cases) {
    if (result.status == Status::Fail && is_unlisted(result))
      jobs.push_back(worker.job_of(parse_case(result.id)));
  }
  return jobs;
}

bool may_have_stand_ins(const Arguments& arguments, const Op& op) {
  return arguments.command == Command::Run && arguments.cases_file.empty() &&
         arguments.selection.cases.empty() && !runs_on_all_ranks(arguments, op);
}

void run_listed(const Arguments& arguments, Worker& worker, const Shard& shard, Reporter& reporter) {
  for (std::size_t i = 0; i < shard.positions.size(); ++i) {
    const std::size_t job = shard.positions[i];
    const auto next =
        i + 1 < shard.positions.size() ? std::optional<std::size_t>(shard.positions[i + 1]) : std::nullopt;
    reporter.begin_case(worker.jobs()[job].id);
    reporter.add(worker.run(job, next));
    const Op& op = *worker.jobs()[job].op;
    if (!next || worker.jobs()[*next].op != &op) add_stand_ins(arguments, worker, op, reporter);
  }
}

}  // namespace

void add_stand_ins(const Arguments& arguments, Worker& worker, const Op& op, Reporter& reporter) {
  if (!may_have_stand_ins(arguments, op)) return;
  const auto run = [&](const Case& c) { return worker.run(c, kInfinity); };
  for (CaseResult& result : run_stand_ins(op, worker.jobs(), reporter.report().cases, run))
    reporter.add(std::move(result));
  if (arguments.selection.explore == 0) reporter.release(op.name);
}

Explorer make_explorer(const Arguments& arguments, const Worker& worker, const std::vector<const Op*>& ops,
                       Index rank) {
  return {arguments.selection, ops, worker.info().gpu,
          rank * arguments.shard_count + arguments.shard_index - 1,
          [&worker](const Case& c) { return worker.job_of(c); }};
}

CaseResult run_drawn(Worker& worker, const Job& job) {
  CaseResult result = worker.run(job.source.value(), kInfinity);
  result.tags = job.tags;
  return result;
}

void look_into_failures(const Arguments& arguments, Worker& worker, const Shard& shard, Report& report) {
  constexpr double kSecondsForFreshCase = 20;
  arrange_unlisted(report.cases);
  if (arguments.command == Command::Bench) return cross_examine(report);
  // The other ranks do not take part.
  const auto can_run = [&](const Op& op) { return !runs_on_all_ranks(arguments, op); };
  Retrials retrials{.again = [&](std::size_t index, const Suspects& suspects) {
    if (index >= shard.positions.size()) {
      const Case c = parse_case(report.cases[index].id);
      return can_run(*c.op) ? worker.run(c, kInfinity, suspects) : CaseResult();
    }
    const Index job = shard.positions[index];
    return can_run(*worker.jobs()[job].op) ? worker.retry(job, suspects) : CaseResult();
  }};
  // A file's cases have no others like them. With no worker, a new case that crashed would end the run.
  if (!arguments.cases_file.empty() || arguments.in_process) return cross_examine(report, retrials);
  const RunCase run = [&](const Case& c, double seconds, const Suspects& suspects) {
    return can_run(*c.op) ? worker.run(c, seconds, suspects) : CaseResult();
  };
  retrials.fresh = [&](const Case& c, const Suspects& suspects) {
    return run(c, kSecondsForFreshCase, suspects);
  };
  cross_examine(report, retrials);
  shrink_failures(report, run, arguments.shrink_seconds);
}

WorkerTask make_task(const Arguments& arguments, const RunFiles& files, Ranks* ranks) {
  if (!arguments.kernel.empty() && !arguments.open_kernel) {
    throw InputError(
        "--kernel comes with the Python package: pip install it, and use the verify that it brings");
  }
  const auto open = [&arguments, &files] {
    if (arguments.kernel.empty()) return open_target(arguments.device, arguments.plugin);
    Arguments for_kernel = arguments;
    for_kernel.selection = files.selection_for_kernel();
    return arguments.open_kernel(for_kernel);
  };
  const auto jobs = [&arguments, &files](const TargetInfo& target) {
    return files.jobs(target, rerun_command(arguments, target));
  };
  // Nothing runs beside a kernel that is being timed or debugged, or beside other ranks.
  const bool overlaps = arguments.command == Command::Run && !arguments.in_process && ranks == nullptr;
  RunOptions options{.judging = arguments.judging,
                     .parameters = arguments.selection.parameters,
                     .timed = arguments.command == Command::Bench,
                     .inspectors = {keep_digests},
                     .ranks = ranks};
  files.inspect_with(options);
  const auto job_of = [&arguments](const Case& c, const TargetInfo& target) {
    Selection only = arguments.selection;
    only.cases = {c.id()};
    Job job = select_jobs(only, arguments.judging.policy, target, rerun_command(arguments, target)).front();
    job.named = false;
    return job;
  };
  return {open, jobs, options, arguments.timeout, arguments.in_process, job_of, {}, overlaps};
}

Report heading(const Arguments& arguments, const TargetInfo& target, const std::vector<std::string>& ops) {
  const Selection& selection = arguments.selection;
  Report report{.seed = selection.seed,
                .device = target.device,
                .kernels = target.kernels,
                .judging = arguments.judging,
                .parameters = selection.parameters,
                .preset = describe_preset(arguments.judging.policy, select_ops(ops)),
                .selection = describe_selection(arguments, target.gpu),
                .named_ops = named_ops(selection, ops)};
  if (selection.model) {
    report.model = selection.model->title;
    report.lacks = selection.model->lacks;
  }
  if (selection.cases.empty() && arguments.cases_file.empty() && (selection.suite || !selection.bench)) {
    report.suite = suite_names()[static_cast<std::size_t>(selected_suite(selection, target.gpu))];
  }
  if (selection.only_explores()) report.suite = kExploring;
  if (selection.explore > 0) report.selection += " --explore";
  return report;
}

Reporter start_report(const Arguments& arguments, const Worker& worker, const Shard& shard,
                      const std::string& remark) {
  const std::vector<Job>& jobs = worker.jobs();
  std::vector<std::string> all_ops, ops;
  for (const Job& job : jobs) all_ops.push_back(job.op->name);
  for (const Index job : shard.positions) ops.push_back(all_ops[job]);
  const std::vector<const Op*> explored = explored_ops(arguments.selection, worker.info());
  for (const Op* op : explored) all_ops.push_back(op->name);
  Report report = heading(arguments, worker.info(), all_ops);
  report.selection += remark;
  if (arguments.sharded) report.shard = shard;
  std::vector<std::string> elsewhere;
  for (Index job = 0; job < std::ssize(jobs); ++job) {
    if (std::ranges::binary_search(shard.positions, job)) continue;
    elsewhere.push_back(jobs[job].id);
    if (!worker.info().conventions.contains(all_ops[job])) continue;
    for (NamedOps& named : report.named_ops) named.in_other_shards |= contains(named.ops, all_ops[job]);
  }
  Reporter reporter(arguments, std::move(report), ops);
  for (const std::string& id : elsewhere) reporter.gate().leave_to_another_shard(id);
  for (const Job& job : jobs) {
    if (may_have_stand_ins(arguments, *job.op)) reporter.hold(job.op->name);
  }
  for (const Op* op : explored) reporter.hold(op->name);
  return reporter;
}

int run_command(const Arguments& given) {
  const RunFiles files(given);
  const Arguments& arguments = files.arguments();
  check_device_name(arguments.device);
  check_report_paths(arguments);
  catch_interrupts();

  Worker worker(make_task(arguments, files));
  const Shard shard = make_shard(worker.jobs(), arguments.shard_index, arguments.shard_count);
  Reporter reporter = start_report(arguments, worker, shard);
  try {
    run_listed(arguments, worker, shard, reporter);
    const auto run = [&](const Job& job) {
      reporter.begin_case(job.id);
      reporter.add(run_drawn(worker, job));
      return reporter.report().cases.back().status;
    };
    make_explorer(arguments, worker, explored_ops(arguments.selection, worker.info()))
        .explore(run, for_seconds(arguments.selection.explore));
    look_into_failures(arguments, worker, shard, reporter.report());
  } catch (const std::exception&) {
    reporter.abandon();
    files.finish(jobs_behind(worker, reporter.report()), reporter.report());
    throw;
  }
  const int status = reporter.finish();
  return files.finish(jobs_behind(worker, reporter.report()), reporter.report()) || status == kFailed
             ? status
             : kBadUsage;
}

}  // namespace kassay::cli
