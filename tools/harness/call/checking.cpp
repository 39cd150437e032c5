#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>

#include "kassay/harness/call/calls.h"
#include "kassay/harness/call/execution.h"
#include "kassay/harness/call/repeat.h"
#include "kassay/harness/overlap.h"

namespace kassay {
namespace {

// A suite leaves decoys to its small cases.
constexpr double kLargestListedDecoy = 0x1p20;
// A slow kernel whose runs differ is not run until it seems to hang.
constexpr std::chrono::milliseconds kTimeForReruns{500};

class CheckingCalls final : public CallSeries {
 public:
  CheckingCalls(const Plan& plan, Overlap* overlap)
      : plan_(plan), overlap_(overlap), launcher_(plan), execution_(plan, launcher_) {
    problems_.push_back(materialised(plan.problem, plan.group));
    for (Index call = 1; call < plan.placement.calls; ++call)
      problems_.push_back(materialised(plan.job.problem(call), plan.group));
    // Several calls have other data as it is.
    if (problems_.size() == 1) decoy_ = decoy_for(plan, plan.job.named ? kLargestDecoy : kLargestListedDecoy);
    needs_warm_up_ = plan.placement.graph;
  }

  [[nodiscard]] bool done() const override { return done_; }
  [[nodiscard]] bool samples_gaps() const override { return execution_.samples_gaps(); }

  std::vector<Call> next() override {
    std::vector<Call> calls;
    if (decoy_) {
      calls.push_back(open(1, *decoy_, fmt::format("{}, on other data", kFirstCall)));
      decoy_.reset();
    } else if (std::exchange(needs_warm_up_, false)) {  // Kernels may compile and allocate at first.
      const std::string call = called_ ? "in the call" : fmt::format("{},", kFirstCall);
      calls.push_back(open(0, problems_.front(), call + " before the graph's capture"));
    } else {
      calls = run_twice();
      done_ = true;
    }
    called_ = true;
    return calls;
  }

 private:
  Call open(Index data, const Problem& problem, std::string when) {
    return {data, problem, execution_.run_alone(problem, Poison::Finite), std::move(when), true};
  }

  // Each call's first run, and its second where that may differ and does.
  std::vector<Call> run_twice() {
    std::vector<Observed> first = execution_.run(problems_, Poison::NaN);
    launcher_.forbid_declining();
    std::vector<std::future<Verdict>> early(first.size());
    for (std::size_t i = 0; overlap_ != nullptr && i < first.size(); ++i)
      early[i] = overlap_->judge_ahead(problems_[i], first[i], plan_.judging);
    std::vector<Observed> second = execution_.run(problems_, Poison::Finite);

    const bool may_differ = plan_.kernel.has(KASSAY_NONDETERMINISTIC);
    std::map<Index, Recurrence> differing;
    for (Index i = 0; i < std::ssize(first); ++i) {
      if (const std::optional<Difference> difference = compare_runs(problems_[i], first[i], second[i]))
        differing.try_emplace(i, problems_[i], *difference, first[i], second[i]);
    }
    if (!may_differ) rerun(differing);

    std::vector<Call> calls;
    for (Index i = 0; i < std::ssize(first); ++i) {
      const bool differs = differing.contains(i);
      const bool stands_apart =
          !first[i].findings.empty() || (differs && (may_differ || differing.at(i).has_settled()));
      // A write may equal one poison by chance, so the second run's stray writes count too.
      add_new_findings(first[i].findings, second[i].findings);
      if (differs && !may_differ) first[i].findings.push_back(differing.at(i).finding());
      const bool as_first = !called_ && i == 0 && stands_apart && second[i].findings.empty();
      calls.push_back({i, problems_[i], first[i], name_call(i, as_first), false, std::move(early[i])});
      if (differs && may_differ) calls.push_back({i, problems_[i], second[i], name_call(i, false)});
    }
    return calls;
  }

  void rerun(std::map<Index, Recurrence>& differing) {
    const auto deadline = std::chrono::steady_clock::now() + kTimeForReruns;
    for (Poison poison = Poison::NaN;
         std::ranges::any_of(differing, [](const auto& call) { return call.second.is_open(); });
         poison = poison == Poison::NaN ? Poison::Finite : Poison::NaN) {
      const std::vector<Observed> again = execution_.run(problems_, poison);
      for (auto& [i, recurrence] : differing) recurrence.add(again[i], poison);
      if (std::chrono::steady_clock::now() > deadline) return;
    }
  }

  [[nodiscard]] std::string name_call(Index call, bool as_first) const {
    if (problems_.size() == 1) return as_first ? kFirstCall : "";
    return as_first ? fmt::format("{} of {}", kFirstCall, problems_.size())
                    : fmt::format("in call {} of {}", call + 1, problems_.size());
  }

  const Plan& plan_;
  Overlap* overlap_;
  Launcher launcher_;
  Execution execution_;
  std::vector<Problem> problems_;  // one for each call
  std::optional<Problem> decoy_;
  bool needs_warm_up_ = false, called_ = false, done_ = false;
};

}  // namespace

std::unique_ptr<CallSeries> checking_calls(const Plan& plan, Overlap* overlap) {
  const Placement& placement = plan.placement;
  require_memory(plan.device, plan.group, plan.problem, placement,
                 Execution::is_queued(placement) ? placement.calls + 1 : 1);
  return std::make_unique<CheckingCalls>(plan, plan.group.is_distributed() ? nullptr : overlap);
}

}  // namespace kassay
