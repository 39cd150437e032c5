#include "kassay/compare/gate/text.h"

#include <fmt/core.h>

#include <array>

#include "kassay/compare/report/coverage_text.h"
#include "kassay/compare/report_text.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

std::string listed(const std::vector<std::string>& lines, std::size_t most) {
  std::string text;
  for (std::size_t i = 0; i < std::min(lines.size(), most); ++i) text += printable(lines[i]) + "\n";
  if (lines.size() > most)
    text += fmt::format("... and {} more: --verbose and --json show all.\n", lines.size() - most);
  return text;
}

// Each rule has its own allowance of lines, so that many of one kind hide no other.
std::string listed(const char* label, const std::vector<Change>& changes, std::size_t most) {
  std::map<std::string, std::vector<std::string>> by_rule;
  for (const Change& change : changes) {
    std::vector<std::string>& lines = by_rule[change.rule];
    lines.insert(change.is_of_whole_op() ? lines.begin() : lines.end(),
                 fmt::format("{} ({}) {}: {}", label, change.rule, change.subject, change.message));
  }
  std::string text;
  for (const auto& [rule, lines] : by_rule) text += listed(lines, most);
  return text;
}

std::string format_comparison(const Comparison& comparison, std::size_t most) {
  std::string text =
      fmt::format("Compared with {}: {} cases.\n", printable(comparison.baseline), comparison.compared);
  if (comparison.compared == 0)
    text = fmt::format("Nothing could be compared with {}.\n", printable(comparison.baseline));
  for (const std::string& what : comparison.left_out) text += fmt::format("Left out: {}.\n", printable(what));
  std::vector<std::string> added, speeds;
  for (const std::string& id : comparison.added) added.push_back("new " + id);
  for (const SpeedChange& speed : comparison.speeds)
    speeds.push_back(fmt::format("{:+6.1f}%  {:<17}  {}", 100 * (speed.ratio - 1), speed.answer, speed.id));
  text += listed(added, most) + listed(speeds, speeds.size());
  if (!speeds.empty()) text += fmt::format("Speed: {}.\n", count_speeds(comparison));
  text += listed("improved", comparison.improvements, most) + listed(count_accepted(comparison), most);
  for (const std::string& entry : comparison.unmatched) text += printable(kUnmatched + entry) + "\n";
  text += listed("REGRESSED", comparison.regressions, most);
  const std::vector<std::string> lines = accepting_lines(comparison.regressions);
  if (!lines.empty()) text += fmt::format("{}\n", kHowToAccept);
  for (const std::string& line : lines) text += "  " + printable(line) + "\n";
  return text;
}

}  // namespace

std::string count_speeds(const Comparison& comparison) {
  std::map<std::string, Index> counts;
  for (const SpeedChange& speed : comparison.speeds) ++counts[speed.answer];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [answer, count] : counts) parts.push_back(fmt::format("{} {}", count, answer));
  return join(parts);
}

std::vector<std::string> count_accepted(const Comparison& comparison) {
  std::map<std::array<std::string, 3>, Index> counts;
  for (const Change& change : comparison.accepted) ++counts[{change.op, change.rule, change.reason}];
  std::vector<std::string> lines;
  lines.reserve(counts.size());
  for (const auto& [what, count] : counts)
    lines.push_back(
        fmt::format("accepted ({}) {}, {}: {}", what[1], what[0], counted(count, "change"), what[2]));
  return lines;
}

std::vector<std::string> accepting_lines(const std::vector<Change>& regressions) {
  std::vector<std::string> lines;
  for (const Change& change : regressions) {
    if (!change.accept.empty() && !contains(lines, change.accept)) lines.push_back(change.accept);
  }
  return lines;
}

std::string format_gate(const Report& report, std::size_t most) {
  std::map<std::string, Index> known;
  for (const CaseResult& result : report.cases) {
    if (!result.known_failure.empty()) ++known[result.known_failure];
  }
  std::string text;
  for (const auto& [reason, count] : known)
    text += fmt::format("Known failures ({}): {}\n", count, printable(reason));
  for (const std::string& pattern : report.fixed)
    text += fmt::format("A known failure now passes; take it off the list: {}\n", printable(pattern));
  return report.gate ? text + format_comparison(*report.gate, most) : text;
}

}  // namespace kassay
