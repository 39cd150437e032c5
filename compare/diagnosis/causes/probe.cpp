#include "kassay/compare/diagnosis/causes/probe.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>

namespace kassay::diagnosis {
namespace {

constexpr std::size_t kMostBlocks = 64;
// With some dozens of hypotheses a case, this makes a match by chance rare.
constexpr double kEnoughBits = 12;
constexpr double kMostBitsEach = 8;
constexpr int kMostRepeats = 2;  // of one wrong value that count as evidence

// How much of the failure a hypothesis that passes has foretold.
class Evidence {
 public:
  explicit Evidence(const Failure& failure) : failure_(failure) {}

  void visit(const JudgedRun& run) {
    const OutputSurvey* output = failure_.find(run.expected.output);
    if (output == nullptr || !output->failed) return;
    const Rounder round(output->type.dtype);
    const Index first = run.expected.first;
    const Index per_rank = element_count(output->type.shape) / failure_.problem.world();
    const std::scoped_lock lock(mutex_);
    for (auto sample = std::ranges::lower_bound(output->samples, first, {}, &Sample::flat);
         sample != output->samples.end() && sample->flat < first + std::ssize(run.got); ++sample) {
      const Index i = sample->flat - first;
      if (sample->sigma > 0) {
        const double sigma = run.expected.sigma.empty() ? kInfinity : run.expected.sigma[i];
        ++(sigma > 1.1 * sample->sigma ? noisier_ : as_noisy_);
      }
      if (sample->wrong) weigh(*sample, {run.expected.exact[i], run.lo[i], run.hi[i]}, round, per_rank);
    }
  }

  [[nodiscard]] Fit fit(const Trial& trial) const {
    if (admitting_ > excluding_ || noisier_ > as_noisy_) return Fit::Loose;
    // The noise limits leave room for a hypothesis that is only close.
    bool was_noisy = false;
    for (std::size_t i = 0; i < trial.outputs.size() && i < failure_.trial.outputs.size(); ++i) {
      const auto &before = failure_.trial.outputs[i].noise, &after = trial.outputs[i].noise;
      if (!before || !after) continue;
      if (after->rms > 1.35 ||
          std::fabs(after->bias) > std::min(0.3 + 3 / std::sqrt(after->rows), after->bias_limit))
        return Fit::Chance;
      was_noisy = was_noisy || before->rms > before->rms_limit ||
                  std::fabs(before->bias) > before->bias_limit ||
                  before->worst_row_rms > before->worst_row_limit;
    }
    return bits_ >= kEnoughBits || was_noisy ? Fit::Sharp : Fit::Chance;
  }

 private:
  // The ranks of a collective hold copies of an element, which count once.
  void weigh(const Sample& sample, Interval legal, const Rounder& round, Index per_rank) {
    const double right = round(sample.exact);
    const bool admits_right = std::isnan(right) ? std::isnan(legal.exact) || legal.lo == -kInfinity
                                                : right >= legal.lo && right <= legal.hi;
    ++(admits_right ? admitting_ : excluding_);
    if (admits_right || repeats_.size() > 4096) return;
    std::set<Index>& places =
        repeats_[std::bit_cast<std::uint64_t>(std::isnan(sample.got) ? kNaN : sample.got)];
    if (std::ssize(places) == kMostRepeats || !places.insert(sample.flat % per_rank).second) return;
    const double steps = std::fabs(sample.got - right) / (legal.hi - legal.lo + round.ulp(sample.got));
    bits_ += std::isfinite(steps) ? std::min(std::log2(1 + steps), kMostBitsEach) : kMostBitsEach;
  }

  const Failure& failure_;
  std::mutex mutex_;
  std::map<std::uint64_t, std::set<Index>> repeats_;
  Index admitting_ = 0, excluding_ = 0, noisier_ = 0, as_noisy_ = 0;
  double bits_ = 0;
};

std::vector<Index> first_blocks(const Failure& failure, std::size_t most) {
  return {failure.blocks.begin(),
          failure.blocks.begin() + static_cast<Index>(std::min(most, failure.blocks.size()))};
}

// Whether a run has an error so large that no other way of rounding could remove it.
bool is_far_off(const JudgedRun& run) {
  double largest = 0;
  for (const double exact : run.expected.exact) largest = at_least(largest, std::fabs(exact));
  Index far = 0;
  for (std::size_t i = 0; i < run.got.size(); ++i) {
    far += Index{run.wrong[i] != 0 && !(std::fabs(run.got[i] - run.expected.exact[i]) <= 0.2 * largest)};
  }
  // Another rounding point can turn the odd element at the edge of the range into an infinity.
  return far > std::ssize(run.got) / 64;
}

Fit weigh(const Failure& failure, const Problem& problem, const Observed& observed, const Variant& variant) {
  Evidence evidence(failure);
  const Trial trial = run_trial(problem, observed, variant, failure.options,
                                {.stop_at_first_wrong = true,
                                 .visit = [&](const JudgedRun& run) { evidence.visit(run); },
                                 .blocks = first_blocks(failure, kMostBlocks)});
  if (!trial.ok()) return Fit::None;
  if (trial.judged_share < 1 &&
      !run_trial(problem, observed, variant, failure.options, {.stop_at_first_wrong = true}).ok()) {
    return Fit::None;
  }
  return evidence.fit(trial);
}

}  // namespace

Outcome probe(const Failure& failure, const Problem& problem, const Observed& observed,
              const std::vector<Variant>& variants) {
  Outcome best;
  try {
    for (const Variant& variant : variants) {
      std::atomic<bool> far_off = false;
      const auto visit = [&](const JudgedRun& run) { far_off = far_off || is_far_off(run); };
      const TrialOptions worst_block{.visit = visit, .blocks = first_blocks(failure, 1)};
      const bool passes = run_trial(problem, observed, variant, failure.options, worst_block).ok();
      if (far_off) break;
      const Fit fit = passes ? weigh(failure, problem, observed, variant) : Fit::None;
      if (fit > best.fit) best = {fit, variant};
      if (fit == Fit::Sharp) break;
    }
  } catch (const std::exception&) {
    return {};
  }
  return best;
}

}  // namespace kassay::diagnosis
