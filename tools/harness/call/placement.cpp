#include "kassay/harness/call/placement.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/reference/formats/pairs.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

Index setting_or(const Values& settings, const std::string& name, Index fallback) {
  return settings.has(name) ? settings.integer(name) : fallback;
}

// What one rank holds.
Shape own_shape(const Problem& problem, const std::string& tensor) {
  Shape shape = problem.type(tensor).shape;
  if (problem.op->has_rank_axis(*problem.op->find_tensor(tensor))) shape.erase(shape.begin());
  return shape;
}

Layout lay_out(const Problem& problem, const TensorDeclaration& tensor, const Values& settings,
               Index position) {
  const DType dtype = problem.dtype(tensor.name);
  const Index unit = is_paired(dtype) ? 2 : 1;
  const Index padding = unit * (position + 1) * setting_or(settings, "pad", 0),
              inner = setting_or(settings, "inner_stride", 1);
  Layout layout{own_shape(problem, tensor.name)};
  layout.offset = unit * setting_or(settings, "offset." + tensor.name, setting_or(settings, "offset", 0));
  const bool is_dense = inner == 1 || dtype == DType::I32 || dtype == DType::I64 || is_paired(dtype);
  layout.strides.assign(layout.shape.size(), is_dense ? 1 : inner + position % 4);
  for (std::size_t axis = layout.shape.size(); axis-- > 1;) {
    layout.strides[axis - 1] = element_count(Shape{layout.strides[axis], layout.shape[axis]}) + padding;
  }
  if (const std::string name = "stride." + tensor.name; settings.has(name)) {
    const Index least = layout.shape.size() > 1 ? layout.strides[1] * layout.shape[1] : 1;
    layout.strides[0] = settings.integer(name);
    if (layout.strides[0] < least)
      throw InputError(fmt::format("{} must be at least {}, or rows would overlap", name, least));
  }
  element_count(Shape{layout.strides[0], layout.shape[0]});
  return layout;
}

bool can_alias(const Problem& problem, const std::string& output, const std::string& input) {
  return problem.dtype(output) == problem.dtype(input) &&
         own_shape(problem, output) == own_shape(problem, input);
}

// A vector of a built-in op may have a stride for any kernel, since that axis is also its first.
bool has_inner_stride(const Placement& placement, const Problem& problem) {
  return std::ranges::any_of(placement.layouts, [&](const auto& named) {
    const Shape& strides = named.second.strides;
    return strides.back() != 1 && (strides.size() > 1 || problem.op->own);
  });
}

}  // namespace

Index Layout::extent() const {
  if (element_count(shape) == 0) return 0;
  Index last = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return last + 1;
}

Placement place(const Problem& problem, const Values& settings) {
  Placement placement{.calls = setting_or(settings, "calls", 1),
                      .delay_microseconds = static_cast<int>(setting_or(settings, "delay", 0)),
                      .graph = setting_or(settings, "graph", 0) != 0};
  const bool inplace = setting_or(settings, "inplace", 0) != 0;
  Index position = -1;
  for (const auto* side : {&problem.op->inputs, &problem.op->outputs}) {
    for (const TensorDeclaration& tensor : *side) {
      if (problem.has(tensor.name) || !is_added_by_a_form(*problem.op, tensor.name)) ++position;
      if (!problem.has(tensor.name)) continue;
      placement.layouts[tensor.name] = lay_out(problem, tensor, settings, position);
      if (!inplace || !problem.has(tensor.alias) || !can_alias(problem, tensor.name, tensor.alias)) continue;
      placement.aliases[tensor.name] = tensor.alias;
      placement.layouts[tensor.name] = placement.layouts.at(tensor.alias);
    }
  }
  if (inplace && placement.aliases.empty()) {
    throw InputError(
        fmt::format("inplace=1, but no output of this {} can take an input's memory", problem.op->name));
  }
  return placement;
}

Placement adapt(Placement placement, const Problem& problem, const Kernel& kernel) {
  if (placement.graph && !kernel.has(KASSAY_CAPTURABLE))
    throw Skipped("the kernel is not declared capturable in a graph");
  if (has_inner_stride(placement, problem) && !kernel.has(KASSAY_INNER_STRIDES))
    throw Skipped("the kernel is not declared to take a stride on the last axis");
  if (!placement.aliases.empty() && !kernel.has(KASSAY_MAY_ALIAS)) {
    if (kernel.inplace.empty()) throw Skipped("the kernel is not declared to work in place");
    placement.aliases.clear();
  }
  for (const auto& [output, input] : kernel.inplace) {
    if (!problem.has(output) || !problem.has(input)) continue;
    if (!can_alias(problem, output, input)) {
      throw Skipped(fmt::format("the kernel writes {} over {}, whose dtype or shape differs", output, input));
    }
    placement.aliases[output] = input;
    placement.layouts[output] = placement.layouts.at(input);
  }
  return placement;
}

}  // namespace kassay
