#include "kassay/reference/quant/places.h"

#include <fmt/core.h>

#include "kassay/reference/quant/parameters.h"

namespace kassay::quant {

Landmarks group_landmarks(const Problem& problem) {
  const Index n = problem.dim("n"), group = group_of(problem);
  Landmarks landmarks{
      .numberings = {{"scale_m", "row"},
                     {"scale_n", "column"},
                     {"n", "group", [group](Index column) { return column / group; }},
                     {"n", "group column", [group](Index column) { return column % group; }}}};
  if (n % group != 0)
    landmarks.subsets = {
        {"n", "the last, partial group", [=](Index column) { return column >= n - n % group; }}};
  return landmarks;
}

std::string explain_padding(const Problem& problem, const TensorMap& /*outputs*/, std::string_view output,
                            const Spans& wrong) {
  const ScaleLayout layout = layout_of(problem);
  if (output != "scale" || wrong.empty() || !layout.pads_with_zeros()) return "";
  std::vector<bool> is_used(element_count(layout.shape()));
  for (Index row = 0; row < layout.rows(); ++row) {
    for (Index group = 0; group < layout.groups(); ++group) is_used[layout.position(row, group)] = true;
  }
  for (const Span& span : wrong) {
    for (Index i = span.begin; i < span.end; ++i) {
      if (is_used[i]) return "";
    }
  }
  return fmt::format(
      "Only the padding of the layout {} is wrong. A GEMM reads it, so the kernel must write zeros there.",
      problem.parameters.word("scale_layout"));
}

}  // namespace kassay::quant
