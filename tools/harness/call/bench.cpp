#include "kassay/harness/call/bench.h"

#include <algorithm>
#include <chrono>

#include "kassay/harness/omitted_output.h"
#include "kassay/harness/call/repeat.h"

namespace kassay {
namespace {

constexpr int kWarmUpSamples = 3, kSamples = 15;
constexpr double kSampleSeconds = 4e-3;
// Tensors rotate through this much memory on a GPU, which is more than its caches hold.
constexpr double kRotationBytes = 0x1p29;
constexpr double kMostSets = 64;
// A GPU's launch queue holds about a thousand kernels, and a call may be several.
constexpr double kMostCalls = 256;
constexpr double kLeastHeadStart = 2e-3, kMostHeadStart = 0.1;

// A sample restores every set of tensors, times a copy, which also empties the caches, and times the calls.
class Bench {
 public:
  Bench(const PreparedJob& prepared, const Watchdog& watchdog)
      : group_(prepared.group),
        gpu_(is_gpu(prepared.device.info())),
        copy_bytes_(gpu_ ? 512 << 20 : 16 << 20),
        launcher_(prepared.device, group_, prepared.kernel, prepared.problem, prepared.placement, watchdog),
        first_rank_(group_.local_ranks(prepared.problem).front()) {
    const double wanted = gpu_ ? std::ceil(kRotationBytes / std::max(prepared.problem.bytes(), 1.0)) : 1;
    const auto count = static_cast<Index>(std::min(wanted, kMostSets));
    // A second round would read small tensors from the cache, and its own result if it works in place.
    may_repeat_ = wanted <= kMostSets && prepared.placement.aliases.empty();
    require_memory(prepared.device, group_, prepared.problem, prepared.placement, count + 1);
    problem_ = materialised(prepared.problem, group_);
    pristine_.emplace(prepared.device, group_, problem_, prepared.placement).load(problem_, Poison::NaN);
    for (Index i = 0; i < count; ++i)
      sets_.emplace_back(prepared.device, group_, problem_, prepared.placement);
    copied_ = prepared.device.allocate(2 * copy_bytes_);
    launcher_.stream(first_rank_).fill(copied_.get(), 0x9E3779B9, 2 * copy_bytes_);
  }

  // On every set, because a cache may go by the address.
  void run_decoy(const Problem& decoy) {
    sets_.front().load(decoy, Poison::Finite);
    launcher_.run_ranks([&](int rank) {
      for (std::size_t i = 1; i < sets_.size(); ++i)
        sets_[i].enqueue_copy_from(rank, launcher_.stream(rank), sets_.front());
      for (const Workset& set : sets_) launcher_.enqueue(rank, set);
    });
  }

  [[nodiscard]] const Problem& problem() const { return problem_; }

  Timing measure() {
    Timing timing{.bytes = problem_.bytes(), .flops = problem_.flops()};
    for (int sample = -kWarmUpSamples; sample < kSamples; ++sample) {
      restore();
      const double rate = copy_rate(), seconds = time_calls();
      if (sample < 0) {
        choose_rounds(seconds);
      } else {
        timing.copy_rates.push_back(rate);
        timing.seconds.push_back(seconds);
      }
    }
    return timing;
  }

  // What the last sample wrote: the first set, and each other one that is not the same.
  [[nodiscard]] std::vector<Observed> distinct_outputs() const {
    std::vector<Observed> distinct{sets_.front().unload(problem_, Poison::NaN)};
    for (std::size_t i = 1; i < sets_.size(); ++i) {
      Observed observed = sets_[i].unload(problem_, Poison::NaN);
      if (compare_runs(problem_, distinct.front(), observed) || !observed.findings.empty())
        distinct.push_back(std::move(observed));
    }
    return distinct;
  }

 private:
  // Outputs hold NaN again, so a kernel that stops working after its first calls fails.
  void restore() {
    launcher_.run_ranks([&](int rank) {
      for (Workset& set : sets_) set.enqueue_copy_from(rank, launcher_.stream(rank), *pristine_);
    });
  }

  double copy_rate() {
    constexpr int kCopies = 4;
    device::Stream& stream = launcher_.stream(first_rank_);
    if (gpu_) stream.delay(static_cast<int>(kLeastHeadStart * 1e6));
    const double seconds = stream.time([&] {
      for (int i = 0; i < kCopies; ++i) stream.copy(copied_.get() + copy_bytes_, copied_.get(), copy_bytes_);
    });
    return 2.0 * kCopies * static_cast<double>(copy_bytes_) / seconds;
  }

  // Seconds per call on the slowest rank.
  double time_calls() {
    const Index calls = rounds_ * std::ssize(sets_);
    std::vector<double> on_device(launcher_.world()), on_host(launcher_.world());
    launcher_.run_ranks([&](int rank) {
      device::Stream& stream = launcher_.stream(rank);
      // The device waits while the host queues the calls, so that launch time stays out of the figure.
      const double head_start = kLeastHeadStart + 1.5 * launch_seconds_ * static_cast<double>(calls);
      if (gpu_) stream.delay(static_cast<int>(std::min(head_start, kMostHeadStart) * 1e6));
      on_device[rank] = stream.time([&] {
        const auto start = std::chrono::steady_clock::now();
        for (Index call = 0; call < calls; ++call) launcher_.enqueue(rank, sets_[call % std::ssize(sets_)]);
        on_host[rank] = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      });
    });
    launch_seconds_ = std::min(launch_seconds_, std::ranges::max(on_host) / static_cast<double>(calls));
    double slowest = std::ranges::max(on_device);
    for (const std::string& bytes :
         group_.exchange({reinterpret_cast<const char*>(&slowest), sizeof slowest})) {
      double other = 0;
      bytes.copy(reinterpret_cast<char*>(&other), sizeof other);
      slowest = std::max(slowest, other);
    }
    return slowest / static_cast<double>(calls);
  }

  void choose_rounds(double seconds_per_call) {
    if (!may_repeat_) return;
    const double calls = std::min(kSampleSeconds / seconds_per_call, kMostCalls);
    rounds_ = static_cast<Index>(std::ceil(calls / static_cast<double>(sets_.size())));
  }

  RankGroup& group_;
  bool gpu_;
  std::size_t copy_bytes_;
  Launcher launcher_;
  int first_rank_;
  bool may_repeat_ = false;
  Index rounds_ = 1;
  double launch_seconds_ = kMostHeadStart;  // the least that the host has needed for a call
  Problem problem_;
  std::optional<Workset> pristine_;
  std::vector<Workset> sets_;
  device::Memory copied_;
};

CaseResult time_and_judge(Target& target, const Job& job, const RunOptions& options) {
  return attempt_job(target, job, options, [&](const PreparedJob& prepared, CaseResult& result) {
    Bench bench(prepared, options.watchdog);
    if (const auto decoy = decoy_for(job, prepared, false)) bench.run_decoy(*decoy);
    const Timing timing = bench.measure();
    const std::vector<Observed> outputs = bench.distinct_outputs();
    prepared.group.leave_judging_to_leader();

    const Problem problem =
        prepared.group.is_distributed() ? materialised(prepared.problem) : bench.problem();
    const Observed* shown = &outputs.front();
    result.conclude(judge(problem, *shown, prepared.judging));
    for (std::size_t i = 1; i < outputs.size() && result.status == Status::Pass; ++i) {
      Verdict verdict = judge(problem, outputs[i], prepared.judging);
      if (verdict.ok()) continue;
      shown = &outputs[i];
      result.conclude(std::move(verdict));
    }
    result.timing = timing;
    inspect(options, {job, problem, prepared.placement, *shown, prepared.judging}, result);
  });
}

}  // namespace

CaseResult bench_job(Target& target, const Job& job, const RunOptions& options) {
  return run_without_omitted(job, [&](const Job& fitted) { return time_and_judge(target, fitted, options); });
}

}  // namespace kassay
