#include "kassay/reference/layer/parameters.h"

#include <fmt/core.h>

#include "kassay/reference/layer/convolution.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::layer {
namespace {

std::string with_shape(const Problem& problem, const char* tensor) {
  return fmt::format("{} {}", tensor, format_shape(problem.type(tensor).shape));
}

void require_some(const Problem& problem, const char* tensor, const char* dim) {
  if (problem.dim(dim) == 0)
    throw InputError(fmt::format("{} has {} = 0; it must be at least 1", with_shape(problem, tensor), dim));
}

void check_sequence_bounds(const Problem& problem) {
  const std::vector<double> bounds = problem.input("cu_seqlens").values();
  if (bounds.front() != 0)
    throw InputError(fmt::format("cu_seqlens must begin with 0, not {:.0f}", bounds.front()));
  for (std::size_t b = 1; b < bounds.size(); ++b) {
    if (bounds[b] >= bounds[b - 1]) continue;
    throw InputError(fmt::format(
        "cu_seqlens holds running sums of lengths and must not decrease, but cu_seqlens[{}] = {:.0f} follows "
        "{:.0f}",
        b, bounds[b], bounds[b - 1]));
  }
  if (bounds.back() > static_cast<double>(problem.dim("tokens"))) {
    throw InputError(fmt::format("cu_seqlens ends at {:.0f}, past the {} tokens of {}", bounds.back(),
                                 problem.dim("tokens"), with_shape(problem, "x")));
  }
}

}  // namespace

void resolve_rope(Problem& problem) {
  const Index rotated = problem.dim("R"), rows = problem.dim("positions");
  if (rotated == 0 || rotated % 2 != 0 || rotated > problem.dim("D")) {
    throw InputError(
        fmt::format("{} has R = {}, but R must be even, and from 2 to the D = {} of {}: a row holds R/2 "
                    "cosines, then R/2 "
                    "sines",
                    with_shape(problem, "cos_sin"), rotated, problem.dim("D"), with_shape(problem, "x")));
  }
  const std::vector<double> positions = problem.input("positions").values();
  for (std::size_t token = 0; token < positions.size(); ++token) {
    if (positions[token] >= 0 && positions[token] < static_cast<double>(rows)) continue;
    throw InputError(fmt::format("positions[{}] = {:.0f} is out of range: {} has {} rows", token,
                                 positions[token], with_shape(problem, "cos_sin"), rows));
  }
}

void resolve_convolution(Problem& problem) {
  require_some(problem, "weight", "C");
  require_some(problem, "weight", "W");
  check_sequence_bounds(problem);
  const Index channels = problem.dim("C"), history = problem.dim("W") - 1;
  if (!problem.dimensions.has("C|S")) {
    problem.dimensions.bind("C|S", channels, "weight");
    problem.dimensions.bind("S|C", history, "weight");
  }
  const StateShape state(problem);
  if (state.slots < history || (state.transposed && problem.dim("S|C") != channels)) {
    throw InputError(
        fmt::format("{} must be [batch, C, S] or [batch, S, C], with C = {}, and S at least W - 1 = {}",
                    with_shape(problem, problem.has("initial_state") ? "initial_state" : "final_state"),
                    channels, history));
  }
}

void resolve_routing(Problem& problem) {
  Values& parameters = problem.parameters;
  require_some(problem, "logits", "E");
  if (parameters.has("k")) problem.dimensions.bind("k", parameters.integer("k"), "the parameter k");
  if (!problem.dimensions.has("k"))
    throw InputError("moe_route needs the parameter k, or the outputs, whose shape gives it");
  const Index experts = problem.dim("E"), k = problem.dim("k");
  const Index groups = std::max<Index>(parameters.integer("groups"), 1);
  const Index kept = parameters.integer("top_groups") == 0 ? groups : parameters.integer("top_groups");
  if (experts % groups != 0) {
    throw InputError(fmt::format("groups = {} must divide the {} experts of {}", groups, experts,
                                 with_shape(problem, "logits")));
  }
  if (kept > groups)
    throw InputError(fmt::format("top_groups = {} must not exceed groups = {}", kept, groups));
  if (const Index most = experts / groups * kept; k < 1 || k > most) {
    throw InputError(fmt::format(
        "k is {}, but ids must hold from 1 to {} experts of {}{}", k, most, with_shape(problem, "logits"),
        kept < groups ? fmt::format(": those of top_groups = {} groups", kept) : ""));
  }
  parameters.set("k", static_cast<double>(k));
  parameters.set("groups", static_cast<double>(groups));
  parameters.set("top_groups", static_cast<double>(kept));
}

}  // namespace kassay::layer
