#include "kassay/verify/run_command.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/harness/call/bench.h"
#include "kassay/harness/call/digest.h"
#include "kassay/harness/overlap.h"
#include "kassay/harness/plan/shard.h"
#include "kassay/harness/shrink.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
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
  return command + judging_flags(arguments.judging);
}

}  // namespace

WorkerTask make_task(const Arguments& arguments, const RunFiles& files, Ranks* ranks) {
  if (!arguments.kernel.empty() && !arguments.open_kernel) {
    throw InputError(
        "--kernel comes with the Python package: pip install it, and use the verify that it brings");
  }
  const auto open = [&arguments] {
    return arguments.kernel.empty() ? open_target(arguments.device, arguments.plugin)
                                    : arguments.open_kernel(arguments);
  };
  const auto jobs = [&arguments, &files](const TargetInfo& target) {
    return files.jobs(target, rerun_command(arguments, target));
  };
  // Nothing runs beside a kernel that is being timed or debugged, or beside other ranks.
  const bool overlaps = arguments.command == Command::Run && !arguments.in_process && ranks == nullptr;
  const auto overlap = overlaps ? std::make_shared<Overlap>() : nullptr;
  const auto run = [&arguments, &files, ranks, overlap](Target& target, const Job& job,
                                                        const Watchdog& watchdog) {
    RunOptions options{arguments.judging, watchdog, {keep_digests}, ranks, overlap.get()};
    files.inspect_with(options);
    return arguments.command == Command::Bench ? bench_job(target, job, options)
                                               : run_job(target, job, options);
  };
  const auto job_of = [&arguments](const Case& c, const TargetInfo& target) {
    Selection only = arguments.selection;
    only.cases = {c.id()};
    Job job = select_jobs(only, arguments.judging.policy, target, rerun_command(arguments, target)).front();
    job.named = false;
    return job;
  };
  return {open, jobs, run, arguments.timeout, arguments.in_process, job_of, {}, overlap};
}

Report heading(const Arguments& arguments, const TargetInfo& target, const std::vector<std::string>& ops) {
  const Selection& selection = arguments.selection;
  Report report{.seed = selection.seed,
                .device = target.device,
                .kernels = target.kernels,
                .judging = arguments.judging,
                .parameters = selection.parameters,
                .preset = describe_preset(arguments.judging.policy, select_ops(ops)),
                .selection = describe_selection(arguments, target.gpu)};
  if (selection.cases.empty() && arguments.cases_file.empty() && (selection.suite || !selection.bench)) {
    report.suite = suite_names()[static_cast<std::size_t>(selected_suite(selection, target.gpu))];
  }
  return report;
}

Reporter start_report(const Arguments& arguments, const Worker& worker, const Shard& shard,
                      const std::string& remark) {
  const std::vector<Job>& jobs = worker.jobs();
  std::vector<std::string> all_ops, ops;
  for (const Job& job : jobs) all_ops.push_back(job.op->name);
  for (const Index job : shard.positions) ops.push_back(all_ops[job]);
  Report report = heading(arguments, worker.info(), all_ops);
  report.selection += remark;
  if (arguments.sharded) report.shard = shard;
  Reporter reporter(arguments, std::move(report), ops);
  for (Index job = 0; job < std::ssize(jobs); ++job) {
    if (!std::ranges::binary_search(shard.positions, job))
      reporter.gate().leave_to_another_shard(jobs[job].id);
  }
  return reporter;
}

int run_command(const Arguments& given) {
  RunFiles files(given);
  const Arguments& arguments = files.arguments();
  check_device_name(arguments.device);
  check_report_paths(arguments);
  catch_interrupts();

  Worker worker(make_task(arguments, files));
  const Shard shard = make_shard(worker.jobs(), arguments.shard_index, arguments.shard_count);
  Reporter reporter = start_report(arguments, worker, shard);
  try {
    for (std::size_t i = 0; i < shard.positions.size(); ++i) {
      const std::size_t job = shard.positions[i];
      const auto next =
          i + 1 < shard.positions.size() ? std::optional<std::size_t>(shard.positions[i + 1]) : std::nullopt;
      reporter.begin_case(worker.jobs()[job].id);
      reporter.add(files.noted(worker.jobs()[job], worker.run(job, next)));
    }
    // With no worker, a smaller case that crashed would take the report with it.
    if (arguments.command == Command::Run && !arguments.in_process) {
      const RunCase run = [&](const Case& c, double seconds) { return worker.run(c, seconds); };
      shrink_failures(reporter.report(), run, arguments.shrink_seconds);
    }
  } catch (const Interrupted&) {
    reporter.finish();
    throw;
  }
  const int status = reporter.finish();
  files.finish();
  return status;
}

}  // namespace kassay::cli
