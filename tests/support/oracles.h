// Whole-tensor views of an oracle, for tests on small cases.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "kassay/compare/judge.h"
#include "kassay/reference/cases/case.h"

namespace kassay::test {

inline Problem problem_of(const std::string& id, std::uint64_t seed = 0) {
  return instantiate(parse_case(id), seed);
}

// By output and flat index. Elements that the kernel does not own are unjudged().
inline std::map<std::string, std::vector<Interval>> expectations(const Problem& problem,
                                                                 Variant variant = {}) {
  if (variant.convention.empty()) variant.convention = problem.op->conventions.front().name;
  std::map<std::string, std::vector<Interval>> all;
  for (const auto& [name, type] : problem.outputs) all[name].resize(element_count(type.shape), unjudged());
  const TensorMap no_outputs;
  const Oracle oracle = make_oracle(problem, variant, no_outputs);
  for (Index block = 0; block < oracle.blocks; ++block) {
    oracle.expect(block, [&](const Expected& run) {
      const auto output = all.find(std::string(run.output));
      if (output == all.end()) return;
      for (std::size_t i = 0; i < run.exact.size(); ++i)
        output->second.at(run.first + i) = {run.exact[i], run.lo[i], run.hi[i]};
    });
  }
  return all;
}

using OutputValues = std::map<std::string, std::vector<double>>;

inline OutputValues exact_outputs(const Problem& problem, const Variant& variant = {}) {
  OutputValues outputs;
  for (const auto& [name, intervals] : expectations(problem, variant)) {
    for (const Interval& interval : intervals) outputs[name].push_back(interval.exact);
  }
  return outputs;
}

// Stores the values, rounded to nearest even, and judges them.
inline Verdict judge_values(const Problem& problem, const OutputValues& values,
                            const JudgeOptions& options = {}) {
  Observed observed;
  for (const auto& [name, output] : values)
    observed.outputs[name] = Tensor::from_values(problem.outputs.at(name), output);
  return judge(problem, observed, options);
}

}  // namespace kassay::test
