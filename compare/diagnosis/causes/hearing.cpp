#include "kassay/compare/diagnosis/causes/hearing.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "kassay/compare/diagnosis/advice.h"
#include "kassay/compare/diagnosis/causes/probe.h"
#include "kassay/compare/diagnosis/causes/resemblance.h"
#include "kassay/reference/support/text.h"

namespace kassay::diagnosis {
namespace {

using Kind = Suspect::Kind;

// Read in another type the output is right, so there are no wrong values for the suspect to predict.
bool shows_another_type(const Failure& failure, const Suspect& suspect) {
  if (suspect.kind == Kind::Widened) return !failure.trial.ok();
  if (suspect.kind != Kind::Format && suspect.kind != Kind::FormatAndLimit) return false;
  const OutputSurvey* output = failure.find(suspect.name);
  return output != nullptr && output->has_varied_wrong_values();
}

// For a suspect that the output passes with, although that predicts too little to be named.
std::string hint_at(const Failure& failure, const Suspect& suspect, const Outcome& outcome) {
  const Op& op = *failure.problem.op;
  if (suspect.kind == Kind::Allowance && resembles(failure, outcome.variant)) {
    return fmt::format("Passes with {} ({}), and the error looks like that.", allow_option(suspect.name),
                       clause_of(op, suspect));
  }
  if (suspect.kind == Kind::Bug && outcome.fit == Fit::Loose && resembles(failure, outcome.variant)) {
    return fmt::format("Within the error of the known bug {} ({}), which only widens the bound.",
                       suspect.name, clause_of(op, suspect));
  }
  return "";
}

Testimony testify(const Failure& failure, const Suspect& suspect, const Hypothesis& hypothesis,
                  const Outcome& outcome) {
  Cause cause{suspect.key(), Stance::Fits, "", hypothesis.instead_of};
  if (failure.trial.ok()) return {cause, outcome.variant};
  const bool predicts = outcome.fit == Fit::Sharp || shows_another_type(failure, suspect);
  const Problem& problem = failure.problem;
  if (suspect.kind == Kind::Convention) {
    cause.sentence =
        fmt::format("{} the convention {}, not {}. It means: {}.", predicts ? "Matches" : "Passes under",
                    outcome.variant.name(), failure.options.policy.convention,
                    meaning_of(outcome.variant.name(), *problem.op, slot_words(problem.slots)));
  } else {
    cause.sentence =
        with_dtypes(predicts ? "Matches " + hypothesis.claim : hint_at(failure, suspect, outcome),
                    *problem.op, slot_words(problem.slots));
  }
  if (cause.sentence.empty()) return {cause, outcome.variant};
  cause.stance = predicts ? Stance::Predicts : Stance::Suggests;
  if (outcome.variant.halves == Rounding::Truncate && suspect.kind == Kind::Allowance &&
      contains(problem.slot_dtypes(), DType::BF16))
    cause.sentence += note_on_interpreter();
  return {cause, outcome.variant};
}

// What is still wrong under a hypothesis.
class Remainder {
 public:
  explicit Remainder(const Failure& failure) : failure_(failure) {}

  void visit(const JudgedRun& run) {
    const OutputSurvey* output = failure_.find(run.expected.output);
    if (output == nullptr) return;
    const Rounder round(output->type.dtype);
    const std::scoped_lock lock(mutex_);
    for (const Sample& sample : output->samples_of(run.expected)) {
      const Index i = sample.flat - run.expected.first;
      const double got = run.got[i], exact = run.expected.exact[i], right = round(sample.exact);
      const bool wrong = run.wrong[i] != 0, is_lost = !std::isfinite(got) || !std::isfinite(sample.exact);
      // A NaN where the hypothesis gives a number does not show which number the kernel meant.
      const bool foretold = std::isnan(exact) != std::isnan(right) ||
                            ((right < run.lo[i] || right > run.hi[i]) && (std::isfinite(got) || !wrong));
      ++elements_;
      foretold_ += Index{foretold};
      missed_ += Index{foretold && wrong};
      if (!wrong) continue;
      ++wrong_;
      lost_ += Index{is_lost || got == 0};
      gross_ += Index{is_lost || std::fabs(got - exact) > std::fabs(exact) / 16};
    }
  }

  // The output follows the hypothesis where that changes anything, and the rest is no near miss: values
  // are lost, or a small part is far off.
  [[nodiscard]] bool is_second_fault() const {
    if (4 * missed_ > foretold_) return false;
    return 2 * lost_ > wrong_ || (2 * gross_ > wrong_ && 4 * wrong_ <= elements_);
  }

 private:
  const Failure& failure_;
  std::mutex mutex_;
  Index elements_ = 0, foretold_ = 0, missed_ = 0, wrong_ = 0, lost_ = 0, gross_ = 0;
};

bool has_second_fault(const Failure& failure, const Hypothesis& hypothesis) {
  if (failure.has_unwritten()) return true;
  return std::ranges::any_of(hypothesis.variants, [&](const Variant& variant) {
    Remainder remainder(failure);
    run_trial(hypothesis.problem, hypothesis.observed, variant, failure.options,
              {.visit = [&](const JudgedRun& run) { remainder.visit(run); },
               .blocks = failure.worst_blocks(kMostBlocks)});
    return remainder.is_second_fault();
  });
}

}  // namespace

std::optional<Testimony> question(const Failure& failure, const Suspect& suspect) {
  const std::optional<Hypothesis> hypothesis = suppose(failure, suspect);
  if (!hypothesis) return std::nullopt;
  const Outcome outcome = probe(failure, hypothesis->problem, hypothesis->observed, hypothesis->variants);
  if (outcome.fit <= Fit::Blind) return std::nullopt;
  return testify(failure, suspect, *hypothesis, outcome);
}

Cause cross_question(const Failure& failure, const Suspect& suspect) {
  const bool passed = failure.trial.ok();
  const std::optional<Hypothesis> supposed = suppose(failure, suspect);
  // An allowance forbids nothing.
  if (passed && (!supposed || suspect.kind == Kind::Allowance)) return {suspect.key(), Stance::Fits};
  const Hypothesis hypothesis =
      supposed.value_or(Hypothesis{failure.problem, failure.observed, {failure.variant}});
  // Where terms cancel, one way of rounding is far from another.
  const FarOff far_off = suspect.kind == Kind::Allowance ? FarOff::TriesNext : FarOff::GivesUp;
  const Outcome outcome =
      probe(failure, hypothesis.problem, hypothesis.observed, hypothesis.variants, far_off);
  if (outcome.fit > Fit::Blind) return testify(failure, suspect, hypothesis, outcome).cause;
  Cause cause{suspect.key(), Stance::Silent, "", hypothesis.instead_of};
  try {
    if (outcome.fit == Fit::None && (passed || !has_second_fault(failure, hypothesis)))
      cause.stance = Stance::Contradicts;
  } catch (const std::exception&) {
    cause.stance = Stance::Contradicts;  // The oracle refuses the hypothesis, so that explains nothing here.
  }
  return cause;
}

}  // namespace kassay::diagnosis
