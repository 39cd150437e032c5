#include "kassay/compare/report/merge.h"

#include <fmt/core.h>

#include "kassay/compare/report/unlisted.h"
#include "kassay/compare/report_text.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// Null if the two are parts of one run. Machines may number their GPUs differently.
const char* difference(const Report& a, const Report& b) {
  if (a.shard->count != b.shard->count) return "number of shards";
  if (a.oracle_version != b.oracle_version) return "oracle version";
  // Each drawn case names its own seed.
  if (a.seed != b.seed && a.suite != kExploring) return "seed";
  if (a.device.architecture != b.device.architecture || a.device.emulated != b.device.emulated)
    return "device";
  if (a.kernels != b.kernels) return "set of kernels";
  if (a.selection != b.selection || a.shard->plan != b.shard->plan) return "selection of cases";
  if (!std::ranges::equal(a.parameters, b.parameters)) return "--set";
  if (format_header({.judging = a.judging}) != format_header({.judging = b.judging}) ||
      a.judging.sampling != b.judging.sampling)
    return "way of judging";
  return a.gate.has_value() == b.gate.has_value() ? nullptr : "--baseline";
}

// By index.
std::map<Index, const NamedReport*> checked_shards(const std::vector<NamedReport>& parts) {
  std::map<Index, const NamedReport*> shards;
  for (const NamedReport& part : parts) {
    const auto& [name, report] = part;
    if (!report.shard) throw InputError(name + " is not a shard: its run had no --shard");
    const Shard& shard = *report.shard;
    if (!report.complete) throw InputError(name + " is incomplete: its run was interrupted");
    const Index listed = std::ranges::find_if(report.cases, is_unlisted) - report.cases.begin();
    if (shard.index < 1 || shard.index > shard.count || std::ssize(shard.positions) != listed)
      throw InputError(name + " is damaged: its cases are not those of its shard");
    if (const char* what = difference(parts.front().report, report))
      throw InputError(fmt::format("{} has another {} than {}", name, what, parts.front().name));
    if (const auto [first, fresh] = shards.emplace(shard.index, &part); !fresh) {
      throw InputError(fmt::format("shard {}/{} is repeated: {} and {}", shard.index, shard.count,
                                   first->second->name, name));
    }
  }
  const Index count = parts.front().report.shard->count;
  for (Index index = 1; index <= count; ++index) {
    if (!shards.contains(index))
      throw InputError(fmt::format("shard {}/{} is missing; {} were given", index, count, shards.size()));
  }
  return shards;
}

template <class T>
void add_new(std::vector<T>& all, const std::vector<T>& more) {
  for (const T& item : more) {
    if (!contains(all, item)) all.push_back(item);
  }
}

void add_comparison(Comparison& all, const Comparison& more) {
  all.compared += more.compared;
  add_new(all.regressions, more.regressions);
  add_new(all.accepted, more.accepted);
  std::erase_if(all.unmatched, [&](const std::string& entry) { return !contains(more.unmatched, entry); });
  add_new(all.improvements, more.improvements);
  add_new(all.added, more.added);
  add_new(all.left_out, more.left_out);
  all.speeds.insert(all.speeds.end(), more.speeds.begin(), more.speeds.end());
}

}  // namespace

Report merge_reports(const std::vector<NamedReport>& parts) {
  const std::map<Index, const NamedReport*> shards = checked_shards(parts);
  Report merged = shards.at(1)->report;
  std::map<Index, const CaseResult*> cases;
  std::vector<std::string> models;
  for (const auto& [index, part] : shards) {
    const Report& report = part->report;
    for (std::size_t i = 0; i < report.shard->positions.size(); ++i) {
      if (!cases.emplace(report.shard->positions[i], &report.cases[i]).second)
        throw InputError(fmt::format("{} repeats a case of another shard", part->name));
    }
    add_new(models, {report.device.model});
    add_new(merged.preset, report.preset);
    add_new(merged.fixed, report.fixed);
    if (index > 1 && report.gate) add_comparison(*merged.gate, *report.gate);
  }
  if (std::ssize(cases) != merged.shard->total)
    throw InputError(fmt::format("the shards hold {} cases of {}", cases.size(), merged.shard->total));
  merged.device.model = join(models, " + ");
  merged.shard.reset();
  for (NamedOps& named : merged.named_ops) named.in_other_shards = false;
  merged.cases.clear();
  for (const auto& [position, result] : cases) merged.cases.push_back(*result);
  for (const auto& [index, part] : shards)
    std::ranges::copy_if(part->report.cases, std::back_inserter(merged.cases), is_unlisted);
  arrange_unlisted(merged.cases);
  return merged;
}

}  // namespace kassay
