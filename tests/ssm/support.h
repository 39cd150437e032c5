// Building one problem from the tensors of another.
#pragma once

#include "kassay/reference/cases/random.h"
#include "kassay/reference/catalogue.h"
#include "support/oracles.h"

namespace kassay::test {

inline Tensor integers(const std::vector<double>& values) {
  return Tensor::from_values({DType::I32, {std::ssize(values)}}, values);
}

// Rows `begin` up to `end` of the first axis.
inline Tensor rows(const Tensor& tensor, Index begin, Index end) {
  TensorType type = tensor.type();
  const Index width = tensor.size() / type.shape.front();
  type.shape.front() = end - begin;
  return Tensor::from_values(type, tensor.values(begin * width, (end - begin) * width));
}

// Takes from `tensors` and `parameters` what the op declares.
inline Problem problem_from(const std::string& name, const TensorMap& tensors, const Values& parameters,
                            const DTypeMap& dtypes = {}) {
  const Op& op = find_op(name);
  ProblemRequest request{.dtypes = dtypes};
  for (const TensorDeclaration& input : op.inputs) {
    if (tensors.contains(input.name)) request.inputs[input.name] = tensors.at(input.name);
  }
  for (const Knob& knob : op.parameters) {
    if (parameters.has(knob.name)) request.parameters.set(knob.name, parameters.word(knob.name));
  }
  return make_problem(op, request);
}

}  // namespace kassay::test
