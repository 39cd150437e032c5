// When a cause may be named: on one case, and across a run.
#include <doctest/doctest.h>

#include <bit>
#include <cmath>

#include "kassay/compare/diagnosis/cross_examination.h"
#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/compare/report/json.h"
#include "kassay/reference/support/text.h"
#include "support/errors.h"
#include "support/oracles.h"

namespace kassay::test {
namespace {

// An RMSNorm in f64, with a bug in any of these.
struct Norm {
  std::function<Index(Index n)> divisor = [](Index n) { return n; };
  std::optional<double> eps;
  double factor = 1;
  bool rounds_r = false;

  [[nodiscard]] std::vector<double> y(const Problem& problem) const {
    const Index n = problem.dim("n");
    std::vector<double> values = problem.input("x").values();
    const std::vector<double> weight = problem.input("weight").values();
    for (Index first = 0; first < std::ssize(values); first += n) {
      double sum = 0;
      for (Index j = 0; j < n; ++j) sum += values[first + j] * values[first + j];
      double r =
          1 / std::sqrt(sum / static_cast<double>(divisor(n)) + eps.value_or(problem.parameters.real("eps")));
      if (rounds_r) r = round_to(problem.dtype("T"), r);
      for (Index j = 0; j < n; ++j) values[first + j] *= factor * r * weight[j];
    }
    return values;
  }

  [[nodiscard]] CaseResult run(const Case& c, const Suspects& suspects = {}) const {
    const Problem problem = instantiate(c, 0);
    CaseResult result{c.id(), c.op->name};
    result.conclude(judge_values(problem, {{"y", y(problem)}}, {.suspects = suspects}));
    return result;
  }

  [[nodiscard]] std::string diagnosis(const std::string& id) const {
    const CaseResult result = run(parse_case(id));
    REQUIRE(result.status == Status::Fail);
    return result.verdict.diagnosis;
  }

  [[nodiscard]] Report run_widths(const std::vector<Index>& widths) const {
    Report report;
    for (const Index n : widths)
      report.cases.push_back(run(parse_case("rmsnorm/f32/m=4,n=" + std::to_string(n))));
    return report;
  }

  [[nodiscard]] Retrials retrials(const Report& report) const {
    return {[&](std::size_t i, const Suspects& suspects) {
              return run(parse_case(report.cases[i].id), suspects);
            },
            [this](const Case& c, const Suspects& suspects) { return run(c, suspects); }};
  }
};

bool says(const std::string& text, const char* words) { return text.find(words) != std::string::npos; }

Index count_naming(const Report& report) {
  return std::ranges::count_if(report.cases,
                               [](const CaseResult& r) { return says(r.verdict.diagnosis, "Matches"); });
}

Index next_power_of_two(Index n) { return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(n))); }

// At n = 255 these two give the same output, and only the first is a known bug.
const Norm kWholeVectors{.divisor = [](Index n) { return ceil_div(n, 4) * 4; }};
const Norm kPowerOfTwo{.divisor = next_power_of_two};

TEST_CASE("a cause falls if another failing case contradicts it") {
  Report report = kPowerOfTwo.run_widths({255, 256, 300});
  REQUIRE(count_naming(report) == 1);
  SUBCASE("where the cases can be judged again") {
    cross_examine(report, {kPowerOfTwo.retrials(report).again});
  }
  SUBCASE("where only their reports are left, as in a merge") {
    report = report_from_json(to_json(report));
    cross_examine(report);
  }
  CHECK(count_naming(report) == 0);
  CHECK_MENTIONS(report.cases[0].verdict.diagnosis, "n=300/normal rules it out");
}

TEST_CASE("a cause falls if a fresh shape contradicts it") {
  Report report = kPowerOfTwo.run_widths({255});
  cross_examine(report, kPowerOfTwo.retrials(report));
  CHECK(count_naming(report) == 0);
}

TEST_CASE("a true cause stands up to other cases and to fresh shapes") {
  Report report = kWholeVectors.run_widths({255, 256, 301});
  cross_examine(report, kWholeVectors.retrials(report));
  CHECK(count_naming(report) == 2);
  CHECK_MENTIONS(report.cases[0].verdict.diagnosis, "whole 16-byte vectors");
}

TEST_CASE("a pass withdraws a cause that few failures show, but not one that many do") {
  const Norm norm{.divisor = [](Index n) { return n == 203 ? n : kWholeVectors.divisor(n); }};
  Report few = norm.run_widths({201, 203, 205});
  cross_examine(few, {norm.retrials(few).again});
  CHECK(count_naming(few) == 0);
  Report many = norm.run_widths({193, 195, 197, 199, 201, 203, 205, 207, 209});
  cross_examine(many, {norm.retrials(many).again});
  CHECK(count_naming(many) == 8);
}

TEST_CASE("'fails whenever' is tried on fresh shapes") {
  // Of the listed widths the odd ones fail, but so does any other that 8 does not divide.
  const Norm norm{.divisor = [](Index n) { return n % 8 == 0 ? n : 3 * n; }};
  Report report = norm.run_widths({65, 72, 99, 104, 131, 136, 257, 264, 301, 312, 515, 520, 777, 800});
  REQUIRE(group_failures(report).front().when == "whenever n % 2 != 0");
  cross_examine(report, norm.retrials(report));
  CHECK(group_failures(report).front().when == "whenever n % 8 != 0");
}

TEST_CASE("the findings are those under the convention that the cause fits") {
  const Problem problem = problem_of("rmsnorm_dynamicquant/bf16-i8/m=6,n=2880/normal");
  OutputValues outputs = exact_outputs(problem);
  for (double& code : outputs.at("q")) code = std::trunc(code);
  const Verdict verdict = judge_values(problem, outputs);
  CHECK_MENTIONS(verdict.diagnosis, "--allow truncate");
  CHECK(verdict.convention == "round-once");
  REQUIRE(verdict.failed());
  for (const Finding& finding : verdict.findings) CHECK(finding.tensor == "q");
}

TEST_CASE("an allowance is suggested only for an error that looks like it") {
  const std::string id = "rmsnorm/bf16/m=64,n=576/normal";
  CHECK_MENTIONS(Norm{.rounds_r = true}.diagnosis(id), "--allow stepwise");
  for (const char* other :
       {"rmsnorm/bf16/m=7,n=200,eps=1e-6/near-eps", "rmsnorm/bf16/m=1,n=4096", id.c_str()}) {
    for (const double factor : {0.998, 1.002}) {
      const std::string diagnosis = Norm{.factor = factor}.diagnosis(other);
      INFO(std::string(other), diagnosis);
      CHECK_FALSE(says(diagnosis, "--allow"));
    }
  }
}

TEST_CASE("a fitted parameter comes before an allowance that would hide it") {
  const std::string id = "rmsnorm/bf16/m=64,n=576,eps=1e-3/normal";
  CHECK(Norm{.eps = 2e-3}.diagnosis(id) == "Matches with eps = 0.002, not 0.001.");
}

TEST_CASE("a parameter is fitted to any value") {
  for (const double eps : {0x1p-7, 0x1p-23, 3.21734e-4, 1.0 / 3000}) {
    const std::string diagnosis = Norm{.eps = eps}.diagnosis("rmsnorm/f32/m=8,n=200,eps=1e-5/near-eps");
    INFO(diagnosis);
    const std::string opening = "Matches with eps = ";
    REQUIRE(diagnosis.starts_with(opening));
    CHECK(std::stod(diagnosis.substr(opening.size())) == doctest::Approx(eps).scale(0).epsilon(1e-3));
  }
}

TEST_CASE("a parameter is not tuned to a handful of elements") {
  const Norm norm{.divisor = [](Index n) { return n + 1; }};
  CHECK_FALSE(says(norm.diagnosis("rmsnorm/f16/m=5,n=1/normal"), "weight_offset"));
}

}  // namespace
}  // namespace kassay::test
