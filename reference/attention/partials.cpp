#include "kassay/reference/attention/partials.h"

#include "kassay/reference/error/attention/merge.h"

namespace kassay::attention {

Index split_index(const Problem& problem, Index row, Index split) {
  const Index heads = problem.dim("H");
  return (row / heads * problem.dim("S") + split) * heads + row % heads;
}

void Partials::add(double lse, const Tensor& split_out, Index at) {
  lses.push_back(lse);
  values.resize(values.size() + width);
  split_out.read(at * width, std::span(values).last(width));
}

double Partials::total() const { return exact_log_sum_exp(lses); }

std::vector<double> Partials::weights() const {
  const double whole = total();
  std::vector<double> weights;
  for (const double lse : lses) weights.push_back(std::exp(lse - whole));
  return weights;
}

std::vector<double> Partials::merged() const {
  std::vector<double> sum(width);
  for (const double* split = values.data(); const double weight : weights()) {
    for (double& column : sum) column += weight * *split++;
  }
  return sum;
}

}  // namespace kassay::attention
