#include "kassay/compare/diagnosis/causes/widening.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "kassay/compare/diagnosis/advice.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::diagnosis {
namespace {

constexpr std::array kHalves{DType::BF16, DType::F16};

bool holds_only(const Tensor& tensor, DType narrow) {
  if (format_of(tensor.dtype()).is_integer() || bytes_of(tensor.dtype()) <= bytes_of(narrow)) return false;
  constexpr Index kPiece = 4096;
  const Rounder round(narrow);
  for (Index first = 0; first < tensor.size(); first += kPiece) {
    for (const double value : tensor.values(first, std::min(kPiece, tensor.size() - first))) {
      if (!std::isnan(value) && round(value) != value) return false;
    }
  }
  return true;
}

bool may_have(const Op& op, const std::string& tensor, DType dtype) {
  const TensorDeclaration* declared = op.find_tensor(tensor);
  return declared != nullptr && std::ranges::any_of(declared->dtypes, [&](const std::string& name) {
           const DTypeSlot* slot = find_named(op.slots, name);
           return slot != nullptr ? contains(slot->allowed, dtype) : name == name_of(dtype);
         });
}

}  // namespace

std::optional<Narrowed> narrow_widened(const Op& op, const TensorMap& inputs, const TensorMap& outputs,
                                       const Values& parameters, DType narrow) {
  std::vector<std::string> names;
  DType wide = narrow;
  const auto narrowed = [&](TensorMap tensors) {
    for (auto& [name, tensor] : tensors) {
      if (!may_have(op, name, narrow) || !holds_only(tensor, narrow)) continue;
      names.push_back(name);
      wide = tensor.dtype();
      tensor = Tensor::generated(
          {narrow, tensor.shape()},
          [source = tensor](Index first, std::span<double> values) { source.read(first, values); });
    }
    return tensors;
  };
  ProblemRequest request{narrowed(inputs), parameters};
  Narrowed result{.outputs = narrowed(outputs)};
  if (names.empty()) return std::nullopt;
  for (const auto& [name, output] : result.outputs) request.outputs[name] = output.type();
  try {
    result.problem = make_problem(op, request);
  } catch (const InputError&) {
    return std::nullopt;
  }
  for (auto& [name, output] : result.outputs) output = output.viewed_as(result.problem.type(name));
  const bool one = names.size() == 1;
  result.advice = fmt::format(
      "{0} {1} {2}, widened to {3} as by .{4}(): pass {5} as {2}.{6}", join(names), one ? "is" : "are",
      name_of(narrow), name_of(wide), wide == DType::F32 ? "float" : "double", one ? "it" : "them",
      caller() == Caller::Python ? "" : " For a file, " + how_to_state_dtype(names, narrow) + ".");
  return result;
}

std::string suspect_widening(const Op& op, const TensorMap& inputs, const TensorMap& outputs,
                             const Values& parameters) {
  for (const DType narrow : kHalves) {
    if (const auto narrowed = narrow_widened(op, inputs, outputs, parameters, narrow))
      return "The values show that " + narrowed->advice;
  }
  return "";
}

std::string describe_narrow_values(const Failure& failure, const OutputSurvey& output) {
  const auto tensor = failure.observed.outputs.find(output.name);
  if (tensor == failure.observed.outputs.end() || !output.has_varied_wrong_values()) return "";
  for (const DType narrow : kHalves) {
    if (!holds_only(tensor->second, narrow)) continue;
    return fmt::format("Every value of {} is a {} number, though its type is {}.", output.name,
                       name_of(narrow), name_of(output.type.dtype));
  }
  return "";
}

}  // namespace kassay::diagnosis
