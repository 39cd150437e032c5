#include "kassay/reference/layer/routing.h"

#include <algorithm>
#include <functional>

#include "kassay/reference/op/yield.h"

namespace kassay::layer {
namespace {

// The k places of each token of a block.
struct Places {
  void add(Interval id, Interval score, Interval term) {
    ids.push_back(id);
    scores.push_back(score);
    terms.push_back(term);
  }

  std::vector<Interval> ids, scores;
  std::vector<Interval> terms;  // of the sum that renormalises
};

Interval as_id(Index id) { return exactly(static_cast<double>(id)); }

// A wrong id is one fault, so its weight is still judged as that expert's.
void add_given_choice(const Field& field, std::span<const Index> given, const Value& scores, Index first,
                      Places& places) {
  std::vector<Index> legal(given.begin(), given.end());
  if (!field.allows(given)) legal = field.nearest(given).ids;
  for (std::size_t j = 0; j < given.size(); ++j) {
    const Interval score = scores[first + (given[j] < 0 ? legal[j] : given[j])];
    places.add(as_id(legal[j]), score, score);
  }
}

void add_every_choice(const Field& field, const Value& scores, Index first, Places& places) {
  const std::vector<Index> best = field.best().ids, candidates = field.candidates();
  std::vector<double> lows, highs;
  for (const Index id : candidates) {
    lows.push_back(scores[first + id].lo);
    highs.push_back(scores[first + id].hi);
  }
  std::sort(lows.begin(), lows.end());
  std::sort(highs.begin(), highs.end());
  for (std::size_t j = 0; j < best.size(); ++j) {
    const double centre = scores[first + best[j]].exact;
    places.add(hull(hull(as_id(best[j]), as_id(candidates.front())), as_id(candidates.back())),
               {centre, lows.front(), highs.back()},
               {centre, lows[j], highs[highs.size() - best.size() + j]});
  }
}

class RoutingOracle {
 public:
  explicit RoutingOracle(const Scene<RoutingTaps>& scene)
      : problem_(scene.problem),
        ids_(scene.outputs.contains("ids") ? &scene.outputs.at("ids") : nullptr),
        router_(scene),
        tokens_(problem_.dim("tokens")),
        experts_(problem_.dim("E")),
        k_(problem_.dim("k")),
        block_tokens_(ceil_div(kBlock, experts_)) {}

  [[nodiscard]] Index blocks() const { return ceil_div(tokens_, block_tokens_); }

  void expect(Index block, const Sink& sink) const {
    const Index first = block * block_tokens_, tokens = std::min(block_tokens_, tokens_ - first);
    const Scores scores = router_.score(first, tokens);
    const std::vector<Index> given =
        ids_ != nullptr ? read_ids(problem_, *ids_, first, tokens) : std::vector<Index>();
    Places places;
    for (Index row = 0; row < tokens; ++row) {
      if (Interval instead{}; !Router::is_ranked(scores, row, instead)) {
        for (Index j = 0; j < k_; ++j) places.add(instead, exactly(1), exactly(1));
      } else if (ids_ != nullptr) {
        add_given_choice(router_.field(scores, row), std::span(given).subspan(row * k_, k_), scores.plain,
                         row * experts_, places);
      } else {
        add_every_choice(router_.field(scores, row), scores.plain, row * experts_, places);
      }
    }
    const auto value_of = [&](const std::vector<Interval>& all) {
      return Value::of({tokens, k_}, [each = all.data()](Index i) { return each[i]; });
    };
    const Value weights = router_.weigh(value_of(places.scores), value_of(places.terms))
                              .replaced([ids = places.ids.data()](Index i, Interval weight) {
                                return ids[i].lo == -kInfinity ? ids[i] : weight;
                              });
    yield(sink, value_of(places.ids), {.output = "ids", .first = first * k_});
    yield(sink, weights, {.output = "weights", .first = first * k_});
  }

 private:
  static constexpr Index kBlock = 1024;

  const Problem& problem_;
  const Tensor* ids_;
  Router router_;
  Index tokens_, experts_, k_, block_tokens_;
};

}  // namespace

Oracle make_routing_oracle(const Scene<RoutingTaps>& scene) { return oracle_of<RoutingOracle>(scene); }

}  // namespace kassay::layer
