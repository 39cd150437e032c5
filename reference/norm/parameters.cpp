#include "kassay/reference/norm/parameters.h"

#include <fmt/core.h>

#include "kassay/reference/support/input_error.h"

namespace kassay::norm {

Knob eps_parameter() {
  return required(real_knob("eps", "1e-5", "Added to the mean square, inside the root.", 0, 1e30));
}

std::vector<Knob> quantiser_parameters() {
  return {real_knob("qmax", "", "The code of a row's largest value; by default the largest of Q.", 1, 57344),
          real_knob("scale_floor", "0", "The least scale. A floor f on max|z| is f / qmax.", 0, 1e30)};
}

void resolve_row(Problem& problem) {
  // An oracle holds a few rows on each thread.
  constexpr Index kLongestRow = Index{1} << 20;
  if (const Index n = problem.dim("n"); n < 1 || n > kLongestRow) {
    throw InputError(fmt::format("x has rows of {} elements, but a norm takes from 1 to {}", n, kLongestRow));
  }
  if (!problem.slots.contains("Q")) return;
  const Format& q = format_of(problem.dtype("Q"));
  if (!problem.parameters.has("qmax")) problem.parameters.set("qmax", q.max);
  if (problem.parameters.real("qmax") > q.max) {
    throw InputError(
        fmt::format("qmax is {}, but {} ends at {}", problem.parameters.word("qmax"), q.name, q.max));
  }
}

Index width_of(const Problem& problem) {
  if (problem.has("z") && problem.parameters.integer("group") > 0) return problem.parameters.integer("group");
  return problem.parameters.has("head_dim") ? problem.parameters.integer("head_dim") : problem.dim("n");
}

}  // namespace kassay::norm
