#include "kassay/compare/diagnosis/causes/probe.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>

namespace kassay::diagnosis {
namespace {

// With some dozens of hypotheses a case, this makes a match by chance rare.
constexpr double kEnoughBits = 12;
// For a hypothesis that leaves much of the output without a bound, as when a part overflows or is empty.
constexpr double kAmpleBits = 48;
constexpr double kMostBitsEach = 8;
constexpr int kMostRepeats = 2;  // of one wrong value that count as evidence
// Powers of two are so few that they must repeat, and a wrong one is a step off. What tells is where they
// lie.
constexpr int kMostRepeatsOfAPower = 8;
constexpr double kBitsOfAPower = 2;
constexpr double kMuchWider = 16;

// How much of the failure a hypothesis that passes has foretold.
class Evidence {
 public:
  explicit Evidence(const Failure& failure)
      : failure_(failure),
        is_wrong_choice_(std::ranges::any_of(failure.outputs, [](const OutputSurvey& output) {
          return output.failed && (output.type.dtype == DType::I32 || output.type.dtype == DType::I64);
        })) {}

  void visit(const JudgedRun& run) {
    const OutputSurvey* output = failure_.find(run.expected.output);
    if (output == nullptr) return;
    const Index per_rank = element_count(output->type.shape) / failure_.problem.world();
    const std::scoped_lock lock(mutex_);
    for (const Sample& sample : output->samples_of(run.expected)) {
      const Index i = sample.flat - run.expected.first;
      const bool unjudged = run.expected.lo[i] == -kInfinity && run.expected.hi[i] == kInfinity;
      // What follows an overflow has no bound, and there a value that is not finite is as foretold.
      const bool is_lost = unjudged && !std::isfinite(sample.got);
      lost_ += Index{is_lost && sample.wrong};
      all_.count(unjudged && !is_lost);
      if (sample.wrong) wrong_.count(unjudged && !is_lost);
      // An oracle follows any indices that it allows, so only its other outputs show that a bound has
      // widened.
      if (is_wrong_choice_ && !output->failed && sample.hi > sample.lo) {
        const double growth = (run.expected.hi[i] - run.expected.lo[i]) / (sample.hi - sample.lo);
        ++(growth > kMuchWider ? noisier_ : as_noisy_);
      }
      if (!output->failed || unjudged) continue;
      if (sample.sigma > 0 && std::isfinite(run.expected.exact[i])) {
        const double sigma = run.expected.sigma.empty() ? kInfinity : run.expected.sigma[i];
        // A hypothesis that makes a value larger makes its noise larger too.
        const double growth = std::fmax(std::fabs(run.expected.exact[i] / sample.exact), 1);
        ++(sigma > 1.1 * growth * sample.sigma ? noisier_ : as_noisy_);
      }
      if (sample.wrong)
        weigh(sample, {run.expected.exact[i], run.lo[i], run.hi[i]}, output->type.dtype, per_rank);
    }
  }

  [[nodiscard]] Fit fit(const Trial& trial) const {
    const Fit fit = fit_where_judged(trial);
    if (all_.is_much_unjudged() || wrong_.is_much_unjudged())
      return fit == Fit::Sharp && bits_ >= kAmpleBits ? fit : Fit::Blind;
    return fit != Fit::Sharp && 4 * lost_ > wrong_.elements ? Fit::Blind : fit;
  }

 private:
  [[nodiscard]] Fit fit_where_judged(const Trial& trial) const {
    if (admitting_ > excluding_ || noisier_ > as_noisy_) return Fit::Loose;
    // The noise limits leave room for a hypothesis that is only close.
    for (std::size_t i = 0; i < trial.outputs.size() && i < failure_.trial.outputs.size(); ++i) {
      const auto &before = failure_.trial.outputs[i].noise, &after = trial.outputs[i].noise;
      if (!before || !after) continue;
      if (after->rms > 1.35 ||
          std::fabs(after->bias) > std::min(0.3 + 3 / std::sqrt(after->rows), after->bias_limit))
        return Fit::Chance;
    }
    const bool was_noisy = std::ranges::any_of(failure_.trial.outputs, [](const OutputFigures& output) {
      const auto& noise = output.noise;
      return noise && (noise->rms > noise->rms_limit || std::fabs(noise->bias) > noise->bias_limit ||
                       noise->worst_row_rms > noise->worst_row_limit);
    });
    return bits_ >= kEnoughBits || was_noisy ? Fit::Sharp : Fit::Chance;
  }

  // Of elements that were judged without the hypothesis.
  struct Coverage {
    Index elements = 0, unjudged = 0;

    void count(bool is_unjudged) {
      ++elements;
      unjudged += Index{is_unjudged};
    }
    [[nodiscard]] bool is_much_unjudged() const { return 4 * unjudged > elements; }
  };

  // The ranks of a collective hold copies of an element, which count once.
  void weigh(const Sample& sample, Interval legal, DType dtype, Index per_rank) {
    const Rounder round(dtype);
    const double right = round(sample.exact);
    const bool admits_right = std::isnan(right) ? std::isnan(legal.exact) || legal.lo == -kInfinity
                                                : right >= legal.lo && right <= legal.hi;
    ++(admits_right ? admitting_ : excluding_);
    if (admits_right || repeats_.size() > 4096) return;
    std::set<Index>& places =
        repeats_[std::bit_cast<std::uint64_t>(std::isnan(sample.got) ? kNaN : sample.got)];
    const bool is_power = dtype == DType::E8M0;
    if (std::ssize(places) >= (is_power ? kMostRepeatsOfAPower : kMostRepeats) ||
        !places.insert(sample.flat % per_rank).second)
      return;
    const double steps = std::fabs(sample.got - right) / (legal.hi - legal.lo + round.ulp(sample.got));
    const double bits = std::isfinite(steps) ? std::min(std::log2(1 + steps), kMostBitsEach) : kMostBitsEach;
    bits_ += is_power ? std::max(bits, kBitsOfAPower) : bits;
  }

  const Failure& failure_;
  bool is_wrong_choice_;
  std::mutex mutex_;
  Coverage all_, wrong_;
  std::map<std::uint64_t, std::set<Index>> repeats_;
  Index admitting_ = 0, excluding_ = 0, noisier_ = 0, as_noisy_ = 0, lost_ = 0;
  double bits_ = 0;
};

// Whether a run has an error so large that no other way of rounding could remove it.
bool is_far_off(const JudgedRun& run, const Problem& problem) {
  // In these types a single step is that large.
  const DType dtype = problem.has(run.expected.output) ? problem.dtype(run.expected.output) : DType::F64;
  if (dtype == DType::E2M1 || dtype == DType::E8M0) return false;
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
                                 .blocks = failure.worst_blocks(kMostBlocks)});
  if (!trial.ok()) return Fit::None;
  if (trial.judged_share < 1 &&
      !run_trial(problem, observed, variant, failure.options, {.stop_at_first_wrong = true}).ok()) {
    return Fit::None;
  }
  return evidence.fit(trial);
}

}  // namespace

Outcome probe(const Failure& failure, const Problem& problem, const Observed& observed,
              const std::vector<Variant>& variants, FarOff if_far_off) {
  Outcome best;
  try {
    for (const Variant& variant : variants) {
      std::atomic<bool> far_off = false;
      const auto visit = [&](const JudgedRun& run) { far_off = far_off || is_far_off(run, problem); };
      const TrialOptions worst_block{.visit = visit, .blocks = failure.worst_blocks(1)};
      const bool passes = run_trial(problem, observed, variant, failure.options, worst_block).ok();
      if (far_off && if_far_off == FarOff::GivesUp) break;
      const Fit fit = passes && !far_off ? weigh(failure, problem, observed, variant) : Fit::None;
      if (fit > best.fit) best = {fit, variant};
      if (fit == Fit::Sharp) break;
    }
  } catch (const std::exception&) {
    return {};
  }
  return best;
}

}  // namespace kassay::diagnosis
