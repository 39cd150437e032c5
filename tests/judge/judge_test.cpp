#include <doctest/doctest.h>

#include <algorithm>

#include "kassay/compare/report/json.h"
#include "kassay/compare/report_text.h"
#include "kassay/reference/catalogue.h"
#include "support/errors.h"
#include "support/oracles.h"

namespace kassay::test {
namespace {

OutputValues stored_with(const Problem& problem, Rounding mode, const Variant& variant = {}) {
  OutputValues outputs = exact_outputs(problem, variant);
  for (double& y : outputs["y"]) y = round_to(problem.dtype("y"), y, mode);
  return outputs;
}

TEST_CASE("one element one step outside its interval fails, and is named") {
  const Problem problem = problem_of("silu/bf16/m=7,n=999/normal");
  OutputValues outputs = exact_outputs(problem);
  const double hi = round_to(DType::BF16, expectations(problem)["y"][5 * 999 + 17].hi);
  outputs["y"][5 * 999 + 17] = hi + Rounder(DType::BF16).ulp(hi);
  const Verdict verdict = judge_values(problem, outputs);
  REQUIRE(verdict.findings.size() == 1);
  CHECK(verdict.findings[0].test == "interval");
  CHECK_MENTIONS(verdict.reason(), "y[5, 17]");
  CHECK_MENTIONS(verdict.reason(), "1 of 6993");
}

TEST_CASE("a relative shift far below one step shows") {
  const Problem problem = problem_of("silu/bf16/m=8,n=2880/normal");
  OutputValues outputs = exact_outputs(problem);
  for (double& y : outputs["y"]) y *= 1 + 6e-5;
  CHECK_FALSE(judge_values(problem, outputs).ok());
}

TEST_CASE("NaN must be where it belongs, and nowhere else") {
  const Problem problem = problem_of("gelu/f16/m=3,n=515/specials");
  OutputValues cleaned = exact_outputs(problem), spoiled = cleaned;
  for (double& y : cleaned["y"]) y = std::isnan(y) ? 0 : y;
  CHECK_MENTIONS(judge_values(problem, cleaned).reason(), "NaN was turned into a number");
  *std::ranges::find_if(spoiled["y"], [](double y) { return std::isfinite(y); }) = kNaN;
  CHECK(judge_values(problem, spoiled).findings.at(0).test == "nonfinite");
}

TEST_CASE("each convention is accepted and named, unless another is pinned") {
  const Problem problem = problem_of("silu_and_mul/bf16/m=8,n=2880/normal");
  const Variant gated{"round-then-gate"};
  const OutputValues outputs = exact_outputs(problem, gated);
  CHECK(judge_values(problem, outputs).conventions == std::vector<std::string>{"round-then-gate"});
  CHECK(judge_values(problem, outputs, {{"vllm"}}).ok());
  CHECK_FALSE(judge_values(problem, outputs, {{"flashinfer"}}).ok());
  CHECK_MENTIONS(judge_values(problem, outputs, {{"round-once"}}).diagnosis, "round-then-gate");

  const OutputValues away = stored_with(problem, Rounding::TiesAway, gated);
  CHECK(judge_values(problem, away).convention == "round-then-gate+ties-away");
  CHECK(judge_values(problem, away, {{"ties-away"}}).ok());
  CHECK_FALSE(judge_values(problem, away, {{"round-then-gate"}}).ok());
}

TEST_CASE("truncation fails, is named, and passes when allowed") {
  for (const char* id : {"gelu/bf16/m=8,n=2880", "scaled_silu_and_mul/bf16-e4m3fn/m=8,n=2880"}) {
    const Problem problem = problem_of(id);
    const OutputValues outputs = stored_with(problem, Rounding::Truncate);
    const Verdict verdict = judge_values(problem, outputs);
    CHECK(verdict.findings.at(0).test == (problem.has("scale") ? "codes" : "interval"));
    CHECK_MENTIONS(verdict.diagnosis, "--allow truncate");
    CHECK(judge_values(problem, outputs, {{"", {"truncate"}}}).convention == "round-once+truncate");
    CHECK(judge_values(problem, outputs, {{"aiter"}}).ok() == !problem.has("scale"));
  }
}

TEST_CASE("plain tolerances do what they say") {
  const Problem problem = problem_of("gelu/f16/m=4,n=999/normal");
  const auto passes = [&](const OutputValues& outputs, Tolerance tolerance) {
    return judge_values(problem, outputs, {.tolerance = tolerance}).ok();
  };
  const OutputValues truncated = stored_with(problem, Rounding::Truncate);
  CHECK(passes(exact_outputs(problem), {}));
  CHECK_FALSE(passes(truncated, {}));
  CHECK(passes(truncated, {.ulp = 1}));
  CHECK(passes(truncated, {.atol = 1e-7, .rtol = 1e-3}));
  CHECK_FALSE(passes(truncated, {.atol = 1e-7, .rtol = 1e-4}));
  CHECK(passes(truncated, {.atol = 1e-2}));
}

TEST_CASE("a missing output fails, and a wrong name in the policy is refused") {
  CHECK(judge(problem_of("gelu"), {}).findings.at(0).test == "missing");
  CHECK_MENTIONS(refusal_of([] { check_policy({"vlm"}, select_ops({"gelu"})); }), "did you mean 'vllm'");
  CHECK_MENTIONS(refusal_of([] { check_policy({"truncate"}, select_ops({"gelu"})); }), "--allow truncate");
}

TEST_CASE("a run's conventions are those of all its cases, with every modifier that one needs") {
  CHECK(common_conventions({"a", "b+truncate", "c"}, {"b+fast-tanh", "c"}) ==
        std::vector<std::string>{"b+fast-tanh+truncate", "c"});
}

TEST_CASE("a report survives JSON, and its text cannot drive a terminal") {
  const Problem problem = problem_of("gelu/f16/m=3,n=515/specials");
  CaseResult failed{"id\x1b[2J", "gelu", {"edge"}, "verify --case x"};
  failed.conclude(judge_values(problem, {{"y", std::vector<double>(3L * 515, kInfinity)}}));
  CaseResult skipped{"other", "gelu"};
  skipped.skip("no\rway");
  const Report report{
      .seed = 7, .device = {"cpu"}, .parameters = {{"eps", "1e-05"}}, .cases = {failed, skipped}};
  CHECK(to_json(report_from_json(to_json(report))) == to_json(report));
  CHECK(format_summary(report, 3).find_first_of("\x1b\r") == std::string::npos);
  CHECK(exit_status(report) == kFailed);
  CHECK(exit_status({.cases = {skipped}}) == kNothingVerified);
  CHECK_MENTIONS(refusal_of([&] { report_from_json(to_json(report).substr(0, 300)); }),
                 "not a whole kassay report");
}

}  // namespace
}  // namespace kassay::test
