#include "kassay/compare/report/html.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <span>

#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/compare/gate/text.h"
#include "kassay/compare/report/charts.h"
#include "kassay/compare/report/coverage_text.h"
#include "kassay/compare/report/module_tree.h"
#include "kassay/compare/report/style.h"
#include "kassay/compare/report/xml.h"
#include "kassay/compare/report_text.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// Beyond its example, a group shows the maps of so many cases.
constexpr std::size_t kMoreMaps = 4;

// Nothing if there is no text.
std::string element(const char* tag, const char* kind, std::string_view text) {
  return text.empty() ? "" : fmt::format("<{0} class=\"{1}\">{2}</{0}>\n", tag, kind, escape_xml(text));
}

std::string command(const char* title, const std::string& text) {
  return text.empty() ? "" : fmt::format("<p>{}: <code>{}</code></p>\n", title, escape_xml(text));
}

std::string figure(const std::string& svg, const std::string& caption) {
  return fmt::format("<figure>{}<figcaption>{}</figcaption></figure>\n", svg, caption);
}

// "bf16-e4m3fn", where the id is a case's.
std::string dtypes_of(const CaseResult& result) {
  const std::vector<std::string> parts = split(result.id, '/');
  if (parts.size() < 2 || parts[0] != result.op) return "as given";
  const std::vector<std::string> names = split(parts[1], '-');
  const auto is_dtype = [](const std::string& name) { return find_dtype(name).has_value(); };
  return !names.empty() && std::ranges::all_of(names, is_dtype) ? parts[1] : "as given";
}

bool has_regressed(const Report& report, const std::string& op) {
  return report.gate && std::ranges::count(report.gate->regressions, op, &Change::op) > 0;
}

// Those that regressed come first.
std::vector<std::string> ops_in_order(const Report& report) {
  std::vector<std::string> ops = report.ops();
  std::ranges::stable_partition(ops, [&](const std::string& op) { return has_regressed(report, op); });
  return ops;
}

std::string format_regression(const Change& change) {
  return fmt::format(R"(<tr><td>{}{}</td><td class="status">{}</td><td>{}</td><td class="fail">{}</td></tr>)"
                     "\n",
                     escape_xml(change.is_of_whole_op() ? "Over its cases" : change.subject),
                     element("p", "note", change.message), escape_xml(change.rule), escape_xml(change.before),
                     escape_xml(change.after));
}

std::string format_regressions_of(const std::string& op, std::vector<Change> changes) {
  constexpr std::size_t kShown = 5;
  const auto table = [](std::span<const Change> rows) {
    std::string html =
        "<table class=\"changes\"><tr><th>Where</th><th>Rule</th><th>Before</th><th>After</th></tr>\n";
    for (const Change& change : rows) html += format_regression(change);
    return html + "</table>\n";
  };
  std::ranges::stable_partition(changes, &Change::is_of_whole_op);
  const std::size_t shown = std::min(changes.size(), kShown);
  std::string html = element("h3", "fail", op + " regressed") + table(std::span(changes).first(shown));
  if (changes.size() > shown) {
    html += fmt::format("<details><summary>{} more</summary>{}</details>\n", changes.size() - shown,
                        table(std::span(changes).subspan(shown)));
  }
  if (const std::string lines = join(accepting_lines(changes), "\n"); !lines.empty())
    html += element("p", "advice", kHowToAccept) + element("pre", "accept", lines);
  return "<article class=\"regression\">" + html + "</article>\n";
}

std::string format_regressions(const Report& report) {
  if (!report.gate || report.gate->regressions.empty()) return "";
  std::map<std::string, std::vector<Change>> by_op;
  for (const Change& change : report.gate->regressions) by_op[change.op].push_back(change);
  std::string html = element("h2", "fail", "Regressions since " + report.gate->baseline);
  for (const auto& [op, changes] : by_op) html += format_regressions_of(op, changes);
  return html;
}

// The rest of what the gate found.
std::string format_notes(const Report& report) {
  Report rest = report;
  if (rest.gate) rest.gate->regressions.clear();
  return element("pre", "note", format_caveats(report) + format_gate(rest, 100));
}

struct Cell {
  std::map<Status, Index> counts;
  Index regressed = 0;
  bool op_regressed = false;  // on the evidence of many cases
};

std::string format_cell(const Cell& cell, std::size_t op) {
  if (cell.counts.empty()) return "<td></td>";
  const Status status = cell.counts.contains(Status::Fail) ? Status::Fail : cell.counts.begin()->first;
  Index total = 0;
  for (const auto& [each, count] : cell.counts) total += count;
  const auto share = [&](Index count) {
    return count == total ? fmt::format("{} ", count) : fmt::format("{}/{} ", count, total);
  };
  const bool regressed =
      status != Status::Fail && (cell.regressed > 0 || (cell.op_regressed && status == Status::Pass));
  return fmt::format(R"(<td class="{}"><a href="#op{}">{}</a></td>)", regressed ? "fail" : name_of(status),
                     op,
                     regressed ? (cell.op_regressed ? "" : share(cell.regressed)) + "regressed"
                               : share(cell.counts.at(status)) + name_of(status));
}

std::string format_matrix(const Report& report) {
  std::set<std::string> regressed;
  if (report.gate) {
    for (const Change& change : report.gate->regressions) regressed.insert(change.subject);
  }
  std::map<std::string, std::map<std::string, Cell>> cells;
  std::vector<std::string> columns;
  for (const CaseResult& result : report.cases) {
    const std::string dtypes = dtypes_of(result);
    if (!contains(columns, dtypes)) columns.push_back(dtypes);
    Cell& cell = cells[result.op][dtypes];
    ++cell.counts[result.status];
    cell.regressed += Index{regressed.contains(result.id)};
    cell.op_regressed = regressed.contains(result.op);
  }
  std::ranges::sort(columns, {},
                    [](const std::string& name) { return std::pair(contains(name, '-'), name); });
  std::string html =
      "<h2>Ops by dtype</h2>\n<div class=\"scroll\"><table id=\"matrix\"><thead><tr><th>op</th>";
  for (const std::string& column : columns) html += "<th>" + escape_xml(column) + "</th>";
  html += "</tr></thead><tbody>\n";
  const std::vector<std::string> ops = ops_in_order(report);
  for (std::size_t op = 0; op < ops.size(); ++op) {
    html += (has_regressed(report, ops[op]) ? "<tr><th class=\"fail\">" : "<tr><th>") + escape_xml(ops[op]) +
            "</th>";
    for (const std::string& column : columns) html += format_cell(cells[ops[op]][column], op);
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>\n";
}

std::string format_maps(const CaseResult& result) {
  constexpr const char* kLegend =
      R"(<span class="right">■</span> right <span class="wrong1">■</span><span class="wrong4">■</span> )"
      R"(some to all wrong <span class="unwritten">■</span> never written <span class="unjudged">■</span> not judged)";
  std::string html;
  for (const ErrorPicture& picture : result.verdict.pictures) {
    if (picture.map.empty()) continue;
    html += figure(html::draw_map(picture), escape_xml(picture.output) + ": " + kLegend) +
            figure(html::draw_histogram(picture.histogram),
                   escape_xml(picture.output) + ": error against its bound");
  }
  return html.empty() ? "" : "<div class=\"figures\">" + html + "</div>\n";
}

std::string format_one_failure(const CaseResult& result, const std::string& group, bool maps) {
  return element("h3", "fail", result.id) + element("p", "diagnosis", result.verdict.diagnosis) +
         element("p", "when", group) + element("pre", "reason", result.reason()) +
         (maps ? format_maps(result) : "") + command("Rerun", result.repro) +
         command("Smallest", result.smallest ? result.smallest->repro : "");
}

std::string failures_section(const Report& report) {
  std::string html;
  for (const FailureGroup& group : group_failures(report)) {
    html += "<article class=\"failure\">" +
            format_one_failure(report.cases[group.cases.front()], describe_group(group), true);
    if (group.cases.size() > 1) {
      html += fmt::format("<details><summary>{} more</summary>\n", group.cases.size() - 1);
      for (std::size_t i = 1; i < group.cases.size(); ++i)
        html += format_one_failure(report.cases[group.cases[i]], "", i <= kMoreMaps);
      html += "</details>";
    }
    html += "</article>\n";
  }
  return html.empty() ? "" : "<h2>Failures</h2>\n" + html;
}

// The pictures of all of an op's cases, added up.
std::string format_charts(const std::vector<const CaseResult*>& cases) {
  std::map<std::string, std::vector<Index>> histograms;
  std::map<std::string, std::string> curves;  // by the input's dtype
  for (const CaseResult* result : cases) {
    for (const ErrorPicture& picture : result->verdict.pictures) {
      std::vector<Index>& sum = histograms.try_emplace(picture.output, kErrorBins).first->second;
      for (std::size_t i = 0; i < std::min(sum.size(), picture.histogram.size()); ++i)
        sum[i] += picture.histogram[i];
      if (std::ssize(picture.curve) != kCurveSteps) continue;
      std::string& worst =
          curves.try_emplace(split(dtypes_of(*result), '-').front(), picture.curve).first->second;
      std::ranges::transform(worst, picture.curve, worst.begin(), std::ranges::max);
    }
  }
  std::string html;
  for (const auto& [output, histogram] : histograms)
    html += figure(html::draw_histogram(histogram), escape_xml(output) + ": error against its bound");
  std::vector<std::string> series;
  std::string legend;
  for (const auto& [dtype, curve] : curves) {
    legend += fmt::format(R"( <span class="series{}">■</span> {})", series.size(), escape_xml(dtype));
    series.push_back(curve);
  }
  if (!series.empty()) html += figure(html::draw_curves(series), "error against input:" + legend);
  return "<div class=\"figures\">" + html + "</div>\n";
}

std::string format_cases(const std::vector<const CaseResult*>& cases) {
  std::string html =
      fmt::format("<details><summary>Cases and their commands ({})</summary><table>\n", cases.size());
  for (const CaseResult* result : cases) {
    const std::string note = result->status == Status::Skip ? result->skip_reason
                             : result->verdict.weak()       ? "weak: all zeros would lie in its intervals too"
                                                            : "";
    html += fmt::format(
        "<tr><td class=\"status {0}\">{0}</td><td><code>{1}</code>{2}</td></tr>\n", name_of(result->status),
        escape_xml(result->repro.empty() ? result->id : result->repro),
        element("p", "note", note) + element("pre", "note", join(describe_coverage(result->verdict), "\n")));
  }
  return html + "</table></details>\n";
}

std::string format_ops(const Report& report) {
  std::string html =
      "<h2>Errors by op</h2>\n<p class=\"note\">An element's bound is the distance from its exact value to "
      "the end of "
      "its interval, plus the last rounding. Errors above 1 are wrong. Large outputs are drawn from a "
      "sample.</p>\n";
  const std::vector<std::string> ops = ops_in_order(report);
  for (std::size_t op = 0; op < ops.size(); ++op) {
    std::vector<const CaseResult*> cases;
    for (const CaseResult& result : report.cases) {
      if (result.op == ops[op]) cases.push_back(&result);
    }
    std::vector<std::string> named = report.conventions(ops[op]);
    for (std::size_t i = 0; i < std::min(named.size(), kMostMeanings); ++i) {
      const std::string meaning = meaning_in(report, ops[op], named[i]);
      if (!meaning.empty()) named[i] += " (" + meaning + ")";
    }
    const std::string conventions = join(named);
    html += fmt::format(
        "<article id=\"op{}\">{}{}{}{}</article>\n", op,
        element("h3", has_regressed(report, ops[op]) ? "fail" : "op", ops[op]),
        element("p", "note", conventions.empty() ? "" : "Passing cases follow " + conventions + "."),
        format_charts(cases), format_cases(cases));
  }
  return html;
}

}  // namespace

std::string to_html(const Report& report, std::optional<Index> max_skipped) {
  const Summary counts = report.summary();
  const ExitStatus outcome = exit_status(report, max_skipped);
  const Status status = outcome == kFailed ? Status::Fail : outcome == kPassed ? Status::Pass : Status::Skip;
  const bool is_model = report.selection == kModules;
  const std::string title =
      fmt::format("kassay: {} passed, {} failed, {} skipped{}{}", counts.passed, counts.failed,
                  counts.skipped, counts.regressed > 0 ? fmt::format(", {} regressed", counts.regressed) : "",
                  report.device.emulated ? " (emulated)" : "");
  return fmt::format(
      R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}</title><style>{}</style></head><body>
{}{}{}{}{}{}{}</body></html>
)",
      escape_xml(title), html::kStyle,
      element("h1", name_of(status).c_str(), title) +
          element("p", "note", why_inconclusive(report, max_skipped)),
      element("pre", "note", format_header(report)), format_regressions(report), format_notes(report),
      is_model ? format_module_tree(report) : format_matrix(report), failures_section(report),
      is_model ? "" : format_ops(report));
}

}  // namespace kassay
