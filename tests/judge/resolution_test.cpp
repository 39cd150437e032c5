#include <doctest/doctest.h>

#include "support/oracles.h"

namespace kassay::test {
namespace {

bool passes_scaled(const Problem& problem, OutputValues outputs, const std::string& output, double error,
                   JudgeOptions options = {}) {
  for (double& value : outputs.at(output)) value *= 1 + error;
  options.diagnose = options.all_conventions = false;
  return !judge_values(problem, outputs, options).failed();
}

void check_resolution(const std::string& id, const JudgeOptions& options = {}) {
  const Problem problem = problem_of(id);
  const OutputValues outputs = exact_outputs(problem);
  const Verdict verdict = judge_values(problem, outputs, options);
  REQUIRE_MESSAGE(verdict.ok(), id);
  for (const OutputFigures& output : verdict.outputs) {
    if (!outputs.contains(output.name)) continue;
    INFO(id, " ", output.name, " ", output.resolution);
    CHECK_FALSE(passes_scaled(problem, outputs, output.name, 2 * output.resolution, options));
    CHECK(passes_scaled(problem, outputs, output.name, output.resolution / 2, options));
  }
}

TEST_CASE("twice the resolution is caught, and half of it is not") {
  for (const char* id :
       {"gelu/bf16/m=8,n=2880/normal", "gelu_new/f16/m=2,n=16391/normal", "silu/f32/m=8,n=515/normal",
        "silu_and_mul/f16/m=3,n=40/normal", "scaled_silu_and_mul/bf16-e4m3fn/m=8,n=2880/normal",
        "rmsnorm/bf16/m=64,n=8192/normal", "rmsnorm/f32/m=4,n=576/normal",
        "add_rmsnorm/bf16/m=16,n=576/normal", "rmsnorm_dynamicquant/bf16-i8/m=16,n=2880/normal",
        "mla_decode/bf16/heads=16,kv=300x4,dim=72/normal", "mla_decode/f16/heads=4,kv=8192,dim=72/normal",
        "mla_prefill/bf16/heads=16,q=64,kv=96,dim=72/normal",
        "mla_merge/bf16/tokens=4,heads=16,splits=3/normal", "ssm_scan/bf16/len=500,heads=4,n=16,p=8/normal",
        "ssm_state_update/f16/normal", "all_reduce/bf16/ranks=8,m=4,n=4096/normal"}) {
    check_resolution(id);
    check_resolution(id, {.all_conventions = false});
  }
}

TEST_CASE("the resolution counts an allowance that the outputs did not need") {
  check_resolution("mla_decode/bf16/heads=16,kv=300x4,dim=72/normal", {{"", {"stepwise"}}});
  check_resolution("rmsnorm/bf16/m=64,n=576/normal", {{"", {"stepwise"}}});
}

TEST_CASE("partials that are judged merged have the merged values' resolution") {
  const Problem problem = problem_of("mla_decode_split/bf16/heads=16,kv=300,dim=72,splits=3/normal");
  const OutputValues outputs = exact_outputs(problem);
  const OutputFigures partials = judge_values(problem, outputs).outputs.front();
  CHECK_FALSE(passes_scaled(problem, outputs, partials.name, 2 * partials.resolution));
  CHECK(passes_scaled(problem, outputs, partials.name, partials.resolution / 2));
}

TEST_CASE("no way of rounding a ring excuses a wrong scale") {
  const Problem problem = problem_of("all_reduce/bf16/ranks=8,m=4,n=4096/normal");
  for (const double error : {-3e-3, 3e-3})
    CHECK_FALSE(passes_scaled(problem, exact_outputs(problem), "y", error));
}

TEST_CASE("a small error shows at long context, and a smaller one over many rows") {
  const Problem long_context = problem_of("mla_decode/bf16/heads=4,kv=65536,dim=72/normal");
  CHECK_FALSE(passes_scaled(long_context, exact_outputs(long_context), "out", 0.01));
  const Problem many_rows = problem_of("mla_decode/bf16/heads=64,kv=100x64,dim=72/normal");
  CHECK_FALSE(passes_scaled(many_rows, exact_outputs(many_rows), "out", -7e-4));
}

}  // namespace
}  // namespace kassay::test
