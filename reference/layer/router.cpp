#include "kassay/reference/layer/router.h"

#include "kassay/reference/error/arithmetic.h"
#include "kassay/reference/error/arrays/choices.h"
#include "kassay/reference/error/arrays/rows.h"
#include "kassay/reference/error/functions.h"
#include "kassay/reference/error/layer/scores.h"
#include "kassay/reference/error/reductions.h"
#include "kassay/reference/layer/conventions.h"

namespace kassay::layer {
namespace {

// FlashInfer adds this to the sum of the weights, and vLLM's Python nothing.
constexpr double kSumFloor = 1e-20;

std::vector<Interval> intervals_of_row(const Value& x, Index row) {
  std::vector<Interval> intervals(x.extent().columns);
  for (Index i = 0; i < std::ssize(intervals); ++i) intervals[i] = x[row * std::ssize(intervals) + i];
  return intervals;
}

}  // namespace

Router::Router(const Scene<RoutingTaps>& scene)
    : scene_(scene),
      experts_(scene.problem.dim("E")),
      groups_(scene.problem.parameters.integer("groups")),
      quota_{scene.problem.dim("k"), scene.problem.parameters.integer("top_groups"),
             scene.variant.is(kZeroedGroups) ? 0 : -kInfinity},
      renormalise_(scene.problem.parameters.flag("renormalise")) {
  const Problem& problem = scene.problem;
  const Variant& variant = scene.variant;
  if (quota_.groups == groups_) quota_.groups = groups_ = 1;
  if (problem.has("bias")) bias_ = Value::read(problem.input("bias"), 0, {1, experts_});
  const auto is_in_t = [&](const char* name) {
    return problem.has(name) && problem.dtype(name) == problem.dtype("T");
  };
  const bool each_step = variant.is(kRoundEachStep), scores = each_step || variant.is(kRoundScores),
             weights = each_step || variant.is(kRoundWeights);
  round_score_ = point_in_t(problem, variant, scores);
  round_biased_ = point_in_t(problem, variant, scores && is_in_t("bias"), Rounds::Either);
  round_step_ = point_in_t(problem, variant, each_step);
  round_weight_ = point_in_t(problem, variant, weights);
  // The factor may come before the weights are widened, or after.
  round_scaled_ = point_in_t(problem, variant, weights && !is_in_t("weights"), Rounds::Either);
}

// `ratios_do`: a factor that all of a row's scores share does not matter.
Value Router::score_experts(const Value& logits, bool ratios_do) const {
  const std::string& scoring = scene_.problem.parameters.word("scoring");
  if (scoring == "softmax") return ratios_do ? softmax_ratios(logits) : round_score_(arrays::softmax(logits));
  if (scoring == "sqrt-softplus")
    return round_score_(sqrt(round_step_(clamp(softplus(logits, Softplus::PlainLog), 0, kInfinity))));
  const bool fast = scene_.variant.is(kFastTanh);
  return round_score_(fast || scene_.variant.is(kTanhSigmoid) ? sigmoid_by_tanh(logits, fast)
                                                              : sigmoid(logits));
}

// With a bias a group scores the sum of its best two, and without one its best.
Value Router::score_groups(const Value& biased) const {
  const Extent extent{biased.extent().rows, groups_};
  if (groups_ == 1) return filled(extent, exactly(0));
  const Index size = experts_ / groups_;
  const Index terms = std::min(scene_.taps.group_terms(bias_.size() > 0 ? 2 : 1), size);
  const Value best = arrays::ranked_values(biased.reshaped({extent.size(), size}), terms);
  const auto ranked = [&](Index rank) {
    return Value::of(extent, [&](Index group) { return best[group * terms + rank]; });
  };
  return terms == 1 ? ranked(0) : round_biased_(ranked(0) + ranked(1));
}

Scores Router::score(Index first_token, Index tokens) const {
  const Value logits =
      Value::read(scene_.problem.input("logits"), first_token * experts_, {tokens, experts_});
  const bool has_ratios =
      scene_.problem.parameters.word("scoring") == "softmax" && round_score_.rounds() == Rounds::Skipped;
  const bool biased = bias_.size() > 0;
  const bool choose_by_ratios = has_ratios && !biased, weigh_by_ratios = has_ratios && renormalise_;
  const Value to_choose = score_experts(logits, choose_by_ratios);
  const Value to_weigh =
      weigh_by_ratios == choose_by_ratios ? to_choose : score_experts(logits, weigh_by_ratios);
  const Value keys = biased ? round_biased_(to_choose + bias_) : to_choose;
  return {scene_.taps.to_weights(to_weigh, keys), keys, score_groups(keys)};
}

bool Router::is_ranked(const Scores& scores, Index row, Interval& instead) {
  bool ranked = true;
  instead = unjudged();
  for (const Value* keys : {&scores.biased, &scores.groups}) {
    for (Index n = keys->extent().columns, i = row * n; !keys->ordinary() && i < (row + 1) * n; ++i) {
      const Interval key = (*keys)[i];
      if (std::isnan(key.exact)) instead = kAnyValue;
      ranked = ranked && !std::isnan(key.exact) && !is_open(key);
    }
  }
  return ranked;
}

Field Router::field(const Scores& scores, Index row) const {
  return {intervals_of_row(scores.biased, row), intervals_of_row(scores.groups, row), quota_};
}

// weight = score / Σ chosen · factor
Value Router::weigh(const Value& scores, const Value& chosen) const {
  Value weights = scores;
  if (renormalise_) {
    const Value total = round_step_(sum(chosen, Depth::any_order(quota_.count)));
    weights = scores / round_step_(either(total, add(total, kSumFloor, Grouping::AsWritten)));
  }
  return round_scaled_(round_weight_(weights) * scene_.problem.parameters.real("factor"));
}

std::vector<Index> read_ids(const Problem& problem, const Tensor& ids, Index first_token, Index tokens) {
  const Index k = problem.dim("k");
  const auto experts = static_cast<double>(problem.dim("E"));
  std::vector<Index> read;
  for (const double id : ids.values(first_token * k, tokens * k))
    read.push_back(id >= 0 && id < experts ? static_cast<Index>(id) : -1);
  return read;
}

}  // namespace kassay::layer
