#include "kassay/harness/judgement.h"

#include <fmt/core.h>

#include <optional>
#include <utility>

#include "kassay/harness/process/activity.h"

namespace kassay {
namespace {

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
    if (wrong_opening_ && !(own_ && own_->verdict.failed()))
      return {verdict_for(*wrong_opening_), std::move(*wrong_opening_)};
    return std::move(own_.value());
  }

 private:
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
