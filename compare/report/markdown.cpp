#include "kassay/compare/report/markdown.h"

#include <fmt/core.h>

#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/compare/gate/text.h"
#include "kassay/compare/report/coverage_text.h"
#include "kassay/compare/report/json.h"
#include "kassay/compare/report_text.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// Ten sections stay under the 65,536 characters of a GitHub comment.
constexpr std::size_t kMostSectionBytes = 6000, kMostTextBytes = 400;

// Nothing in a code span is markup, HTML, a link or a mention, so all outside text goes into one.
std::string code(std::string_view text) {
  std::string shown = printable(text);
  if (shown.size() > kMostTextBytes) shown = shown.substr(0, kMostTextBytes) + "...";
  std::string fence = "`";
  while (shown.find(fence) != std::string::npos) fence += '`';
  const char* gap = fence.size() > 1 || shown.empty() ? " " : "";
  return fence + gap + as_utf8(shown) + gap + fence;
}

std::string section(const char* title, const std::vector<std::string>& items) {
  if (items.empty()) return "";
  std::string text = fmt::format("\n### {}\n\n", title);
  std::size_t shown = 0;
  for (; shown < items.size() && text.size() + items[shown].size() < kMostSectionBytes; ++shown)
    text += "- " + items[shown] + "\n";
  if (shown < items.size()) text += fmt::format("- and {} more, in the JSON report\n", items.size() - shown);
  return text;
}

std::vector<std::string> failures(const Report& report) {
  std::vector<std::string> items;
  for (const FailureGroup& group : group_failures(report)) {
    std::vector<std::size_t> unknown = group.cases;
    std::erase_if(unknown, [&](std::size_t i) { return !report.cases[i].known_failure.empty(); });
    if (unknown.empty()) continue;
    const CaseResult& example = report.cases[unknown.front()];
    std::string item = code(example.id);
    if (unknown.size() > 1) item += fmt::format(" and {} like it", unknown.size() - 1);
    for (const std::string& text : {example.reason(), example.verdict.diagnosis, example.repro}) {
      for (const std::string& line : split(text, '\n')) item += "\n  - " + code(line);
    }
    items.push_back(item);
  }
  return items;
}

// Those about a whole op come first.
std::vector<std::string> changes(const std::vector<Change>& all) {
  std::vector<std::string> items;
  for (const Change& change : all) {
    items.insert(change.is_of_whole_op() ? items.begin() : items.end(),
                 fmt::format("{}: {}", code(change.subject), code(change.message)));
  }
  return items;
}

std::vector<std::string> speeds(const Report& report) {
  std::vector<std::string> items;
  for (const CaseResult& result : report.cases) {
    if (!result.timing) continue;
    std::string item = fmt::format("{}: {:.1f} µs, {:.2f} of copy", code(result.id),
                                   result.timing->median_seconds() * 1e6, result.timing->share_of_copy());
    for (const SpeedChange& speed : report.gate ? report.gate->speeds : std::vector<SpeedChange>()) {
      if (speed.id == result.id)
        item += fmt::format(", {:+.1f}%, {}", 100 * (speed.ratio - 1), code(speed.answer));
    }
    items.push_back(item);
  }
  return items;
}

std::vector<std::string> caveats(const Report& report) {
  std::map<std::pair<std::string, std::string>, Index> counts;
  for (const CaseResult& result : report.cases) {
    if (!result.known_failure.empty()) ++counts[{"known to fail", result.known_failure}];
    if (result.status == Status::Skip) ++counts[{"skipped", result.skip_reason}];
  }
  std::vector<std::string> items;
  for (const std::string& pattern : report.fixed)
    items.push_back("A known failure now passes: " + code(pattern));
  for (const auto& [what, count] : counts)
    items.push_back(fmt::format("{} {}: {}", count, what.first, code(what.second)));
  return items;
}

std::vector<std::string> as_code(std::vector<std::string> texts) {
  for (std::string& text : texts) text = code(text);
  return texts;
}

std::vector<std::string> accepted(const Comparison& gate) {
  std::vector<std::string> items;
  items.reserve(gate.unmatched.size());
  for (const std::string& entry : gate.unmatched) items.push_back(kUnmatched + code(entry));
  for (const std::string& line : count_accepted(gate)) items.push_back(code(line));
  return items;
}

}  // namespace

std::string to_markdown(const Report& report, std::optional<Index> max_skipped) {
  const ExitStatus status = exit_status(report, max_skipped);
  const Summary counts = report.summary();
  std::string text = fmt::format("## kassay: {}{}\n\n",
                                 status == kPassed   ? "passed"
                                 : status == kFailed ? "failed"
                                                     : "inconclusive",
                                 report.device.emulated ? " (emulated)" : "");
  const std::string header = format_header(report);
  text += join(as_code(split(header.substr(0, header.size() - 1), '\n')), "\n") + "\n";
  if (const std::string gap = why_inconclusive(report, max_skipped); !gap.empty())
    text += fmt::format("\n**{}**\n", code(gap));
  text += fmt::format(
      "\n| Passed | Failed | Known failures | Skipped | Regressed |\n|---|---|---|---|---|\n| {} | {} | {} | "
      "{} | {} |\n",
      counts.passed, counts.failed - counts.known, counts.known, counts.skipped, counts.regressed);
  const Comparison gate = report.gate.value_or(Comparison());
  if (report.gate) text += fmt::format("\nCompared with {}: {} cases.\n", code(gate.baseline), gate.compared);
  if (!gate.speeds.empty()) text += fmt::format("Speed: {}.\n", code(count_speeds(gate)));
  return text + section("Failures", failures(report)) + section("Regressions", changes(gate.regressions)) +
         section("Lines for --accept, if that is intended", as_code(accepting_lines(gate.regressions))) +
         section("Accepted changes", accepted(gate)) + section("Improvements", changes(gate.improvements)) +
         section("Speed", speeds(report)) + section("Not compared", as_code(gate.left_out)) +
         section("What a pass covers", as_code(describe_coverage(report))) +
         section("Known failures and skips", caveats(report)) +
         section("New passing cases", as_code(gate.added));
}

}  // namespace kassay
