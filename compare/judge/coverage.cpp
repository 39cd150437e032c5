#include "kassay/compare/judge/coverage.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

namespace kassay {
namespace {

// How a rival fares on the elements that another variant left unseen.
struct SecondOpinion {
  Index seen = 0, wrong = 0;
  std::string output;  // of a wrong element
};

SecondOpinion ask(const Problem& problem, const Observed& observed, const JudgeOptions& options,
                  const Trial::Places& places, const std::vector<Index>& blocks, const Variant& rival) {
  SecondOpinion opinion;
  std::mutex mutex;
  const auto visit = [&](const JudgedRun& run) {
    const auto unseen = places.find(run.expected.output);
    if (unseen == places.end()) return;
    const Index first = run.expected.first;
    Index seen = 0, wrong = 0;
    for (const Span& span : clipped(unseen->second, {first, first + std::ssize(run.got)})) {
      for (Index i = span.begin - first; i < span.end - first; ++i) {
        seen += Index{run.lo[i] > 0 || run.hi[i] < 0 || std::isnan(run.lo[i])};
        wrong += run.wrong[i];
      }
    }
    const std::scoped_lock lock(mutex);
    opinion.seen += seen;
    opinion.wrong += wrong;
    if (wrong > 0) opinion.output = std::max(opinion.output, unseen->first);
  };
  run_trial(problem, observed, rival, options, {.visit = visit, .blocks = blocks});
  return opinion;
}

}  // namespace

std::string why_too_little(const Trial& trial, const JudgeOptions& options) {
  Index judged = 0, outside = 0;
  for (const OutputFigures& output : trial.outputs) {
    judged += output.judged;
    outside += output.outside_domain;
    // A plain tolerance is the user's own measure.
    if (output.weak() && !options.tolerance)
      return fmt::format("zeros would pass for {}, though they are not its answer", output.name);
    if (output.unseen() <= output.judged - output.blind) continue;
    return fmt::format(
        "{} of the {} elements of {} {}", output.unseen(), output.owed(), output.name,
        2 * output.blind > output.unseen() ? "cannot be told from zero" : "are outside the op's domain");
  }
  return judged == 0 && outside > 0 ? "no output element is inside the op's domain" : "";
}

std::string why_judged_less(const Problem& problem, const Observed& observed, const JudgeOptions& options,
                            const Variant& variant, const Trial& trial, const std::vector<Variant>& rivals) {
  // A collective's first convention takes any order. A rival that sees more only follows a fixed one.
  if (problem.op->collective && variant.name() == problem.op->conventions.front().name) return "";
  Trial::Places places = trial.unjudged;
  // Terms that cancel leave any convention a few rows of noise. An allowance can make any number of them.
  for (const auto& [name, spans] : variant.switches.empty() ? Trial::Places() : trial.blind) {
    places[name].insert(places[name].end(), spans.begin(), spans.end());
    places[name] = normalised(std::move(places[name]));
  }
  if (places.empty()) return "";
  std::string reason;
  SecondOpinion best;
  for (const Variant& rival : rivals) {
    if (rival.name() == variant.name()) continue;
    const SecondOpinion opinion = ask(problem, observed, options, places, trial.blocks_with_unseen, rival);
    if (std::pair(opinion.seen, -opinion.wrong) <= std::pair(best.seen, -best.wrong)) continue;
    best = opinion;
    reason =
        fmt::format("{} fits only since it cannot judge {} elements, some of {}, that are wrong under {}",
                    variant.name(), opinion.wrong, opinion.output, rival.name());
  }
  return best.wrong > 0 ? reason : "";
}

}  // namespace kassay
