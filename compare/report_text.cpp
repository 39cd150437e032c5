#include "kassay/compare/report_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "kassay/compare/diagnosis/advice.h"
#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/compare/gate/text.h"
#include "kassay/compare/report/coverage_text.h"
#include "kassay/compare/report/module_tree.h"
#include "kassay/compare/report/unlisted.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

std::string indented(const std::string& text) {
  std::string lines;
  for (const std::string& line : split(text, '\n')) lines += "  " + printable(line) + "\n";
  return lines;
}

// An example of each group, or every failure where the limit allows for all cases.
std::string format_failures(const Report& report, Index failures_per_op) {
  const bool all = failures_per_op >= std::ssize(report.cases);
  std::map<std::string, Index> groups, unshown;
  std::string text;
  for (const FailureGroup& group : group_failures(report)) {
    if (++groups[group.op] > failures_per_op) {
      unshown[group.op] += std::ssize(group.cases);
      continue;
    }
    text += "\n" + format_failure(report.cases[group.cases.front()]) + indented(describe_group(group));
    // Any case of an op shows its fault, but each module is a place to look.
    for (std::size_t i = 1; report.selection == kModules && i < group.cases.size(); ++i)
      text += indented("also " + report.cases[group.cases[i]].id);
    for (std::size_t i = 1; all && i < group.cases.size(); ++i)
      text += "\n" + format_failure(report.cases[group.cases[i]]);
  }
  for (const auto& [op, count] : unshown)
    text += fmt::format(
        "\n... and {} more of {}: {}.\n", count, printable(op),
        caller() == Caller::Python ? "a report's .failed has all" : "--verbose and --json show all");
  return text;
}

// A small case may fit several conventions by chance, so each op gets the cost that most of its cases have.
std::string format_costs(const Report& report) {
  std::map<std::string, std::map<std::string, Index>> counts;
  for (const CaseResult& result : report.cases) {
    if (result.status == Status::Pass && !result.verdict.cost.empty())
      ++counts[result.op][result.verdict.cost];
  }
  std::map<std::string, std::vector<std::string>> ops_by_cost;
  for (const auto& [op, costs] : counts)
    ops_by_cost[std::ranges::max_element(costs, {}, [](const auto& cost) { return cost.second; })->first]
        .push_back(op);
  std::string text;
  for (const auto& [cost, ops] : ops_by_cost)
    text += printable(fmt::format("Legal, at a cost, in {}: {}.", join(ops), cost)) + "\n";
  return text;
}

std::string format_meanings(const Report& report) {
  if (report.judging.tolerance) return "";
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> ops_by_meaning;
  for (const std::string& op : report.ops()) {
    const std::vector<std::string> conventions = report.conventions(op);
    for (std::size_t i = 0; i < std::min(conventions.size(), kMostMeanings); ++i)
      ops_by_meaning[{conventions[i], meaning_in(report, op, conventions[i])}].push_back(op);
  }
  std::string text;
  for (const auto& [named, ops] : ops_by_meaning) {
    if (named.second.empty()) continue;
    const std::string others = ops.size() > 1 ? fmt::format(" and {} more", ops.size() - 1) : "";
    text += printable(fmt::format("{}, in {}{}: {}.", named.first, ops.front(), others, named.second)) + "\n";
  }
  return text;
}

}  // namespace

std::string meaning_in(const Report& report, const std::string& op, const std::string& convention) {
  std::map<std::string, std::vector<std::string>> dtypes;
  const auto add = [&](const std::string& slot, const std::string& dtype) {
    if (!contains(dtypes[slot], dtype)) dtypes[slot].push_back(dtype);
  };
  for (const CaseResult& result : report.cases) {
    if (result.op != op || result.status != Status::Pass) continue;
    for (const auto& [slot, dtype] : result.dtypes) add(slot, dtype);
    const auto c = case_of(result);
    for (std::size_t i = 0; c && i < c->dtypes.size(); ++i) add(c->op->slots[i].name, name_of(c->dtypes[i]));
  }
  SlotWords words;
  for (const auto& [slot, names] : dtypes) words[slot] = join(names, " or ");
  try {
    return meaning_of(convention, find_op(op), words);
  } catch (const InputError&) {
    return "";  // A report may be of an op that this process does not know.
  }
}

std::string printable(std::string_view text) {
  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    // U+0080 to U+009F are controls too.
    if (byte == 0xC2 && i + 1 < text.size() && (static_cast<unsigned char>(text[i + 1]) & 0xE0) == 0x80) {
      shown += fmt::format("\\u{:04x}", static_cast<unsigned char>(text[++i]));
    } else if (byte < 0x20 || byte == 0x7F) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += text[i];
    }
  }
  return shown;
}

std::string format_model(const std::string& model, const std::vector<std::string>& lacks) {
  if (model.empty()) return "";
  return printable(fmt::format("Model: {}. Not covered, since kassay lacks the op: {}.", model,
                               join(lacks, "; "))) +
         "\n";
}

std::string format_header(const Report& report) {
  std::vector<std::string> parts{report.device.name};
  if (report.device.emulated) {
    parts.front() += " (emulated on the CPU)";
  } else if (!report.device.model.empty()) {
    const std::string& architecture = report.device.architecture;
    parts.front() +=
        fmt::format(" ({}{}{})", report.device.model, architecture.empty() ? "" : ", ", architecture);
  }
  if (!report.kernels.empty())
    parts.push_back(report.kernels + (report.selection == kModules ? "'s modules" : " kernels"));
  if (!report.suite.empty())
    parts.push_back(report.suite == kExploring ? "random cases" : report.suite + " suite");
  if (report.selection != kModules) parts.push_back(fmt::format("seed {}", report.seed));
  if (report.shard) parts.push_back(fmt::format("shard {}/{}", report.shard->index, report.shard->count));
  std::string text = printable(join(parts)) + "\n" + format_model(report.model, report.lacks);

  const JudgeOptions& judging = report.judging;
  if (!judging.policy.convention.empty())
    text += fmt::format("Convention: {}\n", printable(judging.policy.convention));
  for (const std::string& line : report.preset) text += indented(line);
  if (!judging.policy.allow.empty())
    text += fmt::format("Allowed: {}\n", printable(join(judging.policy.allow)));
  if (const auto& plain = judging.tolerance) {
    text += fmt::format("Judged by a plain tolerance (atol {}, rtol {}, ulp {}), not by derived intervals.\n",
                        plain->atol, plain->rtol, plain->ulp);
  } else if (!judging.statistics) {
    text += "The noise and bias tests are off.\n";
  }
  return text;
}

std::string format_op(const Report& report, const std::string& op) {
  std::map<Status, Index> counts;
  for (const CaseResult& result : report.cases) counts[result.status] += Index{result.op == op};
  const Index passed = counts[Status::Pass], failed = counts[Status::Fail], skipped = counts[Status::Skip];
  std::string text = fmt::format("{}  {:<26}{:>4} passed",
                                 failed > 0   ? "FAIL"
                                 : passed > 0 ? "pass"
                                              : "skip",
                                 printable(op), passed);
  if (failed > 0) text += fmt::format(", {} failed", failed);
  if (skipped > 0) text += fmt::format(", {} skipped", skipped);
  if (passed > 0 && !report.judging.tolerance) {
    const std::vector<std::string> conventions = report.conventions(op);
    text +=
        "  " + (conventions.empty() ? "no one convention explains them all" : printable(join(conventions)));
  }
  return text + "\n";
}

std::string format_case(const CaseResult& result) {
  std::string text = fmt::format("{}  {}", result.status == Status::Fail ? "FAIL" : name_of(result.status),
                                 printable(result.id));
  if (const auto& timing = result.timing) {
    const double seconds = timing->median_seconds();
    text += fmt::format("\n      {:.1f} us, {:.1f} GB/s, {:.2f} of copy", seconds * 1e6,
                        timing->bytes / seconds / 1e9, timing->share_of_copy());
    if (timing->flops > 0) text += fmt::format(", {:.1f} TFLOP/s", timing->flops / seconds / 1e12);
  }
  return text + "\n";
}

std::string format_verdict(const Verdict& verdict) {
  if (verdict.failed()) return indented(verdict.reason()) + indented(verdict.diagnosis);
  return indented(verdict.ok() ? "" : "inconclusive: " + verdict.inconclusive) +
         indented(join(describe_coverage(verdict), "\n")) + indented(verdict.cost);
}

std::string format_failure(const CaseResult& result) {
  return "FAIL " + printable(result.id) + (result.known_failure.empty() ? "\n" : " (known)\n") +
         format_verdict(result.verdict) + indented(result.repro.empty() ? "" : "rerun: " + result.repro) +
         indented(result.smallest ? "smallest: " + result.smallest->repro : "");
}

std::string format_caveats(const Report& report) {
  // A reason may quote a size, and drawn cases have no end of those.
  constexpr std::size_t kMostReasons = 20;
  std::map<std::string, Index> skips;
  for (const CaseResult& result : report.cases) {
    if (result.status != Status::Skip) continue;
    const bool is_shown = !is_unlisted(result) || !result.blame.empty() || skips.size() < kMostReasons ||
                          skips.contains(result.skip_reason);
    ++skips[is_shown ? result.skip_reason : "yet other reasons, which the JSON report has"];
  }
  std::string text;
  for (const auto& [reason, count] : skips)
    text += fmt::format("Skipped {}: {}\n", counted(count, "case"), printable(reason));
  text += format_costs(report);
  for (const std::string& line : describe_coverage(report)) text += printable(line) + "\n";
  for (const std::string& sentence : left_unverified(report)) text += printable(sentence) + "\n";
  if (!report.complete) text += "The run is incomplete.\n";
  return text;
}

std::string format_summary(const Report& report, Index failures_per_op) {
  const Summary counts = report.summary();
  std::string text =
      format_failures(report, failures_per_op) + "\n" + format_meanings(report) + format_caveats(report);
  text += format_gate(report, failures_per_op >= std::ssize(report.cases) ? SIZE_MAX : 10);
  text += fmt::format("{} passed, {} failed, {} skipped", counts.passed, counts.failed, counts.skipped);
  if (counts.known > 0) text += fmt::format(", {} of the failures known", counts.known);
  if (counts.regressed > 0) text += fmt::format(", {} regressed", counts.regressed);
  if (report.device.emulated) text += " (emulated)";
  if (counts.passed + counts.failed == 0) text += ": nothing was verified";
  return text + "\n";
}

}  // namespace kassay
