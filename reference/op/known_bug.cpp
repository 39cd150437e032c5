#include "kassay/reference/op/known_bug.h"

namespace kassay {

void change_input(Problem& problem, const std::string& name, std::function<double(Index, double)> change) {
  const Tensor original = problem.input(name);
  problem.inputs[name] =
      Tensor::generated({DType::F64, original.shape()},
                        [original, change = std::move(change)](Index first, std::span<double> values) {
                          original.read(first, values);
                          for (Index i = 0; i < std::ssize(values); ++i)
                            values[i] = change(first + i, values[i]);
                        });
}

}  // namespace kassay
