#include "kassay/compare/report_text.h"

#include <fmt/core.h>

#include <map>

#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/compare/gate/text.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

std::string indented(const std::string& text) {
  std::string lines;
  for (const std::string& line : split(text, '\n')) lines += "  " + printable(line) + "\n";
  return lines;
}

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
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
    for (std::size_t i = 1; all && i < group.cases.size(); ++i)
      text += "\n" + format_failure(report.cases[group.cases[i]]);
  }
  for (const auto& [op, count] : unshown)
    text += fmt::format("\n... and {} more of {}: --verbose and --json show all.\n", count, printable(op));
  return text;
}

}  // namespace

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

std::string format_header(const Report& report) {
  std::vector<std::string> parts{report.device.name};
  if (report.device.emulated) {
    parts.front() += " (emulated on the CPU)";
  } else if (!report.device.model.empty()) {
    const std::string& architecture = report.device.architecture;
    parts.front() +=
        fmt::format(" ({}{}{})", report.device.model, architecture.empty() ? "" : ", ", architecture);
  }
  if (!report.kernels.empty()) parts.push_back(report.kernels + " kernels");
  if (!report.suite.empty()) parts.push_back(report.suite + " suite");
  parts.push_back(fmt::format("seed {}", report.seed));
  if (report.shard) parts.push_back(fmt::format("shard {}/{}", report.shard->index, report.shard->count));
  std::string text = printable(join(parts)) + "\n";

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
  return indented(verdict.reason()) + indented(verdict.diagnosis);
}

std::string format_failure(const CaseResult& result) {
  return "FAIL " + printable(result.id) + (result.known_failure.empty() ? "\n" : " (known)\n") +
         format_verdict(result.verdict) + indented(result.repro.empty() ? "" : "rerun: " + result.repro) +
         indented(result.smallest ? "smallest: " + result.smallest->repro : "");
}

std::string format_caveats(const Report& report) {
  std::map<std::string, Index> skips;
  std::vector<std::string> weak;
  Index sampled = 0, outside_domain = 0;
  for (const CaseResult& result : report.cases) {
    if (result.status == Status::Skip) ++skips[result.skip_reason];
    if (result.status == Status::Pass && result.verdict.weak()) weak.push_back(result.id);
    sampled += Index{result.verdict.judged_share < 1};
    for (const OutputFigures& output : result.verdict.outputs) outside_domain += output.outside_domain;
  }
  std::string text;
  for (const auto& [reason, count] : skips)
    text += fmt::format("Skipped {}: {}\n", counted(count, "case"), printable(reason));
  if (sampled > 0) text += fmt::format("Judged on chosen rows: {}.\n", counted(sampled, "large case"));
  if (outside_domain > 0)
    text += fmt::format("Not judged: {} in padding, in empty splits or outside an op's domain.\n",
                        counted(outside_domain, "element"));
  if (!weak.empty()) {
    text += fmt::format("Weak, as an output of all zeros would lie in its intervals too: {}, such as {}.\n",
                        counted(std::ssize(weak), "case"), printable(weak.front()));
  }
  if (!report.complete) text += "The run is incomplete.\n";
  return text;
}

std::string format_summary(const Report& report, Index failures_per_op) {
  const Summary counts = report.summary();
  std::string text = format_failures(report, failures_per_op) + "\n" + format_caveats(report);
  text += format_gate(report, failures_per_op >= std::ssize(report.cases) ? SIZE_MAX : 10);
  text += fmt::format("{} passed, {} failed, {} skipped", counts.passed, counts.failed, counts.skipped);
  if (counts.known > 0) text += fmt::format(", {} of the failures known", counts.known);
  if (counts.regressed > 0) text += fmt::format(", {} regressed", counts.regressed);
  if (report.device.emulated) text += " (emulated)";
  if (counts.passed + counts.failed == 0) text += ": nothing was verified";
  return text + "\n";
}

}  // namespace kassay
