#include "kassay/compare/report/unlisted.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/reference/cases/axes.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// What a case has besides its pattern and its sizes.
std::vector<std::string> features_of(const Case& c) {
  std::vector<std::string> features;
  for (const DType dtype : c.dtypes) features.push_back(name_of(dtype));
  for (const auto& [name, text] : c.settings) {
    const Knob* parameter = find_named(c.op->parameters, name);
    if (name == "with" || name == "without") {
      for (const std::string& tensor : split(text, '+'))
        features.push_back(name == "with" ? tensor : "no " + tensor);
    } else if (name == "pad" || name.starts_with("stride.")) {
      features.emplace_back("gaps between rows");
    } else if (name == "offset" || name.starts_with("offset.")) {
      features.emplace_back("an unaligned address");
    } else if (name == "inner_stride") {
      features.emplace_back("a stride on the last axis");
    } else if (name == "inplace" || name == "graph") {
      features.emplace_back(name == "graph" ? "a replayed graph" : "an output in place");
    } else if (name.starts_with("dtype.")) {
      features.push_back(fmt::format("{} in {}", name.substr(name.find('.') + 1), text));
    } else if (parameter != nullptr && parameter->kind == Knob::Kind::Real) {
      features.push_back("another " + name);
    } else if (name == "ranks" || (parameter != nullptr && find_size(*c.op, name) == nullptr)) {
      features.push_back(fmt::format("{}={}", name, text));
    }
  }
  return features;
}

// A phrase for each pattern that was not reached, and one for all other features.
std::vector<std::string> unreached_in(const Report& report, const std::string& op) {
  std::map<std::string, bool> patterns, features;  // whether it was reached
  const auto survey = [&](const std::function<bool(const CaseResult&)>& counts) {
    for (const CaseResult& result : report.cases) {
      const auto c = result.op == op && !result.named && counts(result) ? case_of(result) : std::nullopt;
      if (!c) continue;
      std::string doc = find_named(c->op->patterns, c->pattern)->doc;
      if (doc.ends_with('.')) doc.pop_back();
      patterns[fmt::format("the pattern {} ({})", c->pattern, doc)] = result.status != Status::Skip;
      for (const std::string& feature : features_of(*c)) features[feature] = result.status != Status::Skip;
    }
  };
  survey(was_declined);
  if (patterns.empty()) return {};
  survey([](const CaseResult& result) { return result.status != Status::Skip; });
  if (std::ranges::none_of(patterns, [](const auto& pattern) { return pattern.second; })) return {};
  const auto missed = [](const std::map<std::string, bool>& all) {
    std::vector<std::string> names;
    for (const auto& [name, reached] : all) {
      if (!reached) names.push_back(name);
    }
    return names;
  };
  std::vector<std::string> phrases = missed(patterns);
  if (!missed(features).empty()) phrases.push_back(join(missed(features), " or "));
  return phrases;
}

}  // namespace

bool is_unlisted(const CaseResult& result) {
  return contains(result.tags, kDrawn) || contains(result.tags, kStandIn);
}

bool was_declined(const CaseResult& result) {
  return result.status == Status::Skip && result.blame.empty() &&
         result.skip_reason.starts_with("the kernel");
}

void arrange_unlisted(std::vector<CaseResult>& cases) {
  std::ranges::stable_sort(cases, {}, [](const CaseResult& c) {
    return contains(c.tags, kStandIn) ? std::pair<int, std::string_view>(1, c.id)
                                      : std::pair<int, std::string_view>(is_unlisted(c) ? 2 : 0, "");
  });
  std::vector<CaseResult> kept;
  std::map<std::string, std::size_t> places;
  for (CaseResult& result : cases) {
    const auto [place, is_new] = places.try_emplace(result.id, kept.size());
    if (is_new || !is_unlisted(result)) {
      kept.push_back(std::move(result));
    } else if (result.status == Status::Fail && kept[place->second].status != Status::Fail) {
      result.tags = kept[place->second].tags;
      kept[place->second] = std::move(result);
    }
  }
  cases = std::move(kept);
}

std::vector<std::string> describe_unreached(const Report& report) {
  if (report.shard || !report.complete) return {};  // Other cases may yet reach it.
  std::map<std::string, std::vector<std::string>> ops_by_phrase;
  for (const std::string& op : report.ops()) {
    for (const std::string& phrase : unreached_in(report, op)) ops_by_phrase[phrase].push_back(op);
  }
  std::vector<std::string> lines;
  for (const auto& [phrase, ops] : ops_by_phrase) {
    const std::string others = ops.size() > 1 ? fmt::format(" and {} more", ops.size() - 1) : "";
    lines.push_back(fmt::format("Not reached in {}{}: no case with {} ran: all were declined.", ops.front(),
                                others, phrase));
  }
  return lines;
}

}  // namespace kassay
