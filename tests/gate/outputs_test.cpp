// What was not judged: in the gate, and in the reports.
#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "kassay/compare/gate/gate.h"
#include "kassay/compare/report/html.h"
#include "kassay/compare/report/json.h"
#include "kassay/compare/report/junit.h"
#include "kassay/compare/report/markdown.h"
#include "kassay/compare/report/merge.h"
#include "kassay/compare/report_text.h"
#include "support/errors.h"

namespace kassay {
namespace {

constexpr int kReleased = 2;

Report report_of(int oracle_version) {
  CaseResult result{.id = "mla_decode/f16/kv=9/normal", .op = "mla_decode", .status = Status::Pass};
  result.verdict = {
      .convention = "round-once",
      .conventions = {"round-once"},
      .outputs = {{.name = "out", .judged = 10000, .digest = "a"}, {.name = "lse", .judged = 100}}};
  return {.oracle_version = oracle_version, .cases = {result}};
}

using Rules = std::vector<std::string>;

Rules regressions(const Report& report, const Report& baseline, bool bitwise = false) {
  Rules rules;
  for (const Change& change : compare_with_baseline(report, baseline, {.bitwise = bitwise}).regressions)
    rules.push_back(change.rule);
  return rules;
}

TEST_CASE("losing an output, or much of one, is a regression") {
  for (const int version : {kReleased, kReleased + 1}) {
    Report baseline = report_of(version), run = report_of(kReleased + 1);
    std::vector<OutputFigures>& outputs = run.cases[0].verdict.outputs;
    outputs[0].judged = 9900;
    CHECK(regressions(run, baseline).empty());
    outputs[0].judged = 5000;
    CHECK(regressions(run, baseline) == Rules{"lost"});
    outputs[0].outside_domain = 5000;  // Only other bounds excuse that.
    CHECK(regressions(run, baseline).empty() == (version == kReleased));

    outputs = {baseline.cases[0].verdict.outputs[0]};
    CHECK(regressions(run, baseline) == Rules{"lost"});
    CHECK(regressions(run, baseline, true) == Rules{"lost"});
    baseline.cases[0].status = Status::Fail;  // Dropping the wrong output is no cure.
    CHECK(regressions(run, baseline) == Rules{"lost"});
  }
}

TEST_CASE("other bounds switch off only what depends on them") {
  Report baseline = report_of(kReleased), run = report_of(kReleased + 1);
  Verdict& verdict = run.cases[0].verdict;
  baseline.cases[0].verdict.conventions.emplace_back("round-weights");
  baseline.cases[0].verdict.outputs[0].noise = {.rms = 0.1};
  verdict.outputs[0].noise = {.rms = 0.9};
  CHECK(regressions(run, baseline, true).empty());
  verdict.outputs[0].digest = "b";
  CHECK(regressions(run, baseline, true) == Rules{"bits"});
  verdict.outputs[0].misrounded = verdict.outputs[0].misrounded_squares = 900;
  CHECK(regressions(run, baseline) == Rules{"rounding"});
  verdict.conventions = {verdict.convention = "round-partials"};
  CHECK(regressions(run, baseline) == Rules{"conventions"});
  run.cases.clear();
  CHECK(regressions(run, baseline) == Rules{"missing"});
}

// Each as it is after a trip through JSON and a merge.
std::vector<std::string> every_form_of(Report report) {
  report.shard = {.total = 1, .positions = {0}};
  const Report merged = merge_reports({{"1.json", report_from_json(to_json(report))}});
  return {format_summary(merged, 1), to_html(merged), to_junit(merged), to_markdown(merged)};
}

TEST_CASE("every form of report says what a passing case left unjudged") {
  const Report whole = report_of(kOracleVersion);
  Report partial = whole;
  partial.cases[0].verdict.judged_share = 0.25;
  partial.cases[0].verdict.gaps_sampled = true;
  partial.cases[0].verdict.absent = {"split_lse"};
  for (const char* words : {"on chosen rows", "only beside the rows", "split_lse"}) {
    for (const std::string& text : every_form_of(partial)) CHECK_MENTIONS(text, words);
    for (const std::string& text : every_form_of(whole)) CHECK(text.find(words) == std::string::npos);
  }
}

TEST_CASE("every form of report says why a case was inconclusive") {
  Report report = report_of(kOracleVersion);
  Verdict verdict = report.cases[0].verdict;
  verdict.inconclusive = "zeros would pass";
  report.cases[0].conclude(verdict);
  for (const std::string& text : every_form_of(report))
    CHECK_MENTIONS(text, "inconclusive: zeros would pass");
}

TEST_CASE("an inconclusive case fails no run, and spoils the pass only if it was named") {
  Report report = report_of(kOracleVersion);
  report.cases.push_back({.id = "[a](b) @all", .op = "mla_decode"});
  report.cases[1].conclude({.inconclusive = "zeros would pass"});
  CHECK(exit_status(report) == kPassed);
  report.cases[1].named = true;
  CHECK(exit_status(report) == kNothingVerified);
  CHECK_MENTIONS(to_markdown(report), "`Too little could be judged of [a](b) @all.`");
}

TEST_CASE("a shard that was sampled does not merge with one that was not") {
  Report first = report_of(kOracleVersion), second = first;
  first.shard = {.index = 1, .count = 2, .total = 2, .positions = {0}};
  second.shard = {.index = 2, .count = 2, .total = 2, .positions = {1}};
  CHECK(merge_reports({{"1", first}, {"2", second}}).cases.size() == 2);
  second.judging.sampling = Sampling::Large;
  CHECK_THROWS_AS(merge_reports({{"1", first}, {"2", second}}), InputError);
}

}  // namespace
}  // namespace kassay
