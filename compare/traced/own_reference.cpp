#include "kassay/compare/traced/own_reference.h"

#include <algorithm>

namespace kassay {
namespace {

constexpr const char* kAnyRoundings = "round-some";

void bind_output_shapes(Problem& problem) {
  const auto is_known = [](const auto& output) { return !output.second.shape.empty(); };
  if (std::ranges::all_of(problem.outputs, is_known)) return;
  for (const auto& [name, shape] : problem.op->own->output_shapes(problem))
    problem.dimensions.fit(*problem.op->find_tensor(name), shape, false);
}

Oracle traced_oracle(const Problem& problem, const Variant& variant, const TensorMap& /*outputs*/) {
  const auto expected =
      std::make_shared<OwnReference::Expectations>(problem.op->own->expect(problem, variant));
  Oracle oracle = oracle_of_arrays(expected->arrays, problem, variant);
  return {oracle.blocks, [expected, expect = std::move(oracle.expect)](Index block, const Sink& sink) {
            expect(block, sink);
          }};
}

}  // namespace

void adopt_reference(Op& op, std::shared_ptr<const OwnReference> reference) {
  op.own = std::move(reference);
  op.conventions = {{"round-once", "fp32, and one rounding at the store."},
                    {"as-written", "Every rounding that the reference has."},
                    {kAnyRoundings, "Any of those roundings."}};
  op.resolve = bind_output_shapes;
  op.oracle = traced_oracle;
}

Variant judge_by_reference(const Problem& problem, const Observed& observed, const JudgeOptions& options,
                           Verdict& verdict) {
  const OwnReference& reference = *problem.op->own;
  Variant widest{kAnyRoundings};
  Verdict numbers;
  if (!observed.unwritten.empty())
    numbers = judge_arrays(reference.expect(problem, widest).arrays, observed, widest, options);
  if (std::ranges::count(numbers.findings, "unwritten", &Finding::test) == 0)
    numbers = reference.judge(problem, observed.outputs, resolve_policy(options.policy, problem), options);
  numbers.findings.insert(numbers.findings.begin(), verdict.findings.begin(), verdict.findings.end());
  verdict = std::move(numbers);
  return widest;
}

}  // namespace kassay
