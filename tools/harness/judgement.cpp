#include "kassay/harness/judgement.h"

#include <fmt/core.h>

#include <optional>
#include <utility>

#include "kassay/harness/process/activity.h"

namespace kassay {
namespace {

constexpr const char* kRuledOutByLaterCall =
    "No cause is named: one fits this call, but a later call rules it out. Look for a race, or for state "
    "that the first call sets up.";

class Judge {
 public:
  explicit Judge(const Plan& plan) : plan_(plan) {}

  void add(Call call) {
    if (own_ && own_->verdict.failed()) return;
    // The oracle reads every rank's input.
    if (plan_.group.is_distributed()) call.problem = materialised(plan_.job.problem(call.data));
    if (call.opening) {
      if (!wrong_opening_ && fails(call)) wrong_opening_ = std::move(call);
      return;
    }
    Verdict verdict = verdict_for(call);
    if (own_ && verdict.ok() && own_->verdict.ok()) {
      own_->verdict.conventions = common_conventions(own_->verdict.conventions, verdict.conventions);
    } else if (!own_ || verdict.failed() || own_->verdict.ok()) {
      own_ = {std::move(verdict), std::move(call)};
    }
  }

  [[nodiscard]] bool has_failure() const { return wrong_opening_ || (own_ && own_->verdict.failed()); }

  Judgement conclude() {
    if (!wrong_opening_ || (own_ && own_->verdict.failed())) return std::move(own_.value());
    Verdict verdict = verdict_for(*wrong_opening_);
    if (own_ && own_->verdict.ok()) withdraw_causes_against(own_->call, verdict);
    return {std::move(verdict), std::move(*wrong_opening_)};
  }

 private:
  // A race can look like a mistake in the formula, which a right call would show as well.
  void withdraw_causes_against(const Call& right, Verdict& verdict) const {
    JudgeOptions hearing = plan_.judging;
    hearing.suspects.clear();
    for (const Cause& cause : verdict.grounds.causes) {
      if (cause.is_offered()) hearing.suspects.push_back(cause.key);
    }
    if (hearing.suspects.empty()) return;
    const Grounds heard = judge(right.problem, right.observed, hearing).grounds;
    for (Cause& cause : verdict.grounds.causes) {
      const Cause* answer = heard.find(cause.key);
      if (answer == nullptr || answer->stance != Stance::Contradicts) continue;
      cause = {cause.key, Stance::Silent, "", cause.instead_of};
      verdict.diagnosis = word_diagnosis(verdict.grounds, kRuledOutByLaterCall);
    }
  }

  // With no more work than a yes or no needs.
  [[nodiscard]] bool fails(const Call& call) const {
    JudgeOptions quick = plan_.judging;
    quick.all_conventions = quick.diagnose = quick.pictures = false;
    return judge(call.problem, call.observed, quick).failed();
  }

  Verdict verdict_for(Call& call) const {
    if (call.early.valid()) {
      Verdict early = call.early.get();
      if (!early.failed() && call.observed.findings.empty() && call.observed.unwritten.empty()) return early;
    }
    Verdict verdict = judge(call.problem, call.observed, plan_.judging);
    for (Finding& finding : verdict.findings) {
      if (!call.when.empty()) finding.message = fmt::format("{}, {}", call.when, finding.message);
    }
    return verdict;
  }

  const Plan& plan_;
  std::optional<Judgement> own_;
  std::optional<Call> wrong_opening_;
};

}  // namespace

Judgement judge_calls(const Plan& plan, CallSeries& series) {
  Judge judge(plan);
  try {
    while (!series.done()) {
      std::vector<Call> calls = series.next();
      if (!plan.group.leads()) continue;
      enter(Stage::Judging);
      for (Call& call : calls) judge.add(std::move(call));
      enter(Stage::Collecting);
    }
  } catch (const Skipped&) {
    if (!judge.has_failure()) throw;  // Declining later undoes no wrong call.
  }
  plan.group.leave_judging_to_leader();
  enter(Stage::Judging);
  Judgement judgement = judge.conclude();
  // What the case does not ask for is not missed.
  std::erase_if(judgement.verdict.absent, [&](const std::string& name) { return !plan.problem.has(name); });
  judgement.verdict.gaps_sampled = series.samples_gaps();
  return judgement;
}

}  // namespace kassay
