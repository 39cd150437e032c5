#include "kassay/harness/plan/selection.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kassay/harness/plan/kernel_forms.h"
#include "kassay/reference/cases/form_cases.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

bool has_dtypes(const Case& c, const std::string& wanted) {
  return std::ranges::all_of(split(wanted, '-'),
                             [&](const std::string& name) { return contains(c.dtypes, parse_dtype(name)); });
}

std::vector<Case> cases_of_model(const Selection& selection, const Op& op, bool gpu) {
  std::vector<Case> cases;
  std::ranges::copy_if(selection.model->cases, std::back_inserter(cases), [&](const Case& c) {
    return c.op == &op && c.suite <= selected_suite(selection, gpu) &&
           (!selection.bench || contains(c.tags, "typical"));
  });
  return cases;
}

std::vector<Case> candidates(const Selection& selection, const Op& op, bool gpu) {
  if (selection.model) return cases_of_model(selection, op, gpu);
  if (selection.only_explores()) return {};
  if (!selection.bench || selection.suite) return list_cases(op, selected_suite(selection, gpu));
  std::vector<Case> cases;
  if (gpu) {
    for (const std::string& id : op.bench_cases) cases.push_back(parse_case(op, id));
    return cases;
  }
  cases = list_cases(op, Suite::Smoke);
  std::erase_if(cases, [](const Case& c) { return !contains(c.tags, "typical"); });
  return cases;
}

bool sets_inner_stride(const Case& c) {
  return std::ranges::any_of(c.settings, [](const auto& setting) { return setting.first == "inner_stride"; });
}

std::uint32_t flags_of(const std::map<std::string, std::uint32_t>& by_op, const Op& op) {
  const auto found = by_op.find(op.name);
  return found == by_op.end() ? 0 : found->second;
}

// The selected cases of one op, less those that its kernel was never asked to take, which are no skip, and
// with those of the forms that it declares.
std::vector<Case> as_declared(const Selection& selection, const Op& op, bool gpu, std::uint32_t flags) {
  std::vector<Case> cases = candidates(selection, op, gpu);
  if ((flags & KASSAY_INNER_STRIDES) == 0) std::erase_if(cases, sets_inner_stride);
  if (!selection.model && !selection.bench && !selection.only_explores()) {
    for (Case& c : list_form_cases(op, forms_among(op, flags), selected_suite(selection, gpu)))
      cases.push_back(std::move(c));
  }
  std::erase_if(cases, [&](const Case& c) { return !is_wanted(selection, c); });
  for (Case& c : cases) retarget(c, selection.processes);
  return cases;
}

std::vector<Case> cases_for(const Selection& selection, const TargetInfo& target) {
  if (!selection.cases.empty()) return select_cases(selection, target.gpu);
  std::vector<Case> cases;
  for (const Op* op : select_ops(selection.ops)) {
    if (!target.conventions.contains(op->name) && !contains(selection.ops, op->name)) continue;
    for (Case& c : as_declared(selection, *op, target.gpu, flags_of(target.flags, *op)))
      cases.push_back(std::move(c));
  }
  return cases;
}

void check_parameters(const Values& parameters, const std::vector<const Op*>& ops) {
  std::vector<std::string> known;
  for (const Op* op : ops) {
    for (const Knob& knob : op->parameters) {
      if (parameters.has(knob.name)) canonical_value(knob, parameters.word(knob.name));
      if (!contains(known, knob.name)) known.push_back(knob.name);
    }
  }
  for (const auto& [name, text] : parameters) {
    if (!contains(known, name)) throw_unknown("parameter", name, known);
  }
}

std::string describe_rule(const PresetRule& rule) {
  std::vector<std::string> parts;
  if (!rule.conventions.empty()) parts.push_back(join(rule.conventions, " or "));
  for (const std::string& name : rule.allow) parts.push_back("--allow " + name);
  for (const auto& [name, text] : rule.parameters) parts.push_back(fmt::format("{}={}", name, text));
  return join(parts) + (rule.only_with ? " for " + name_of(*rule.only_with) : "");
}

}  // namespace

std::vector<const Op*> selected_ops(const Selection& selection) {
  if (selection.cases.empty()) {
    std::vector<const Op*> ops = select_ops(selection.ops);
    if (!selection.model) return ops;
    std::erase_if(
        ops, [&](const Op* op) { return std::ranges::count(selection.model->cases, op, &Case::op) == 0; });
    return ops;
  }
  std::vector<std::string> names;
  names.reserve(selection.cases.size());
  for (const std::string& id : selection.cases) names.push_back(parse_case(id).op->name);
  return select_ops(names);
}

void check_selection(const Selection& selection, const Policy& policy) {
  select_ops(selection.ops);
  const std::vector<const Op*> ops = selected_ops(selection);
  // One --convention and --allow serve a whole library, so those of other ops are no error.
  std::vector<const Op*> known = select_ops({"all"});
  known.insert(known.end(), ops.begin(), ops.end());
  check_policy(policy, known);
  check_parameters(selection.parameters, ops);
  for (const std::string& wanted : selection.dtypes) {
    for (const std::string& name : split(wanted, '-')) parse_dtype(name);
  }
  for (const std::string& tag : selection.skip) {
    if (!contains(tag_names(), tag)) throw_unknown("tag", tag, tag_names());
  }
  if (selection.cases.empty()) check_policy({policy.convention}, ops);
}

Suite selected_suite(const Selection& selection, bool gpu) {
  return selection.suite.value_or(gpu ? Suite::Standard : Suite::Smoke);
}

bool is_wanted(const Selection& selection, const Case& c) {
  const bool skipped =
      std::ranges::any_of(c.tags, [&](const std::string& tag) { return contains(selection.skip, tag); });
  return !skipped && (selection.dtypes.empty() ||
                      std::ranges::any_of(selection.dtypes,
                                          [&](const std::string& wanted) { return has_dtypes(c, wanted); }));
}

std::vector<Case> select_cases(const Selection& selection, bool gpu) {
  std::vector<Case> cases;
  cases.reserve(selection.cases.size());
  for (const std::string& id : selection.cases) cases.push_back(parse_case(id));
  for (const Op* op : cases.empty() ? select_ops(selection.ops) : std::vector<const Op*>()) {
    for (Case& c : candidates(selection, *op, gpu)) {
      if (is_wanted(selection, c)) cases.push_back(std::move(c));
    }
  }
  for (Case& c : cases) retarget(c, selection.processes);
  return cases;
}

Values selected_parameters(const Selection& selection, const Policy& policy, const Case& c) {
  Values parameters = resolve_policy(policy, *c.op, c.dtypes).parameters;
  for (const auto& [name, text] : selection.parameters) {
    if (find_named(c.op->parameters, name) != nullptr) parameters.set(name, text);
  }
  return parameters;
}

std::vector<Job> select_jobs(const Selection& selection, const Policy& policy, const TargetInfo& target,
                             const std::string& rerun) {
  std::vector<Job> jobs;
  std::set<std::string> ids;
  for (Case& c : cases_for(selection, target)) {
    for (const Form* form : forms_among(*c.op, flags_of(target.needed_forms, *c.op))) c = in_form(c, *form);
    const auto declared = target.conventions.find(c.op->name);
    const bool has_kernel = declared != target.conventions.end();
    const Policy effective = effective_policy(policy, has_kernel ? declared->second : "", *c.op, c.dtypes);
    Job job = make_job(c, selection.seed, selected_parameters(selection, effective, c));
    job.named = !selection.cases.empty();
    if (!rerun.empty()) {
      job.repro = rerun + " --case " + shell_word(job.id);
      for (const auto& [name, text] : selection.parameters) {
        if (find_named(c.op->parameters, name) != nullptr)
          job.repro += " --set " + shell_word(fmt::format("{}={}", name, text));
      }
    }
    if (ids.insert(job.id).second) jobs.push_back(std::move(job));
  }
  return jobs;
}

std::vector<NamedOps> named_ops(const Selection& selection, const std::vector<std::string>& ops) {
  std::vector<NamedOps> named;
  for (const std::string& name : selection.cases.empty() ? selection.ops : ops) {
    if (name == "all" || find_named(named, name) != nullptr) continue;
    NamedOps& group = named.emplace_back(NamedOps{name});
    for (const Op* op : select_ops({name})) group.ops.push_back(op->name);
  }
  return named;
}

std::string describe_rules(const Op& op, const std::string& library) {
  std::vector<std::string> rules;
  for (const PresetRule& rule : op.presets) {
    if (rule.library == library) rules.push_back(describe_rule(rule));
  }
  return join(rules, "; ");
}

std::vector<std::string> describe_preset(const Policy& policy, const std::vector<const Op*>& ops) {
  const Library* library = find_library(policy.convention);
  if (library == nullptr) return {};
  std::vector<std::string> lines{"read from " + library->version};
  std::vector<std::string> unknown;
  for (const Op* op : ops) {
    const std::string rules = describe_rules(*op, library->name);
    if (rules.empty()) {
      unknown.push_back(op->name);
    } else {
      lines.push_back(op->name + ": " + rules);
    }
  }
  if (!unknown.empty()) lines.push_back("sets nothing for " + join(unknown));
  return lines;
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || contains(std::string_view("_-+=,./:@%"), c);
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  return "'" + join(split(text, '\''), "'\\''") + "'";
}

}  // namespace kassay
