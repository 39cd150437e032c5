// `verify` and `verify bench` under mpirun or srun.
#include <fmt/core.h>
#include <unistd.h>

#include <array>

#include "kassay/compare/report/json.h"
#include "kassay/compare/report/unlisted.h"
#include "kassay/compare/report_text.h"
#include "kassay/device/discovery.h"
#include "kassay/harness/plan/shard.h"
#include "kassay/harness/process/rank_process.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"
#include "kassay/verify/commands/commands.h"
#include "kassay/verify/commands/run.h"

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
  // A Python kernel reaches its GPU through PyTorch, which may see some that no back end here does.
  if (!arguments.kernel.empty() || wanted == "cpu" || wanted.find(':') != std::string::npos) return wanted;
  std::vector<device::DeviceInfo> gpus = device::list_devices();
  const auto platform =
      arguments.plugin.empty() ? std::nullopt : std::optional(load_users_plugin(arguments.plugin).platform);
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
  explicit RankedRun(RunFiles& files)
      : files_(files),
        arguments_(files.arguments()),
        ranks_([this](Ranks& joined, const std::string& request) { return run_collective(joined, request); }),
        local_rank_(find_local_rank(ranks_)),
        worker_(agreed_task()) {}

  int run() {
    const Shard shard = make_shard(worker_.jobs(), arguments_.shard_index, arguments_.shard_count);
    const std::string plan =
        fmt::format("{} {} {}/{}", shard.plan, worker_.info().device.architecture, shard.index, shard.count);
    if (std::ranges::count(ranks_.all_gather(plan), plan) != ranks_.world())
      throw InputError(
          "the ranks differ in their cases, --shard or device; with --no-mpi each runs on its own");
    std::vector<Index> spread, shared;
    for (const Index job : shard.positions)
      (runs_on_all_ranks(arguments_, *worker_.jobs()[job].op) ? shared : spread).push_back(job);
    if (ranks_.rank() == 0) {
      check_report_paths(arguments_);
      reporter_.emplace(start_report(arguments_, worker_, shard,
                                     shared.empty() ? "" : fmt::format(" on {} ranks", ranks_.world())));
    }

    try {
      run_spread(deal(worker_.jobs(), spread, ranks_.world()).at(ranks_.rank()));
      const std::vector<const Op*> explored = explored_ops(arguments_.selection, worker_.info());
      explore_apart(explored);
      for (const Op* op : reporter_ ? selected_ops(arguments_.selection) : std::vector<const Op*>())
        add_stand_ins(arguments_, worker_, *op, *reporter_);
      worker_.stop();  // A GPU may admit one process only.
      for (const Index job : shared) run_shared(worker_.jobs()[job], std::to_string(job));
      explore_together(explored);
      if (reporter_) {
        sort_cases();
        look_into_failures(arguments_, worker_, shard, reporter_->report());
      }
    } catch (const RankLost& lost) {
      fmt::print(stderr, "verify: {}\n", printable(lost.what()));
      return finish(arguments_.selection.explore > 0) == kFailed ? kFailed : lost.exit_status();
    } catch (const Interrupted&) {
      finish(true);
      throw;
    }
    const int status = std::stoi(ranks_.all_gather(std::to_string(finish())).front());
    ranks_.leave();
    return status;
  }

 private:
  // Each rank may have drawn a seed of its own.
  WorkerTask agreed_task() {
    if (arguments_.selection.explore > 0)
      files_.set_seed(std::stoull(ranks_.all_gather(std::to_string(arguments_.selection.seed)).front()));
    return task_on_device(local_rank_, nullptr);
  }

  [[nodiscard]] WorkerTask task_on_device(Index local_rank, Ranks* joined) const {
    WorkerTask task = make_task(arguments_, files_, joined);
    task.open = [this, local_rank] {
      Arguments own = arguments_;
      own.local_rank = local_rank;
      own.device = device_for(arguments_, local_rank);
      return make_task(own, files_).open();
    };
    return task;
  }

  // In the child that holds MPI. The request is the local rank, the seed, and a job's number or a
  // drawn case's id.
  std::string run_collective(Ranks& joined, const std::string& request) {
    const std::vector<std::string> words = split(request, ' ');
    files_.set_seed(std::stoull(words.at(1)));
    const WorkerTask task = task_on_device(std::stoll(words.at(0)), &joined);
    if (!collective_target_) {
      enter(Stage::Opening);
      collective_jobs_ = task.jobs(collective_target_.emplace(task.open()).info());
    }
    const std::string& which = words.at(2);
    const Job job = contains(which, '/') ? task.job_of(parse_case(which), collective_target_->info())
                                         : collective_jobs_.at(std::stoull(which));
    return to_json(run_job(*collective_target_, job, task.options));
  }

  void run_spread(const std::vector<Index>& own) {
    for (const Index job : own) {
      if (reporter_) reporter_->begin_case(worker_.jobs()[job].id);
      keep(worker_.run(job));
    }
    gather_results();
  }

  // Those of `ops` that run on all ranks together, or the others, with their share of the time.
  void explore(const std::vector<const Op*>& ops, bool together, const Explorer::Run& run) {
    std::vector<const Op*> part = ops;
    std::erase_if(part, [&](const Op* op) { return runs_on_all_ranks(arguments_, *op) != together; });
    if (part.empty()) return;
    const auto has_time = for_seconds(arguments_.selection.explore * static_cast<double>(part.size()) /
                                      static_cast<double>(ops.size()));
    make_explorer(arguments_, worker_, part, together ? 0 : ranks_.rank()).explore(run, [&] {
      return together ? ranks_.all_gather(has_time() ? "1" : "0").front() == "1" : has_time();
    });
  }

  void explore_apart(const std::vector<const Op*>& ops) {
    explore(ops, false, [&](const Job& job) {
      if (reporter_) reporter_->begin_case(job.id);
      return keep(run_drawn(worker_, job));
    });
    if (!ops.empty()) gather_results();
  }

  void explore_together(const std::vector<const Op*>& ops) {
    explore(ops, true, [&](const Job& job) { return run_shared(job, job.id); });
  }

  Status keep(CaseResult result) {
    const Status status = result.status;
    if (reporter_) {
      reporter_->add(std::move(result));
    } else {
      kept_.push_back(to_json(result));
    }
    return status;
  }

  void gather_results() {
    for (const std::string& lines : ranks_.all_gather(join(std::exchange(kept_, {}), "\n"))) {
      if (!reporter_) break;
      for (const std::string& line : split(lines, '\n')) reporter_->add(case_result_from_json(line));
    }
  }

  Status run_shared(const Job& job, const std::string& which) {
    CaseResult result = job.blank_result();
    const std::string own_device = " --device " + worker_.info().device.name;
    std::string repro = fmt::format("mpirun -n {} {}", ranks_.world(), result.repro);
    repro.replace(repro.find(own_device), own_device.size(), " --device " + arguments_.device);
    const auto add_result = [&] {
      result.repro = repro;
      result.tags = job.tags;
      if (reporter_) reporter_->add(result);
    };
    if (reporter_) reporter_->begin_case(result.id);
    try {
      result = case_result_from_json(
          ranks_.serve(fmt::format("{} {} {}", local_rank_, arguments_.selection.seed, which),
                       arguments_.timeout.value_or(default_timeout(worker_.info()))));
    } catch (const RankLost& lost) {
      result = outcome_of(lost.mishap, result);
      add_result();
      throw;
    }
    add_result();
    return result.status;
  }

  void sort_cases() {
    std::map<std::string, std::size_t> positions;
    for (const Job& job : worker_.jobs()) positions.emplace(job.id, positions.size());
    std::ranges::stable_sort(reporter_->report().cases, {}, [&](const CaseResult& result) {
      return is_unlisted(result) ? positions.size() : positions.at(result.id);
    });
  }

  int finish(bool was_stopped = false) {
    if (!reporter_) return kPassed;
    sort_cases();
    const int status = was_stopped ? reporter_->abandon() : reporter_->finish();
    std::fflush(stdout);  // The launcher may end this process as soon as another has ended.
    return status;
  }

  RunFiles& files_;
  const Arguments& arguments_;
  // These two are used in the child of `ranks_`, so they must be there when it is forked.
  std::optional<Target> collective_target_;
  std::vector<Job> collective_jobs_;
  RankProcess ranks_;
  Index local_rank_;
  Worker worker_;
  std::optional<Reporter> reporter_;  // on rank 0
  std::vector<std::string> kept_;     // on the others: results as JSON, until they are gathered
};

}  // namespace

int ranks_command(Arguments given) {
  if (!given.failures_file.empty() || given.in_process)
    throw InputError(
        "--save-failures and --in-process work in one process only: rerun the case without mpirun");
  // The built-in collectives reach their peers through memory, so their ranks stay threads.
  if (!given.plugin.empty() || !given.kernel.empty()) given.selection.processes = launched_processes();
  RunFiles files(std::move(given));
  check_device_name(files.arguments().device);
  catch_interrupts();
  return RankedRun(files).run();
}

}  // namespace kassay::cli
