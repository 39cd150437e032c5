#include "kassay/reference/quant/parameters.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/reference/norm/parameters.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::quant {
namespace {

// An oracle holds a few rows on each thread.
constexpr Index kLongestRow = Index{1} << 20;
constexpr Index kMxGroup = 32;

struct NamedRule {
  std::string name;
  ScaleRule rule;
};

const std::vector<NamedRule>& rules_for(bool nvfp4) {
  static const std::vector<NamedRule> kOfGroups{{"exact", ScaleRule::Quotient},   {"round-up", ScaleRule::Up},
                                                {"floor", ScaleRule::Floor},      {"even", ScaleRule::Even},
                                                {"even-fp4", ScaleRule::EvenFp4}, {"ceil", ScaleRule::Ceil}},
      kOfNvfp4{{"nearest", ScaleRule::Quotient},
               {"round-up", ScaleRule::CodeUp},
               {"round-down", ScaleRule::CodeDown}};
  return nvfp4 ? kOfNvfp4 : kOfGroups;
}

Knob layout_parameter() {
  return word_knob("scale_layout", ScaleLayout::names(),
                   "The order and the padding of the scales, which set their shape: see quant.md.");
}

void require_row(const Problem& problem) {
  const Index n = problem.dim("n");
  if (n >= 1 && n <= kLongestRow) return;
  throw InputError(
      fmt::format("x gives rows of {} elements, but a quantiser takes from 1 to {}", n, kLongestRow));
}

ScaleLayout layout_for(const Problem& problem, const std::string& name, Index group) {
  return {name, problem.dim("m"), ceil_div(problem.dim("n"), group)};
}

// Empty unless the caller brought the scale.
const Shape& given_shape(const Problem& problem) { return problem.type("scale").shape; }

// The groups with which the scale would have its shape: powers of two, and those that divide the row.
std::vector<Index> fitting_groups(const Problem& problem) {
  const Index m = problem.dim("m"), n = problem.dim("n");
  std::vector<Index> groups;
  const auto consider = [&](Index group) {
    if (layout_for(problem, problem.parameters.word("scale_layout"), group).takes(given_shape(problem)) &&
        !contains(groups, group))
      groups.push_back(group);
  };
  for (Index group = 8; group < 2 * n; group *= 2) consider(std::min(group, n));
  consider(n);
  const Index count = m == 0 ? 0 : element_count(given_shape(problem)) / m;
  if (count > 0 && n % count == 0 && n / count >= 8) consider(n / count);
  return groups;
}

Index inferred_group(const Problem& problem) {
  const Index usual = usual_group(problem.dtype("Q"), problem.dtype("S"));
  if (given_shape(problem).empty() || problem.dim("m") == 0) return usual;
  const std::vector<Index> groups = fitting_groups(problem);
  const ScaleLayout layout = layout_for(problem, problem.parameters.word("scale_layout"), usual);
  const bool is_padded = layout.order() >= ScaleLayout::Order::Packed;
  if (groups.empty() || (layout.takes(given_shape(problem)) && (!is_padded || groups.size() == 1)))
    return usual;
  if (groups.size() == 1) return groups.front();
  throw InputError(fmt::format("scale {} fits groups of {} and of {}, so give the parameter group",
                               format_shape(given_shape(problem)), groups[0], groups[1]));
}

[[noreturn]] void refuse_scale_shape(const Problem& problem) {
  const std::string& name = problem.parameters.word("scale_layout");
  const Shape& given = given_shape(problem);
  std::vector<std::string> others;
  for (const std::string& other : ScaleLayout::names()) {
    if (layout_for(problem, other, group_of(problem)).shape() == given)
      others.push_back("scale_layout=" + other);
  }
  std::string hint = others.empty() ? "" : ". That is the shape for " + join(others, " or ");
  if (name.ends_with("column-major") && !others.empty())
    hint += ". A transposed view is read through its strides, so it counts as row-major";
  throw InputError(
      fmt::format("scale must have shape {}, not {}: there are {} rows of {} values in groups of {}, and "
                  "scale_layout is {}{}",
                  format_shape(layout_of(problem).shape()), format_shape(given), problem.dim("m"),
                  problem.dim("n"), group_of(problem), name, hint));
}

void resolve_scale_shape(Problem& problem) {
  const ScaleLayout layout = layout_of(problem);
  if (!given_shape(problem).empty()) {
    if (!layout.takes(given_shape(problem))) refuse_scale_shape(problem);
    return;
  }
  problem.dimensions.bind("scale_m", layout.shape()[0], "scale_layout");
  problem.dimensions.bind("scale_n", layout.shape()[1], "scale_layout");
}

}  // namespace

std::vector<Knob> group_parameters() {
  Knob rule =
      word_knob("scale_rule", names_of(rules_for(false)),
                "How max|z| becomes a scale: see quant.md. By default exact for f32; for e8m0, floor with "
                "groups of 32 and round-up with others.");
  rule.fallback.clear();
  return {
      integer_knob("group", "",
                   "Columns that share a scale; 0 for the whole row. By default what the scale's shape says; "
                   "else 32 with e2m1 or e8m0, and 128 without.",
                   0, kLongestRow),
      real_knob("qmax", "", "Where codes are clamped; by default the largest value of Q.", 1, 57344),
      rule,
      real_knob("amax_floor", "0", "The least max|z|.", 0, 1e30),
      real_knob("scale_floor", "0", "The least scale.", 0, 1e30),
      layout_parameter()};
}

std::vector<Knob> nvfp4_parameters() {
  return {layout_parameter(),
          word_knob("scale_rule", names_of(rules_for(true)), "How a scale is rounded to e4m3fn."),
          real_knob("scale_floor", "0", "The least scale.", 0, 448)};
}

Knob static_qmax_parameter() {
  return real_knob("qmax", "", "Where q is clamped; by default the largest value of Q.", 1, 57344);
}

Index usual_group(DType codes, DType scales) {
  return codes == DType::E2M1 || scales == DType::E8M0 ? kMxGroup : 128;
}

void resolve_groups(Problem& problem) {
  require_row(problem);
  norm::resolve_row(problem);
  Values& parameters = problem.parameters;
  if (!parameters.has("group")) parameters.set("group", static_cast<double>(inferred_group(problem)));
  if (parameters.integer("group") == 0) parameters.set("group", static_cast<double>(problem.dim("n")));
  if (problem.dtype("Q") == DType::E2M1 && group_of(problem) % 2 != 0 &&
      group_of(problem) < problem.dim("n")) {
    throw InputError(fmt::format(
        "group is {}, but q is e2m1, which is stored two to a byte, so it must be even", group_of(problem)));
  }
  const bool is_e8m0 = problem.dtype("S") == DType::E8M0;
  if (!parameters.has("scale_rule"))
    parameters.set("scale_rule", !is_e8m0                                  ? "exact"
                                 : parameters.integer("group") == kMxGroup ? "floor"
                                                                           : "round-up");
  if (is_e8m0 && !gives_powers(rule_of(problem)))
    throw InputError("scale is e8m0, which holds only powers of two, so scale_rule cannot be exact");
  resolve_scale_shape(problem);
}

void resolve_nvfp4(Problem& problem) {
  require_row(problem);
  const Tensor& global = problem.input("global_scale");
  if (global.size() != 1 && global.size() != problem.dim("m")) {
    throw InputError(
        fmt::format("global_scale has {} elements, but needs 1, or one for each of the {} rows of x",
                    global.size(), problem.dim("m")));
  }
  // Kernels take its reciprocal, and multiply that by an e4m3 number.
  for (const double value : global.values()) {
    if (!(value >= 0x1p-100 && value <= 0x1p100))
      throw InputError(fmt::format("global_scale holds {}, but must be from 2^-100 to 2^100", value));
  }
  resolve_scale_shape(problem);
}

void resolve_static_scale(Problem& problem) {
  norm::resolve_row(problem);
  const double scale = problem.input("scale").at(0);
  if (!(std::fabs(scale) >= kF32MinNormal && std::fabs(scale) <= 1 / kF32MinNormal))
    throw InputError(
        fmt::format("scale is {}, but it and its reciprocal must be normal fp32 numbers", scale));
}

void resolve_residual(Problem& problem) {
  if (problem.has("residual") || !problem.has("residual_out")) return;
  if (!problem.type("residual_out").shape.empty())
    throw InputError("residual_out is x + residual, so it needs the input residual");
  problem.outputs.erase("residual_out");
}

Index group_of(const Problem& problem) {
  const Index group = problem.parameters.has("group") ? problem.parameters.integer("group") : kNvfp4Group;
  return std::min(group, problem.dim("n"));
}

ScaleLayout layout_of(const Problem& problem) {
  return layout_for(problem, problem.parameters.word("scale_layout"), group_of(problem));
}

ScaleRule rule_of(const Problem& problem) {
  return find_named(rules_for(problem.has("global_scale")), problem.parameters.word("scale_rule"))->rule;
}

}  // namespace kassay::quant
