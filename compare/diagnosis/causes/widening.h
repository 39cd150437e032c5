// Recognises 16-bit tensors that were widened before they were saved, as by PyTorch's .float().
#pragma once

#include <optional>
#include <string>

#include "kassay/compare/diagnosis/survey.h"

namespace kassay::diagnosis {

struct Narrowed {
  Problem problem;
  TensorMap outputs;   // in their declared shapes
  std::string advice;  // "x and y are bf16, widened to f32 ...", with the way out
};

// The case with each wider tensor that holds only values of `narrow` in that type. Nothing if there is no
// such tensor, or the op refuses the result.
std::optional<Narrowed> narrow_widened(const Op& op, const TensorMap& inputs, const TensorMap& outputs,
                                       const Values& parameters, DType narrow);

// For tensors whose types the op refuses: a sentence if it would take them narrowed, else nothing.
std::string suspect_widening(const Op& op, const TensorMap& inputs, const TensorMap& outputs,
                             const Values& parameters);

// "Every value of y is a bf16 number, though its type is f32.", or nothing.
std::string describe_narrow_values(const Failure& failure, const OutputSurvey& output);

}  // namespace kassay::diagnosis
