// A convention that loses accuracy is legal, and the verdict says what it costs.
#include <doctest/doctest.h>

#include "kassay/compare/report/json.h"
#include "kassay/compare/report_text.h"
#include "support/errors.h"
#include "support/oracles.h"

namespace kassay::test {
namespace {

Verdict judge_all_reduce(DType accumulator, const Policy& policy = {}) {
  constexpr Index kRanks = 8, kSlice = 4 * 512;
  const Problem problem = problem_of("all_reduce/bf16/ranks=8,m=4,n=512/normal");
  const std::vector<double> x = problem.input("x").values();
  std::vector<double> y(x.size());
  for (Index i = 0; i < kRanks * kSlice; ++i) {
    for (Index rank = 0; rank < kRanks; ++rank)
      y[i] = round_to(accumulator, y[i] + x[rank * kSlice + i % kSlice]);
  }
  return judge_values(problem, {{"y", y}}, {policy});
}

TEST_CASE("a ring's cost stands in the verdict and in the summary, and fp32 sums have none") {
  Report report{.cases = {{"a case", "all_reduce"}}};
  report.cases[0].conclude(judge_all_reduce(DType::BF16));
  REQUIRE(report.cases[0].status == Status::Pass);
  CHECK_MENTIONS(format_verdict(report.cases[0].verdict), "ring adds in 16 bits");
  CHECK_MENTIONS(format_caveats(report_from_json(to_json(report))), "all_reduce: ring adds in 16 bits");
  CHECK(judge_all_reduce(DType::F32).cost.empty());
}

TEST_CASE("a preset accepts only what its library does") {
  CHECK(judge_all_reduce(DType::BF16, {"nccl"}).ok());
  CHECK(judge_all_reduce(DType::BF16, {"vllm"}).failed());
}

}  // namespace
}  // namespace kassay::test
