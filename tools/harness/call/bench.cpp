#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "kassay/harness/call/calls.h"
#include "kassay/harness/call/launcher.h"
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
// What it leaves in each set is judged; a call that a later one of its sample writes over cannot be.
class Bench final : public CallSeries {
 public:
  explicit Bench(const Plan& plan)
      : plan_(plan),
        group_(plan.group),
        gpu_(is_gpu(plan.device.info())),
        copy_bytes_(gpu_ ? 512 << 20 : 16 << 20),
        launcher_(plan),
        first_rank_(group_.local_ranks(plan.problem).front()) {
    const double wanted = gpu_ ? std::ceil(kRotationBytes / std::max(plan.problem.bytes(), 1.0)) : 1;
    const auto count = static_cast<Index>(std::min(wanted, kMostSets));
    // A second round would read small tensors from the cache, and its own result if it works in place.
    may_repeat_ = wanted <= kMostSets && plan.placement.aliases.empty();
    require_memory(plan.device, group_, plan.problem, plan.placement, count + 1);
    problem_ = materialised(plan.problem, group_);
    pristine_.emplace(plan.device, group_, problem_, plan.placement).load(problem_, Poison::NaN);
    for (Index i = 0; i < count; ++i) sets_.emplace_back(plan.device, group_, problem_, plan.placement);
    copied_ = plan.device.allocate(2 * copy_bytes_);
    launcher_.stream(first_rank_).fill(copied_.get(), 0x9E3779B9, 2 * copy_bytes_);
  }

  [[nodiscard]] bool done() const override { return sample_ == kSamples; }
  [[nodiscard]] bool samples_gaps() const override { return sets_.front().samples_gaps(); }
  std::vector<Call> next() override { return std::exchange(opened_, true) ? take_sample() : open(); }

  [[nodiscard]] std::optional<Timing> timing() const override {
    if (!done()) return std::nullopt;
    Problem given = problem_;
    for (const std::string& output : launcher_.omitted()) given.outputs.erase(output);
    return Timing{seconds_, copy_rates_, given.bytes(), given.flops()};
  }

 private:
  // One call on every set, because a cache may go by the address.
  std::vector<Call> open() {
    const std::optional<Problem> decoy = decoy_for(plan_, kLargestDecoy);
    const Problem& problem = decoy ? *decoy : problem_;
    for (Workset& set : sets_) set.fill_far_gaps(Poison::Finite);
    sets_.front().load(problem, Poison::Finite);
    launcher_.run_ranks([&](int rank) {
      for (std::size_t i = 1; i < sets_.size(); ++i)
        sets_[i].enqueue_copy_from(rank, launcher_.stream(rank), sets_.front());
      launcher_.enqueue_workspace_poison(rank, Poison::Finite);
      for (const Workset& set : sets_) launcher_.enqueue(rank, set);
    });
    std::vector<Call> calls;
    for (std::size_t i = 0; i < sets_.size(); ++i) {
      std::optional<Observed> observed = news_in(sets_[i], problem, Poison::Finite, true);
      if (!observed) continue;
      const std::string when = i == 0 ? kFirstCall : fmt::format("in call {}", i + 1);
      calls.push_back(
          {decoy ? 1 : 0, problem, *std::move(observed), when + (decoy ? ", on other data" : ""), true});
    }
    known_.reset();
    for (Workset& set : sets_) set.fill_far_gaps(Poison::NaN);
    return calls;
  }

  std::vector<Call> take_sample() {
    restore();
    const double rate = copy_rate(), seconds = time_calls();
    launcher_.forbid_declining();
    if (sample_++ < 0) {
      choose_rounds(seconds);
    } else {
      copy_rates_.push_back(rate);
      seconds_.push_back(seconds);
    }
    std::vector<Call> calls;
    for (const Workset& set : sets_) {
      // Nothing restores the far gaps, so one look at the end sees what any sample wrote there.
      if (std::optional<Observed> observed = news_in(set, problem_, Poison::NaN, done()))
        calls.push_back({0, problem_, *std::move(observed)});
    }
    return calls;
  }

  // Nothing if the set holds just what the first one on this data did.
  std::optional<Observed> news_in(const Workset& set, const Problem& problem, Poison poison, bool far_gaps) {
    Observed observed = set.unload(problem, poison, launcher_.omitted());
    if (far_gaps) add_new_findings(observed.findings, set.check_far_gaps(poison));
    if (known_ && observed.findings.empty() && same_outputs(*known_, observed)) return std::nullopt;
    if (!known_) known_ = observed;
    return observed;
  }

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

  const Plan& plan_;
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
  bool opened_ = false;
  int sample_ = -kWarmUpSamples;
  std::vector<double> seconds_, copy_rates_;
  std::optional<Observed> known_;
};

}  // namespace

std::unique_ptr<CallSeries> timed_calls(const Plan& plan) { return std::make_unique<Bench>(plan); }

}  // namespace kassay
