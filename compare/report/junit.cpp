#include "kassay/compare/report/junit.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "kassay/compare/gate/text.h"
#include "kassay/compare/report/coverage_text.h"
#include "kassay/compare/report/xml.h"
#include "kassay/compare/report_text.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// XML would read a line feed in an attribute as a space.
std::string escaped_line(std::string_view line) { return escape_xml(printable(line)); }

struct Test {
  std::string name;
  std::string outcome;  // failure, error or skipped; empty for a pass
  std::string type, text;
  std::string coverage;  // what was judged, and what was not
};

Test test_of(const CaseResult& result) {
  if (result.status == Status::Pass) return {result.id};
  if (result.status == Status::Skip) return {result.id, "skipped", "", result.skip_reason};
  if (!result.known_failure.empty())
    return {result.id, "skipped", "", "known failure: " + result.known_failure};
  std::string text = result.reason();
  if (!result.verdict.diagnosis.empty()) text += "\n" + result.verdict.diagnosis;
  if (!result.repro.empty()) text += "\nrerun: " + result.repro;
  const std::vector<Finding>& findings = result.verdict.findings;
  return {result.id, "failure", findings.empty() ? "failed" : findings.front().test, text};
}

void add_regression(std::vector<Test>& tests, const Change& change) {
  auto test = std::ranges::find(tests, change.subject, &Test::name);
  if (test == tests.end()) test = tests.insert(test, {change.subject});
  std::string line = fmt::format("regressed ({}): {}", change.rule, change.message);
  if (!change.accept.empty()) line += fmt::format("\n{}\n  {}", kHowToAccept, change.accept);
  if (test->outcome == "failure") {
    test->text += "\n" + line;
  } else {
    *test = {change.subject, "failure", change.rule, line, test->coverage};
  }
}

std::string format_test(const std::string& suite, const Test& test) {
  const std::string opening = fmt::format(R"(    <testcase classname="kassay.{}" name="{}" time="0")",
                                          escaped_line(suite), escaped_line(test.name));
  std::string body;
  if (!test.outcome.empty()) {
    const std::string type = test.type.empty() ? "" : fmt::format(R"( type="{}")", escaped_line(test.type));
    body = fmt::format("      <{0}{1} message=\"{2}\">{3}</{0}>\n", test.outcome, type,
                       escaped_line(test.text.substr(0, test.text.find('\n'))), escape_xml(test.text));
  }
  if (!test.coverage.empty())
    body += fmt::format("      <system-out>{}</system-out>\n", escape_xml(test.coverage));
  return body.empty() ? opening + "/>\n" : fmt::format("{}>\n{}    </testcase>\n", opening, body);
}

std::string counts_of(const std::vector<Test>& tests) {
  return fmt::format(R"(tests="{}" failures="{}" errors="{}")", tests.size(),
                     std::ranges::count(tests, "failure", &Test::outcome),
                     std::ranges::count(tests, "error", &Test::outcome));
}

}  // namespace

std::string to_junit(const Report& report, std::optional<Index> max_skipped) {
  std::map<std::string, std::vector<Test>> suites;
  for (const CaseResult& result : report.cases)
    suites[result.op].emplace_back(test_of(result)).coverage = join(describe_coverage(result.verdict), "\n");
  if (report.gate) {
    for (const Change& change : report.gate->regressions) add_regression(suites[change.op], change);
  }
  if (const std::string gap = why_inconclusive(report, max_skipped); !gap.empty())
    suites["run"].push_back({"the run", "error", "inconclusive", gap});

  std::vector<Test> all;
  std::string body;
  for (const auto& [name, tests] : suites) {
    all.insert(all.end(), tests.begin(), tests.end());
    body += fmt::format(R"(  <testsuite name="{}" {} skipped="{}" time="0">
    <properties>
      <property name="device" value="{}"/>
      <property name="emulated" value="{}"/>
      <property name="seed" value="{}"/>
    </properties>
)",
                        escaped_line(name), counts_of(tests),
                        std::ranges::count(tests, "skipped", &Test::outcome),
                        escaped_line(report.device.name), report.device.emulated, report.seed);
    for (const Test& test : tests) body += format_test(name, test);
    body += "  </testsuite>\n";
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"kassay\" {}>\n{}</testsuites>\n",
      counts_of(all), body);
}

}  // namespace kassay
