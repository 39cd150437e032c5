#include "kassay/compare/report/coverage_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "kassay/compare/report/unlisted.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// Rounded down, so that only the whole is 100%.
std::string percent(double share) { return fmt::format("{:g}%", std::floor(share * 1000 + 1e-9) / 10); }

}  // namespace

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::vector<std::string> describe_coverage(const Verdict& verdict) {
  std::vector<std::string> lines;
  for (const OutputFigures& output : verdict.outputs) {
    if (output.owed() == 0) {
      lines.push_back(output.name + ": not judged, as the op defines none of its elements here");
      continue;
    }
    const Index seen = output.judged - output.blind;
    const double share = static_cast<double>(seen) / static_cast<double>(output.owed());
    std::string line = fmt::format("{}: {} judged ({})", output.name, percent(share * verdict.judged_share),
                                   counted(seen, "element"));
    if (verdict.judged_share < 1) line += " on chosen rows";
    if (output.any_value > 0) line += fmt::format(", and any value is right in {} more", output.any_value);
    if (output.resolution < kInfinity)
      line += fmt::format("; a relative error of {:.1e} would show", output.resolution);
    lines.push_back(line);
  }
  for (const std::string& name : verdict.absent) lines.push_back(name + ": not judged, as it was not given");
  if (verdict.gaps_sampled) lines.emplace_back("long gaps were checked only beside the rows");
  return lines;
}

std::vector<std::string> describe_coverage(const Report& report) {
  std::vector<std::string> sampled;
  std::map<std::string, Index> not_given;
  Index unseen = 0, cases_with_unseen = 0;
  for (const CaseResult& result : report.cases) {
    if (result.verdict.judged_share < 1) sampled.push_back(result.id);
    for (const std::string& name : result.verdict.absent) ++not_given[name + " of " + result.op];
    const Index before = unseen;
    for (const OutputFigures& output : result.verdict.outputs) unseen += output.unseen();
    cases_with_unseen += Index{unseen > before};
  }
  std::vector<std::string> lines = describe_unreached(report);
  if (const Index count =
          std::ranges::count_if(report.cases, [](const CaseResult& c) { return contains(c.tags, kStandIn); }))
    lines.push_back(fmt::format("In place of declined ones, the nearest that the kernel takes: {}.",
                                counted(count, "case")));
  if (!sampled.empty()) {
    lines.push_back(fmt::format("Judged on chosen rows: {}, such as {}.",
                                counted(std::ssize(sampled), "large case"), sampled.front()));
  }
  const Index ends_only =
      std::ranges::count_if(report.cases, [](const CaseResult& c) { return c.verdict.gaps_sampled; });
  if (ends_only > 0)
    lines.push_back(fmt::format("Long gaps checked only beside the rows: {}.", counted(ends_only, "case")));
  for (const auto& [output, count] : not_given)
    lines.push_back(
        fmt::format("Not judged: {}, which was not given in {}.", output, counted(count, "case")));
  if (unseen > 0) {
    lines.push_back(fmt::format("Not judged: {} of {}, outside an op's domain or too near zero.",
                                counted(unseen, "element"), counted(cases_with_unseen, "case")));
  }
  return lines;
}

}  // namespace kassay
