#include "kassay/harness/bench.h"

#include <algorithm>

namespace kassay {
namespace {

constexpr int kSamples = 15;
constexpr double kSampleSeconds = 4e-3;
// Tensors rotate through this much memory on a GPU, which is more than its caches hold.
constexpr double kRotationBytes = 0x1p29;
constexpr double kMostSets = 64;

class Bench {
 public:
  Bench(const PreparedJob& prepared, const Watchdog& watchdog)
      : gpu_(is_gpu(prepared.device.info())),
        copy_bytes_(gpu_ ? 512 << 20 : 16 << 20),
        launcher_(prepared.device, prepared.kernel, prepared.problem, prepared.placement, watchdog) {
    const auto count = static_cast<Index>(
        gpu_ ? std::min(std::ceil(kRotationBytes / prepared.problem.bytes()), kMostSets) : 1);
    require_memory(prepared.device, prepared.problem, prepared.placement, count);
    problem_ = materialised(prepared.problem);
    for (Index i = 0; i < count; ++i) sets_.emplace_back(prepared.device, problem_, prepared.placement);
    copied_ = prepared.device.allocate(2 * copy_bytes_);
    launcher_.stream(0).fill(copied_.get(), 0x9E3779B9, 2 * copy_bytes_);
  }

  [[nodiscard]] const Problem& problem() const { return problem_; }
  [[nodiscard]] Observed outputs() const { return sets_.front().unload(problem_, Poison::NaN); }

  void load() {
    for (Workset& set : sets_) set.load(problem_, Poison::NaN);
  }

  // Seconds per call on the slowest rank.
  double time_kernel(Index calls) {
    std::vector<double> seconds(launcher_.world());
    launcher_.run_ranks([&](int rank) {
      seconds[rank] = time(launcher_.stream(rank), [&] {
        for (Index call = 0; call < calls; ++call) launcher_.enqueue(rank, sets_[call % std::ssize(sets_)]);
      });
    });
    return *std::ranges::max_element(seconds) / static_cast<double>(calls);
  }

  double copy_rate() {
    constexpr int kCopies = 4;
    device::Stream& stream = launcher_.stream(0);
    return 2.0 * kCopies * static_cast<double>(copy_bytes_) / time(stream, [&] {
             for (int i = 0; i < kCopies; ++i)
               stream.copy(copied_.get() + copy_bytes_, copied_.get(), copy_bytes_);
           });
  }

  [[nodiscard]] Index calls_per_sample(double seconds_per_call) const {
    const auto rounds =
        std::ceil(kSampleSeconds / std::max(seconds_per_call, 2e-5) / static_cast<double>(sets_.size()));
    return static_cast<Index>(rounds) * std::ssize(sets_);
  }

 private:
  // The delay lets the host run ahead, so that its launch time stays out of the figure.
  double time(device::Stream& stream, const std::function<void()>& enqueue) const {
    if (gpu_) stream.delay(2000);
    return stream.time(enqueue);
  }

  bool gpu_;
  std::size_t copy_bytes_;
  Launcher launcher_;
  Problem problem_;
  std::vector<Workset> sets_;
  device::Memory copied_;
};

}  // namespace

CaseResult bench_job(Target& target, const Job& job, const RunOptions& options) {
  return attempt_job(target, job, options, [&](const PreparedJob& prepared, CaseResult& result) {
    Bench bench(prepared, options.watchdog);
    bench.load();
    bench.time_kernel(1);
    const Index calls = bench.calls_per_sample(bench.time_kernel(1));
    bench.load();

    Timing timing{.bytes = bench.problem().bytes(), .flops = bench.problem().flops()};
    for (int sample = 0; sample < kSamples; ++sample) {
      timing.copy_rates.push_back(bench.copy_rate());
      timing.seconds.push_back(bench.time_kernel(calls));
    }
    if (!prepared.placement.aliases.empty()) {
      // In place, each timed call worked on the last one's result.
      bench.load();
      bench.time_kernel(1);
    }
    const Observed observed = bench.outputs();
    result.conclude(judge(bench.problem(), observed, prepared.judging));
    result.timing = timing;
    for (const auto& inspect : options.inspectors)
      inspect({job, bench.problem(), prepared.placement, observed, prepared.judging}, result);
  });
}

}  // namespace kassay
