#include "kassay/compare/report/junit.h"

#include <fmt/core.h>

#include "kassay/compare/report/json.h"
#include "kassay/compare/report_text.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

std::string escaped_line(std::string_view line) {
  std::string text = as_utf8(printable(line));
  // The last two are not characters to XML.
  for (const auto& [from, to] : {std::pair<std::string_view, std::string_view>{"&", "&amp;"},
                                 {"<", "&lt;"},
                                 {">", "&gt;"},
                                 {"\"", "&quot;"},
                                 {"\uFFFE", "\uFFFD"},
                                 {"\uFFFF", "\uFFFD"}}) {
    for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
      text.replace(at, from.size(), to);
  }
  return text;
}

std::string escaped(const std::string& text) {
  std::vector<std::string> lines = split(text, '\n');
  for (std::string& line : lines) line = escaped_line(line);
  return join(lines, "\n");
}

struct Test {
  std::string name;
  std::string outcome;  // failure, error or skipped; empty for a pass
  std::string type, text;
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
  const std::string line = fmt::format("regressed ({}): {}", change.rule, change.message);
  if (test->outcome == "failure") {
    test->text += "\n" + line;
  } else {
    *test = {change.subject, "failure", change.rule, line};
  }
}

std::string format_test(const std::string& suite, const Test& test) {
  const std::string opening = fmt::format(R"(    <testcase classname="kassay.{}" name="{}" time="0")",
                                          escaped_line(suite), escaped_line(test.name));
  if (test.outcome.empty()) return opening + "/>\n";
  const std::string type = test.type.empty() ? "" : fmt::format(R"( type="{}")", escaped_line(test.type));
  return fmt::format("{0}>\n      <{1}{2} message=\"{3}\">{4}</{1}>\n    </testcase>\n", opening,
                     test.outcome, type, escaped_line(test.text.substr(0, test.text.find('\n'))),
                     escaped(test.text));
}

std::string counts_of(const std::vector<Test>& tests) {
  return fmt::format(R"(tests="{}" failures="{}" errors="{}")", tests.size(),
                     std::ranges::count(tests, "failure", &Test::outcome),
                     std::ranges::count(tests, "error", &Test::outcome));
}

}  // namespace

std::string to_junit(const Report& report, std::optional<Index> max_skipped) {
  std::map<std::string, std::vector<Test>> suites;
  for (const CaseResult& result : report.cases) suites[result.op].push_back(test_of(result));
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
