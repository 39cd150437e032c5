// What was not judged is never a pass.
#include <doctest/doctest.h>

#include "kassay/compare/judge/sampling.h"
#include "kassay/compare/report/markdown.h"
#include "kassay/compare/report_text.h"
#include "kassay/reference/catalogue.h"
#include "support/errors.h"
#include "support/oracles.h"

namespace kassay::test {
namespace {

template <class Change>
void alter(Problem& problem, const std::string& input, Change change) {
  std::vector<double> values = problem.input(input).values();
  for (Index i = 0; i < std::ssize(values); ++i) values[i] = change(i, values[i]);
  problem.inputs[input] = Tensor::from_values(problem.type(input), values);
}

// The squares of the first `rows` overflow fp32.
Problem overflowing(const std::string& op, Index rows) {
  Problem problem = problem_of(op + "/bf16/m=16,n=64/normal");
  alter(problem, "x", [rows](Index i, double x) { return i < rows * 64 ? x * 1e25 : x; });
  return problem;
}

TEST_CASE("an output that is mostly outside the domain is inconclusive, whatever the others show") {
  for (const Index rows : {9, 15, 16}) {
    const Problem problem = overflowing("add_rmsnorm", rows);
    const Verdict verdict = judge_values(problem, exact_outputs(problem));
    CHECK(verdict.status() == "inconclusive");
    CHECK_FALSE(verdict.ok());
    CHECK_MENTIONS(verdict.inconclusive, "of y");
    CaseResult result;
    result.conclude(verdict);
    CHECK(result.status == Status::Skip);
  }
}

TEST_CASE("a wrong element fails, however little else was judged") {
  const Problem problem = overflowing("rmsnorm", 15);
  OutputValues outputs = exact_outputs(problem);
  outputs["y"].back() += 1;
  const Verdict verdict = judge_values(problem, outputs);
  CHECK(verdict.status() == "fail");
  CHECK(verdict.inconclusive.empty());
}

TEST_CASE("a pass says how much it judged, and which outputs it did not") {
  const Problem norm = overflowing("rmsnorm", 4);
  const Verdict partly = judge_values(norm, exact_outputs(norm));
  REQUIRE(partly.ok());
  CHECK_MENTIONS(format_verdict(partly), "y: 75% judged");

  const Problem attention = problem_of("mla_decode/bf16/heads=2,kv=50/normal");
  OutputValues outputs = exact_outputs(attention);
  outputs.erase("lse");
  Report report{.cases = {{"a case", "mla_decode"}}};
  report.cases[0].conclude(judge_values(attention, outputs));
  CHECK_MENTIONS(format_verdict(report.cases[0].verdict), "lse: not judged");
  CHECK_MENTIONS(format_caveats(report), "lse of mla_decode");
  report.cases[0].verdict.judged_share = 0.5;
  CHECK_MENTIONS(format_caveats(report), "chosen rows");
  CHECK_MENTIONS(to_markdown(report), "chosen rows");
}

TEST_CASE("padding is no gap in a verdict") {
  const Problem problem = problem_of("ssm_chunk_bmm/bf16/len=3,chunk=64/normal");
  const Verdict verdict = judge_values(problem, exact_outputs(problem));
  CHECK(verdict.ok());
  CHECK(verdict.outputs[0].any_value > verdict.outputs[0].judged);
  CHECK(verdict.outputs[0].unseen() == 0);
}

TEST_CASE("a convention does not win by judging less") {
  // A chunked kernel's C·B overflows f16 at this token. One that stays in fp32 has a right answer.
  for (const Index token : {100, 900}) {
    Problem problem =
        problem_of("ssm_scan/f16/len=1024,heads=2,groups=1,n=16,p=8,chunk=64,dtype.final_state=f32/normal");
    alter(problem, "B", [token](Index i, double x) { return i == token * 16 ? 400 : x; });
    alter(problem, "C", [token](Index i, double x) { return i == token * 16 + 1 ? 400 : x; });
    OutputValues outputs = exact_outputs(problem, {"round-once"});
    const Verdict right = judge_values(problem, outputs, {.all_conventions = false});
    CHECK(right.ok());
    CHECK(right.convention == "round-once");
    std::fill(outputs["y"].begin() + token * 16, outputs["y"].end(), kNaN);
    CHECK_FALSE(judge_values(problem, outputs).ok());
  }

  // Here most of each output is judged under both: only the last sequence overflows.
  Problem batch = problem_of("ssm_scan/f16/len=200+200+40,heads=2,groups=1,n=16,p=8,chunk=16/normal");
  alter(batch, "B", [](Index i, double x) { return i == 430 * 16 ? 400 : x; });
  alter(batch, "C", [](Index i, double x) { return i == 430 * 16 + 1 ? 400 : x; });
  OutputValues outputs = exact_outputs(batch, {"round-once"});
  outputs["y"].back() = 7;
  const Verdict verdict = judge_values(batch, outputs);
  CHECK(verdict.status() == "inconclusive");
  CHECK_MENTIONS(verdict.inconclusive, "wrong under round-once");
}

TEST_CASE("zeros pass only where they are the answer") {
  for (const double sharpness : {0.0, 1e-3}) {
    Problem problem = problem_of("mla_decode/bf16/heads=2,kv=65536,dim=16,v_dim=16/normal");
    alter(problem, "q", [sharpness](Index, double q) { return q * sharpness; });
    OutputValues outputs = exact_outputs(problem);
    CHECK(judge_values(problem, outputs).status() == (sharpness == 0 ? "pass" : "inconclusive"));
    std::ranges::fill(outputs["out"], 0);
    CHECK_FALSE(judge_values(problem, outputs).ok());
  }
  for (const char* id :
       {"rmsnorm/bf16/m=2,n=64/normal", "rmsnorm_dynamicquant/bf16-i8/m=2,n=64,scale_floor=1e-6/normal"}) {
    Problem problem = problem_of(id);
    alter(problem, "x", [](Index, double) { return 0.0; });
    CHECK(judge_values(problem, exact_outputs(problem)).ok());
  }
}

TEST_CASE("every element of a large output is judged unless sampling is asked for") {
  const Problem problem = problem_of("silu/bf16/m=131073,n=4096/normal");
  CHECK(affordable_blocks(problem, Sampling::Never, 10000) == 10000);
  CHECK(affordable_blocks(problem, Sampling::PastAMinute, 10000) == 10000);
  CHECK(affordable_blocks(problem, Sampling::Large, 10000) < 10000);
}

}  // namespace
}  // namespace kassay::test
