#pragma once

#include <doctest/doctest.h>

#include "support/oracles.h"

namespace kassay::test {

inline Tensor integers(const std::vector<double>& values) {
  return Tensor::from_values({DType::I32, {std::ssize(values)}}, values);
}

// The same problem with some inputs or parameters replaced.
inline Problem changed(const Problem& problem, const TensorMap& inputs, const Values& parameters = {}) {
  ProblemRequest request{inputs, problem.parameters, problem.outputs};
  request.inputs.insert(problem.inputs.begin(), problem.inputs.end());
  request.parameters.update(parameters);
  return make_problem(*problem.op, request);
}

inline void check_close(const std::vector<double>& a, const std::vector<double>& b, double tolerance) {
  REQUIRE(a.size() == b.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i]) REQUIRE(std::fabs(a[i] - b[i]) <= tolerance * (1 + std::fabs(b[i])));
  }
}

}  // namespace kassay::test
