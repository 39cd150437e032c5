#include "kassay/reference/layer/places.h"

#include <fmt/core.h>

#include <memory>
#include <set>

#include "kassay/reference/layer/conventions.h"
#include "kassay/reference/layer/convolution.h"
#include "kassay/reference/layer/router.h"
#include "kassay/reference/support/text.h"

namespace kassay::layer {
namespace {

// For distinct experts that the field does not allow.
std::string explain_rivals(const Problem& problem, const Field& field, const std::vector<Index>& ids) {
  std::set<Index> groups;
  for (const Index id : ids) groups.insert(field.group_of(id));
  if (const Index most = problem.parameters.integer("top_groups"); std::ssize(groups) > most)
    return fmt::format("takes experts from {} groups, but top_groups is {}", groups.size(), most);

  const Choice legal = field.nearest(ids);
  Index missing = -1, intruder = -1;
  for (std::size_t j = 0; j < ids.size(); ++j) {
    if (ids[j] == legal.ids[j]) continue;
    if (const Index group = field.group_of(ids[j]); !contains(legal.groups, group)) {
      const double own = field.group_key(group).exact, last = field.group_key(legal.groups.back()).exact;
      return fmt::format(
          "takes expert {} from group {}, which should have been dropped: it scores {:.7g}, and group {}, "
          "the "
          "last to be kept, {:.2g} more",
          ids[j], group, own, legal.groups.back(), last - own);
    }
    if (missing < 0 || field.key(legal.ids[j]).exact > field.key(missing).exact) missing = legal.ids[j];
    if (intruder < 0 || field.key(ids[j]).exact < field.key(intruder).exact) intruder = ids[j];
  }
  const double better = field.key(missing).exact, worse = field.key(intruder).exact;
  return fmt::format("should have expert {} in place of expert {}: {}it scores {:.7g}, which is {:.2g} more",
                     missing, intruder, problem.has("bias") ? "with its bias " : "", better, better - worse);
}

// Empty if the token's choice is legal in fp32.
std::string explain_token(const Problem& problem, const Router& router, const Tensor& output, Index token) {
  const std::vector<Index> ids = read_ids(problem, output, token, 1);
  std::set<Index> seen;
  for (Index j = 0; j < std::ssize(ids); ++j) {
    if (ids[j] < 0) {
      return fmt::format("has the id {:.0f}, which is out of range: there are {} experts",
                         output.at(token * std::ssize(ids) + j), problem.dim("E"));
    }
    if (!seen.insert(ids[j]).second) return fmt::format("has a duplicate: it takes expert {} twice", ids[j]);
  }
  const Scores scores = router.score(token, 1);
  if (Interval instead{}; !Router::is_ranked(scores, 0, instead)) return "";
  const Field field = router.field(scores, 0);
  return field.allows(ids) ? "" : explain_rivals(problem, field, ids);
}

}  // namespace

Landmarks rope_landmarks(const Problem& problem) {
  const Index rotated = problem.dim("R");
  const bool interleaved = problem.parameters.flag("interleaved");
  const auto member = [=](const char* phrase, Index which) {
    return Subset{"D", phrase, [=](Index column) {
                    return column < rotated && (interleaved ? column % 2 : 2 * column / rotated) == which;
                  }};
  };
  return {{{"tokens", "token"}, {"H", "head"}, {"D", "column"}},
          {member("the first element of each pair", 0),
           member("the second element of each pair", 1),
           {"D", "the columns that are only copied", [=](Index column) { return column >= rotated; }}}};
}

Landmarks convolution_landmarks(const Problem& problem) {
  const auto bounds = std::make_shared<const std::vector<Index>>(problem.input("cu_seqlens").integers());
  const Index history = problem.dim("W") - 1;
  const bool transposed = StateShape(problem).transposed;
  const auto length = [bounds](Index sequence) { return (*bounds)[sequence + 1] - (*bounds)[sequence]; };
  return {{{"tokens", "token"},
           {"C", "channel"},
           {"batch", "sequence"},
           {"C|S", transposed ? "slot" : "channel"},
           {"S|C", transposed ? "channel" : "slot"},
           {"tokens", "sequence",
            [bounds](Index token) { return token < bounds->back() ? sequence_of(*bounds, token) : -1; }}},
          {{"tokens", "the first W - 1 tokens of each sequence",
            [=](Index token) { return token - (*bounds)[sequence_of(*bounds, token)] < history; }},
           {"batch", "empty sequences", [=](Index sequence) { return length(sequence) == 0; }},
           {"batch", "sequences shorter than W - 1",
            [=](Index sequence) { return length(sequence) < history; }}}};
}

Landmarks routing_landmarks(const Problem& /*problem*/) { return {{{"tokens", "token"}, {"k", "place"}}}; }

std::string explain_tile_edges(const Problem& problem, const TensorMap& /*outputs*/, std::string_view output,
                               const Spans& wrong) {
  if (output != "y") return "";
  constexpr Index kLargestTile = 4096;
  const std::vector<Index> bounds = problem.input("cu_seqlens").integers();
  const Index channels = problem.dim("C"), history = problem.dim("W") - 1;
  std::set<Index> tokens;
  for (const Span& span : wrong) {
    for (Index token = span.begin / channels; token * channels < span.end; ++token) tokens.insert(token);
  }
  const auto offset = [&](Index token) { return token - bounds[sequence_of(bounds, token)]; };
  // A few tokens, or those that begin a sequence, are no sign of a tile.
  if (std::ranges::count_if(tokens, [&](Index token) { return offset(token) >= history; }) < 3) return "";
  for (Index tile = kLargestTile; tile > 4 * history; tile /= 2) {
    for (const bool by_sequence : {true, false}) {
      const auto begins_tile = [&](Index token) {
        return (by_sequence ? offset(token) : token) % tile < history;
      };
      if (!std::ranges::all_of(tokens, begins_tile)) continue;
      return fmt::format(
          "The wrong tokens are among the first {} of every {}{}: their windows reach into the tile before.",
          history, tile, by_sequence ? " in their sequence" : "");
    }
  }
  return "";
}

std::string explain_choice(const Problem& problem, const TensorMap& outputs, std::string_view output,
                           const Spans& wrong) {
  if (output != "ids") return "";
  const Scene<RoutingTaps> scene{problem, {kRoundOnce.name}};
  const Router router(scene);
  for (const Span& span : wrong) {
    const Index token = span.begin / problem.dim("k");
    const std::string fault = explain_token(problem, router, outputs.at("ids"), token);
    if (!fault.empty()) return fmt::format("Token {} {}.", token, fault);
  }
  return "";
}

}  // namespace kassay::layer
