#include "kassay/compare/judge/search.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "kassay/compare/judge/coverage.h"
#include "kassay/compare/judge/sampling.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

Index unseen_in(const Trial& trial) {
  Index count = 0;
  for (const OutputFigures& output : trial.outputs) count += output.unseen();
  return count;
}

// Lower is better.
auto rank_of(const Explanation& found) {
  return std::tuple(!found.inconclusive.empty(), found.variant.modifiers().size(), unseen_in(found.trial));
}

// A rounding to T costs nothing where T and every output are f32.
bool is_all_f32(const Problem& problem) {
  return problem.slots.contains("T") && problem.dtype("T") == DType::F32 &&
         std::ranges::all_of(problem.outputs,
                             [](const auto& output) { return output.second.dtype == DType::F32; });
}

std::string cost_of(const Problem& problem, const Variant& variant) {
  const Op& op = *problem.op;
  std::vector<std::string> costs;
  const auto add = [&](const Behaviour& behaviour) {
    if (is_all_f32(problem) && behaviour.cost.find("16 bits") != std::string::npos) return;
    if (variant.is(behaviour) && !behaviour.cost.empty())
      costs.push_back(behaviour.name + " " + behaviour.cost);
  };
  std::ranges::for_each(op.conventions, add);
  std::ranges::for_each(op.allowances, add);
  return join(costs, "; ");
}

class Search {
 public:
  Search(const Problem& problem, const Observed& observed, const JudgeOptions& options,
         const VariantGroups& groups)
      : problem_(problem), observed_(observed), options_(options), groups_(groups) {
    for (const std::vector<Variant>& group : groups) plain_.push_back(group.front());
  }

  std::optional<Explanation> run() {
    bool one_is_free = false;
    for (const std::vector<Variant>& group : groups_) {
      const auto fits =
          std::ranges::find_if(group, [&](const Variant& variant) { return explains(variant); });
      if (fits != group.end()) {
        conventions_.push_back(fits->name());
        one_is_free |= cost_of(problem_, *fits).empty();
      }
      if (best_ && !options_.all_conventions && best_->inconclusive.empty() &&
          best_->variant.modifiers().empty())
        break;
    }
    if (!best_) return std::nullopt;
    if (options_.resolution && !options_.tolerance) try_the_widest();
    for (OutputFigures& output : best_->trial.outputs)
      output.resolution = at_least(output.resolution, resolutions_[output.name]);
    best_->conventions = conventions_;
    if (!one_is_free) best_->cost = cost_of(problem_, best_->variant);
    return best_;
  }

 private:
  static constexpr double kSampleSeconds = 1e-3;

  // Of one trial on one core. Reading the inputs is most of that where the outputs are few.
  [[nodiscard]] double seconds() const {
    constexpr double kBytesPerSecond = 1e9;
    return at_least(core_seconds(problem_), problem_.bytes() / kBytesPerSecond);
  }

  // Where blocks are few and heavy, as a GEMM's tiles are, eight would be much of a whole trial.
  [[nodiscard]] Index sample_blocks() const {
    constexpr Index kMost = 8, kOneIn = 32;
    if (seconds() < 10 * kSampleSeconds) return kMost;
    return std::clamp<Index>(problem_.op->oracle(problem_, plain_.front(), observed_.outputs).blocks / kOneIn,
                             1, kMost);
  }

  [[nodiscard]] bool widens_earlier(const Variant& variant) const {
    return find_named(problem_.op->conventions, variant.convention)->widens_earlier;
  }

  bool explains(const Variant& variant) {
    if (best_ && best_->variant.modifiers() == variant.modifiers() && widens_earlier(variant)) return true;
    std::optional<Trial> trial = attempt(variant, 0);
    if (!trial) return false;
    Explanation found{variant, std::move(*trial)};
    found.inconclusive = why_too_little(found.trial, options_);
    if (best_ && rank_of(found) >= rank_of(*best_)) return true;
    // That an earlier convention finds those elements wrong says more than their number does.
    if (found.inconclusive.empty() || variant.convention != plain_.front().convention) {
      std::string reason = why_judged_less(problem_, observed_, options_, variant, found.trial, plain_);
      if (!reason.empty()) found.inconclusive = std::move(reason);
    }
    if (!best_ || rank_of(found) < rank_of(*best_)) best_ = std::move(found);
    return true;
  }

  // Nothing if the trial fails. An error is caught only if every variant catches it, so the coarsest counts.
  std::optional<Trial> attempt(const Variant& variant, Index most_blocks) {
    if (!tried_.insert(variant.name()).second && most_blocks > 0) return std::nullopt;
    // The resolution hangs on the few elements nearest to a rounding's edge, so a cheap sample is a large
    // one.
    const double share = kSampleSeconds / at_least(seconds(), kSampleSeconds);
    Trial trial = run_trial(problem_, observed_, variant, options_,
                            {.stop_at_first_wrong = true, .most_blocks = most_blocks, .least_share = share});
    if (!trial.ok()) return std::nullopt;
    if (!why_too_little(trial, options_).empty()) return trial;
    for (const OutputFigures& output : trial.outputs) {
      // A sample may have missed the elements that decide.
      if (most_blocks == 0 || output.resolution < kInfinity)
        resolutions_[output.name] = at_least(resolutions_[output.name], output.resolution);
    }
    return trial;
  }

  // The variants that the search had no need of would accept an error too. A sample tells how large a one.
  void try_the_widest() {
    const Index sample = sample_blocks();
    for (auto group = groups_.begin(); group != groups_.end(); ++group) {
      if (group + 1 != groups_.end() && widens_earlier(group[1].front())) continue;
      const auto every_allowance = std::ranges::find(*group, group->back().switches, &Variant::switches);
      attempt(*every_allowance, sample);
      if (contains(group->back().modifiers(), kTruncate)) attempt(group->back(), sample);
    }
  }

  const Problem& problem_;
  const Observed& observed_;
  const JudgeOptions& options_;
  const VariantGroups& groups_;
  std::vector<Variant> plain_;

  std::optional<Explanation> best_;
  std::vector<std::string> conventions_;
  std::set<std::string> tried_;
  std::map<std::string, double> resolutions_;
};

}  // namespace

std::optional<Explanation> explain_outputs(const Problem& problem, const Observed& observed,
                                           const JudgeOptions& options, const VariantGroups& groups) {
  return Search(problem, observed, options, groups).run();
}

const Variant& closest_variant(const Problem& problem, const Observed& observed, const JudgeOptions& options,
                               const VariantGroups& groups) {
  constexpr Index kSampleBlocks = 32;
  const Variant* closest = &groups.front().front();
  Index fewest = std::numeric_limits<Index>::max();
  for (const std::vector<Variant>& group : groups) {
    for (const Variant& variant : group) {
      const Trial trial = run_trial(problem, observed, variant, options, {.most_blocks = kSampleBlocks});
      Index wrong = unseen_in(trial);
      for (const OutputFigures& output : trial.outputs) wrong += output.wrong;
      if (wrong < fewest) closest = &variant;
      fewest = std::min(fewest, wrong);
    }
  }
  return *closest;
}

}  // namespace kassay
