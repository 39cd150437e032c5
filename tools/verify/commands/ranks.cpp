// `verify` and `verify bench` under mpirun or srun.
#include <fmt/core.h>
#include <unistd.h>

#include <array>

#include "kassay/compare/report/json.h"
#include "kassay/compare/report_text.h"
#include "kassay/device/discovery.h"
#include "kassay/harness/process/rank_process.h"
#include "kassay/harness/plan/shard.h"
#include "kassay/harness/shrink.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"
#include "kassay/verify/commands/commands.h"
#include "kassay/verify/run_command.h"

namespace kassay::cli {
namespace {

// Among the ranks of this machine.
Index find_local_rank(Ranks& ranks) {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  const std::vector<std::string> hosts = ranks.all_gather(name.data());
  return std::count(hosts.begin(), hosts.begin() + ranks.rank(), name.data());
}

// The ranks of a machine take its GPUs in turn, unless --device names one. Only a child may call this.
std::string device_for(const Arguments& arguments, Index local_rank) {
  const std::string& wanted = arguments.device;
  if (wanted == "cpu" || wanted.find(':') != std::string::npos) return wanted;
  std::vector<device::DeviceInfo> gpus = device::list_devices();
  const auto platform =
      arguments.plugin.empty() ? std::nullopt : std::optional(load_plugin(arguments.plugin).platform);
  std::erase_if(gpus, [&](const device::DeviceInfo& found) {
    return !is_gpu(found) || found.platform != platform.value_or(found.platform) ||
           (wanted != "auto" && wanted != found.architecture);
  });
  if (gpus.empty()) return wanted;
  const std::string architecture = gpus.front().architecture;
  std::erase_if(gpus, [&](const device::DeviceInfo& found) { return found.architecture != architecture; });
  return gpus[local_rank % gpus.size()].name;
}

class RankedRun {
 public:
  explicit RankedRun(const RunFiles& files)
      : files_(files),
        arguments_(files.arguments()),
        ranks_([this](Ranks& joined, const std::string& request, const Watchdog& watchdog) {
          return run_collective(joined, request, watchdog);
        }),
        local_rank_(find_local_rank(ranks_)),
        worker_(task_on_device(local_rank_, nullptr)) {}

  int run() {
    const Shard shard = make_shard(worker_.jobs(), arguments_.shard_index, arguments_.shard_count);
    const std::string plan =
        fmt::format("{} {} {}/{}", shard.plan, worker_.info().device.architecture, shard.index, shard.count);
    if (std::ranges::count(ranks_.all_gather(plan), plan) != ranks_.world())
      throw InputError(
          "the ranks differ in their cases, --shard or device; with --no-mpi each runs on its own");
    std::vector<Index> spread, shared;
    for (const Index job : shard.positions)
      (is_shared(*worker_.jobs()[job].op) ? shared : spread).push_back(job);
    if (ranks_.rank() == 0) {
      check_report_paths(arguments_);
      reporter_.emplace(start_report(arguments_, worker_, shard,
                                     shared.empty() ? "" : fmt::format(" on {} ranks", ranks_.world())));
    }

    try {
      run_spread(deal(worker_.jobs(), spread, ranks_.world()).at(ranks_.rank()));
      worker_.stop();  // A GPU may admit one process only.
      for (const Index job : shared) run_shared(job);
      if (reporter_) shrink();
    } catch (const RankLost& lost) {
      fmt::print(stderr, "verify: {}\n", printable(lost.what()));
      finish();
      return kFailed;
    } catch (const Interrupted&) {
      finish();
      throw;
    }
    const int status = std::stoi(ranks_.all_gather(std::to_string(finish())).front());
    ranks_.leave();
    return status;
  }

 private:
  // Whether all ranks run the op together.
  [[nodiscard]] bool is_shared(const Op& op) const {
    return op.collective && arguments_.selection.processes > 0;
  }

  [[nodiscard]] WorkerTask task_on_device(Index local_rank, Ranks* joined) const {
    WorkerTask task = make_task(arguments_, files_, joined);
    task.open = [this, local_rank] {
      Arguments own = arguments_;
      own.device = device_for(arguments_, local_rank);
      return make_task(own, files_).open();
    };
    return task;
  }

  // In the child that holds MPI. The request is the local rank and the job.
  std::string run_collective(Ranks& joined, const std::string& request, const Watchdog& watchdog) {
    const std::vector<std::string> numbers = split(request, ' ');
    const WorkerTask task = task_on_device(std::stoll(numbers.at(0)), &joined);
    if (!collective_target_) collective_jobs_ = task.jobs(collective_target_.emplace(task.open()).info());
    return to_json(task.run(*collective_target_, collective_jobs_.at(std::stoull(numbers.at(1))), watchdog));
  }

  void run_spread(const std::vector<Index>& own) {
    std::vector<std::string> results;
    for (const Index job : own) {
      if (reporter_) reporter_->begin_case(worker_.jobs()[job].id);
      CaseResult result = worker_.run(job);
      if (reporter_) {
        reporter_->add(std::move(result));
      } else {
        results.push_back(to_json(result));
      }
    }
    for (const std::string& lines : ranks_.all_gather(join(results, "\n"))) {
      if (!reporter_) break;
      for (const std::string& line : split(lines, '\n')) reporter_->add(case_result_from_json(line));
    }
  }

  void run_shared(Index job) {
    CaseResult result = worker_.jobs()[job].blank_result();
    const std::string own_device = " --device " + worker_.info().device.name;
    std::string repro = fmt::format("mpirun -n {} {}", ranks_.world(), result.repro);
    repro.replace(repro.find(own_device), own_device.size(), " --device " + arguments_.device);
    const auto record = [&] {
      result.repro = repro;
      if (reporter_) reporter_->add(result);
    };
    if (reporter_) reporter_->begin_case(result.id);
    try {
      result =
          case_result_from_json(ranks_.serve(fmt::format("{} {}", local_rank_, job),
                                             arguments_.timeout.value_or(default_timeout(worker_.info()))));
    } catch (const RankLost& lost) {
      result.conclude({{lost.finding}});
      record();
      throw;
    }
    record();
  }

  void sort_cases() {
    std::map<std::string, std::size_t> positions;
    for (const Job& job : worker_.jobs()) positions.emplace(job.id, positions.size());
    std::ranges::sort(reporter_->report().cases, {},
                      [&](const CaseResult& result) { return positions.at(result.id); });
  }

  void shrink() {
    if (arguments_.command != Command::Run) return;
    sort_cases();
    const RunCase run = [&](const Case& c, double seconds) {
      return is_shared(*c.op) ? CaseResult() : worker_.run(c, seconds);
    };
    shrink_failures(reporter_->report(), run, arguments_.shrink_seconds);
  }

  int finish() {
    if (!reporter_) return kPassed;
    sort_cases();
    const int status = reporter_->finish();
    std::fflush(stdout);  // The launcher may end this process as soon as another has ended.
    return status;
  }

  const RunFiles& files_;
  const Arguments& arguments_;
  // These two are used in the child of `ranks_`, so they must be there when it is forked.
  std::optional<Target> collective_target_;
  std::vector<Job> collective_jobs_;
  RankProcess ranks_;
  Index local_rank_;
  Worker worker_;
  std::optional<Reporter> reporter_;  // on rank 0
};

}  // namespace

int ranks_command(Arguments given) {
  if (!given.failures_file.empty() || given.in_process)
    throw InputError(
        "--save-failures and --in-process work in one process only: rerun the case without mpirun");
  // The built-in collectives reach their peers through memory, so their ranks stay threads.
  if (!given.plugin.empty() || !given.kernel.empty()) given.selection.processes = launched_processes();
  const RunFiles files(std::move(given));
  check_device_name(files.arguments().device);
  catch_interrupts();
  return RankedRun(files).run();
}

}  // namespace kassay::cli
