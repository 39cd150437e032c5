// The diagnosis on outputs that are spoilt by hand, and the grouping and shrinking of made-up failures.
#include <doctest/doctest.h>

#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/compare/report_text.h"
#include "kassay/harness/shrink.h"
#include "kassay/reference/catalogue.h"
#include "support/oracles.h"

namespace kassay::test {
namespace {

using Spoil = std::function<double(Index row, Index column, double right)>;

std::string diagnosis_of(const Problem& problem, const Spoil& spoil) {
  OutputValues outputs = exact_outputs(problem);
  std::vector<double>& y = outputs.at("y");
  const Index n = problem.dim("n");
  for (Index i = 0; i < std::ssize(y); ++i) y[i] = spoil(i / n, i % n, y[i]);
  return judge_values(problem, outputs).diagnosis;
}

std::string diagnosis_of(const std::string& id, const Spoil& spoil) {
  return diagnosis_of(problem_of(id), spoil);
}

void check_says(const std::string& text, const std::string& words) {
  CAPTURE(text);
  CHECK(text.find(words) != std::string::npos);
}

bool names_a_cause(const std::string& diagnosis) { return diagnosis.find("Matches") != std::string::npos; }

TEST_CASE("places are worded by axis") {
  const std::string id = "silu/bf16/m=12,n=100";
  check_says(diagnosis_of(id, [](Index i, Index j, double y) { return i >= 8 && j >= 97 ? 99 : y; }),
             "Where: in y, rows from 8 on, the last 3 columns.");
  check_says(diagnosis_of(id, [](Index i, Index, double y) { return i % 2 == 1 ? 99 : y; }),
             "every second row, from 1");
  check_says(diagnosis_of(id, [](Index i, Index j, double y) { return i == 7 && j < 4 ? 99 : y; }),
             "row 7 only, the first 4 columns");
}

TEST_CASE("places are worded by the op's landmarks where those fit") {
  Problem problem = problem_of("silu/bf16/m=12,n=100");
  Op op = *problem.op;
  op.landmarks = [](const Problem&) {
    return Landmarks{{{"m", "token"}, {"m", "chunk", [](Index i) { return i / 3; }}},
                     {{"m", "late tokens", [](Index i) { return i >= 6; }},
                      {"m", "odd tokens", [](Index i) { return i % 2 == 1; }}}};
  };
  problem.op = &op;
  check_says(diagnosis_of(problem, [](Index i, Index, double y) { return i >= 6 ? 99 : y; }),
             "in y, tokens from 6 on (late tokens; from chunk 2 on).");
}

TEST_CASE("an exception in the diagnosis does not cost the verdict") {
  Problem problem = problem_of("silu/bf16/m=2,n=8");
  Op op = *problem.op;
  op.landmarks = [](const Problem& p) { return Landmarks{{{"m", std::to_string(p.dim("absent"))}}}; };
  problem.op = &op;
  check_says(diagnosis_of(problem, [](Index, Index, double) { return 99; }), "The diagnosis broke off");
}

TEST_CASE("factors and offsets are found for the output, its rows and its columns") {
  const std::string id = "gelu/f32/m=16,n=64";
  check_says(diagnosis_of(id, [](Index, Index, double y) { return 1.25 * y; }),
             "y is too large by a constant factor, 1.25.");
  check_says(diagnosis_of(id, [](Index i, Index, double y) { return y * (i % 2 == 0 ? 1.2 : 1.24); }),
             "Each wrong row of y is too large by a constant factor, 1.22 on average");
  check_says(diagnosis_of(id, [](Index, Index j, double y) { return y + static_cast<double>(j + 1); }),
             "Each wrong column of y is off by a constant offset");
}

TEST_CASE("another value of a parameter is fitted") {
  const Case c = parse_case("scaled_silu_and_mul/bf16-e4m3fn/m=4,n=1024,qmax=448");
  const Verdict verdict =
      judge_values(instantiate(c, 0), exact_outputs(instantiate(c, 0, {{"qmax", "224"}})));
  CHECK(verdict.diagnosis == "Matches with qmax = 224, not 448.");
}

TEST_CASE("a few elements that are one step off are given no cause") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const Problem problem = problem_of("gelu/bf16/m=1,n=3", seed);
    const std::string diagnosis = diagnosis_of(
        problem, [](Index, Index, double y) { return round_to(DType::BF16, y, Rounding::Truncate); });
    CHECK_FALSE(names_a_cause(diagnosis));
  }
}

TEST_CASE("a cause must explain all of a large output, not just the part that was kept") {
  const Problem problem = problem_of("silu/bf16/m=512,n=2048");
  const auto truncated = [](Index, Index, double y) { return round_to(DType::BF16, y, Rounding::Truncate); };
  CHECK(diagnosis_of(problem, truncated) == "Matches if the store truncates: --allow truncate.");
  for (const Index row : {3, 300, 509}) {
    CHECK_FALSE(names_a_cause(diagnosis_of(
        problem, [&](Index i, Index j, double y) { return i == row && j == 5 ? 99 : truncated(i, j, y); })));
  }
}

using Fails = std::function<bool(const Case&)>;

CaseResult result_of(const Case& c, const Fails& fails) {
  CaseResult result{.id = c.id(), .op = c.op->name, .status = fails(c) ? Status::Fail : Status::Pass};
  if (fails(c)) result.verdict.findings = {{"interval", "y", "wrong"}};
  return result;
}

std::string when(const Fails& fails) {
  Report report;
  for (const Case& c : list_cases(find_op("silu"), Suite::Standard))
    report.cases.push_back(result_of(c, fails));
  const std::vector<FailureGroup> groups = group_failures(report);
  REQUIRE(groups.size() == 1);
  return groups.front().when;
}

Index n_of(const Case& c) { return c.values().integer("n"); }

TEST_CASE("failures are set against the passing cases") {
  CHECK(when([](const Case& c) { return n_of(c) % 8 != 0; }) == "whenever n % 8 != 0");
  CHECK(when([](const Case& c) { return n_of(c) > 1; }) == "whenever n >= 7");
  CHECK(when([](const Case& c) { return n_of(c) > 8192; }) == "whenever n >= 8200");
  CHECK(when([](const Case& c) { return c.dtypes[0] == DType::F16 && n_of(c) % 2 != 0; }) ==
        "whenever x is f16 and n % 2 != 0");
  CHECK(when([](const Case& c) { return n_of(c) == 7 || n_of(c) == 16391 || n_of(c) == 512; }).empty());
}

TEST_CASE("a group's example is a case that has a hint") {
  Report report;
  for (const char* id : {"silu/f16/m=1,n=2", "silu/f16/m=1,n=200", "silu/f16/m=1,n=300"})
    report.cases.push_back(result_of(parse_case(id), [](const Case&) { return true; }));
  for (const int i : {1, 2})
    report.cases[i].verdict.grounds.causes = {{"allowance:stepwise", Stance::Suggests}};
  CHECK(group_failures(report).front().cases.front() == 1);
}

TEST_CASE("shrinking keeps what the failure needs and drops the rest") {
  const Fails fails = [](const Case& c) {
    return n_of(c) > 64 && n_of(c) % 8 == 3 && c.values().integer("m") > 1;
  };
  const RunCase run = [&](const Case& c, double, const Suspects&) { return result_of(c, fails); };
  const Case c = parse_case("silu/f16/m=83,n=4099,pad=8,calls=3/magnitudes");
  CHECK(shrink(c, run(c, 0, {}), run, 60).id == "silu/f16/m=2,n=67/normal");
  CHECK(shrink(c, run(c, 0, {}), run, 0).id == c.id());
}

TEST_CASE("shrinking does not trade one failure for another") {
  const RunCase run = [](const Case& c, double, const Suspects&) {
    CaseResult result = result_of(c, [](const Case&) { return true; });
    if (n_of(c) < 10) result.verdict.findings.front().test = "crash";
    return result;
  };
  const Case c = parse_case("silu/f16/m=1,n=100");
  CHECK(shrink(c, run(c, 0, {}), run, 60).id == "silu/f16/m=1,n=10/normal");
}

TEST_CASE("a case that zeros would pass is no pass") {
  // So far down GELU's tail, 1 + erf may cancel to nothing.
  ProblemRequest request;
  request.inputs["x"] = Tensor::from_values({DType::BF16, {1, 2}}, std::vector{-7.0, -8.0});
  const Problem problem = make_problem(find_op("gelu"), request);
  Report report{.cases = {{"tail", "gelu"}}};
  report.cases.front().conclude(judge_values(problem, exact_outputs(problem)));
  CHECK(report.cases.front().status == Status::Skip);
  check_says(format_caveats(report), "zeros would pass");
}

}  // namespace
}  // namespace kassay::test
