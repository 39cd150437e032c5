#include "kassay/reference/cases/case.h"

#include <fmt/core.h>

#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/cases/crossing.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

constexpr std::size_t kLongestId = 4096;

std::vector<Knob> knobs_of(const Op& op) {
  std::vector<Knob> knobs = op.settings;
  for (const auto* more : {&op.parameters, &run_settings()}) {
    for (const Knob& knob : *more) {
      if (find_named(knobs, knob.name) == nullptr) knobs.push_back(knob);
    }
  }
  return knobs;
}

std::vector<std::string> tensor_names(const Op& op, bool optional_only) {
  std::vector<std::string> names;
  for (const auto* side : {&op.inputs, &op.outputs}) {
    for (const TensorDeclaration& tensor : *side) {
      if (!optional_only || tensor.presence != Presence::Required || is_dropped_by_a_form(op, tensor.name))
        names.push_back(tensor.name);
    }
  }
  return names;
}

std::string canonical_setting(const Op& op, const std::string& name, const std::string& text) {
  if (name == "with" || name == "without") {
    const std::vector<std::string> optional = tensor_names(op, true);
    for (const std::string& tensor : split(text, '+')) {
      if (!contains(optional, tensor)) throw_unknown("optional tensor", tensor, optional);
    }
    return text;
  }
  const std::size_t dot = name.find('.');
  if (dot != std::string::npos) {
    const std::string kind = name.substr(0, dot);
    const std::string tensor = name.substr(dot + 1);
    if (op.find_tensor(tensor) == nullptr) throw_unknown("tensor", tensor, tensor_names(op, false));
    if (kind == "dtype") return name_of(parse_dtype(text));
    if (kind == "offset") return canonical_value(integer_knob(name, "", "", 0, 4096), text);
    if (kind == "stride") return canonical_value(integer_knob(name, "", ""), text);
    throw_unknown("tensor setting", kind, {"dtype", "offset", "stride"});
  }
  const std::vector<Knob> knobs = knobs_of(op);
  const Knob* knob = find_named(knobs, name);
  if (knob == nullptr) throw_unknown(op.name + " setting", name, names_of(knobs));
  return canonical_value(*knob, text);
}

void parse_dtypes(Case& c, const std::string& text) {
  const std::vector<std::string> names = split(text, '-');
  if (names.size() > c.dtypes.size()) {
    throw InputError(
        fmt::format("{} takes at most {} dtype(s), not '{}'", c.op->name, c.dtypes.size(), text));
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    const DTypeSlot& slot = c.op->slots[i];
    c.dtypes[i] = parse_dtype(names[i]);
    require_dtype(fmt::format("{} of {}", slot.name, c.op->name), c.dtypes[i], slot.allowed);
  }
}

void parse_settings(Case& c, const std::string& text) {
  for (const std::string& setting : split(text, ',')) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos) throw InputError(fmt::format("setting '{}' is not NAME=VALUE", setting));
    const std::string name = setting.substr(0, equals);
    const std::size_t before = c.settings.size();
    c.set(name, setting.substr(equals + 1));
    if (c.settings.size() == before) throw InputError(fmt::format("setting {} is given twice", name));
  }
}

void add_tag(Case& c, const std::string& tag) {
  if (!tag.empty() && !contains(c.tags, tag)) c.tags.push_back(tag);
}

}  // namespace

const std::vector<std::string>& suite_names() {
  static const std::vector<std::string> kNames{"smoke", "standard", "full"};
  return kNames;
}

Suite parse_suite(std::string_view name) {
  const auto found = std::ranges::find(suite_names(), name);
  if (found == suite_names().end()) throw_unknown("suite", name, suite_names());
  return static_cast<Suite>(found - suite_names().begin());
}

const std::vector<std::string>& tag_names() {
  static const std::vector<std::string> kNames{"typical",   "edge",     "range", "strided",
                                               "unaligned", "specials", "huge",  kCrossed};
  return kNames;
}

const std::vector<Knob>& run_settings() {
  static const std::vector<Knob> kSettings{
      integer_knob(
          "pad", "0",
          "Pads every axis but the last by a multiple of this many elements, another for each tensor.", 0,
          4096),
      integer_knob("offset", "0", "Moves every tensor this many elements off its aligned address.", 0, 4096),
      integer_knob(
          "inner_stride", "1",
          "The stride of the last axis, and up to 3 more from tensor to tensor. Index tensors stay dense.", 1,
          4096),
      flag_knob("inplace", false, "Outputs take the memory of their inputs."),
      integer_knob("calls", "1", "Calls queued back to back on the same buffers, each with other data.", 1,
                   256),
      integer_knob("delay", "0", "Microseconds by which one rank, another at each call, is held back.", 0,
                   1e6),
      flag_knob("graph", false, "The call is captured once and replayed.")};
  return kSettings;
}

std::string Case::id() const {
  std::vector<std::string> names(dtypes.size());
  std::ranges::transform(dtypes, names.begin(), name_of);
  std::vector<std::string> parts{op->name, join(names, "-")};
  names.clear();
  for (const auto& [name, text] : settings) names.push_back(fmt::format("{}={}", name, text));
  if (!names.empty()) parts.push_back(join(names, ","));
  parts.push_back(pattern);
  return join(parts, "/");
}

Values Case::values() const {
  Values all;
  for (const Knob& knob : knobs_of(*op)) {
    if (!knob.fallback.empty()) all.set(knob.name, canonical_value(knob, knob.fallback));
  }
  for (const auto& [name, text] : settings) all.set(name, canonical_setting(*op, name, text));
  return all;
}

bool Case::has_tensor(const TensorDeclaration& tensor) const {
  bool present = tensor.presence != Presence::Optional;
  for (const auto& [name, text] : settings) {
    if ((name == "with" || name == "without") && contains(split(text, '+'), tensor.name))
      present = name == "with";
  }
  return present;
}

void Case::set(const std::string& name, const std::string& text) {
  const std::string value = canonical_setting(*op, name, text);
  const auto written = std::ranges::find(settings, name, &std::pair<std::string, std::string>::first);
  if (written == settings.end()) {
    settings.emplace_back(name, text);
  } else {
    written->second = text;
  }
  if (value == "0") return;
  if (name == "pad" || name.starts_with("stride.") || (name == "inner_stride" && value != "1"))
    add_tag(*this, "strided");
  if (name == "offset" || name.starts_with("offset.")) add_tag(*this, "unaligned");
}

Case parse_case(std::string_view id) {
  const std::size_t slash = id.find('/');
  return parse_case(find_op(id.substr(0, slash)),
                    slash == std::string_view::npos ? "" : id.substr(slash + 1));
}

Case parse_case(const Op& op, std::string_view rest) {
  if (rest.size() > kLongestId)
    throw InputError(fmt::format("a case id has at most {} characters", kLongestId));
  Case c{.op = &op, .pattern = op.patterns.front().name};
  for (const DTypeSlot& slot : op.slots) c.dtypes.push_back(slot.allowed.front());

  const std::vector<std::string> parts = split(rest, '/');
  const auto is_settings = [](const std::string& part) { return part.find('=') != std::string::npos; };
  auto part = parts.begin();
  if (part != parts.end() && !is_settings(*part) && find_named(op.patterns, *part) == nullptr)
    parse_dtypes(c, *part++);
  if (part != parts.end() && (part->empty() || is_settings(*part))) parse_settings(c, *part++);
  if (part != parts.end()) {
    if (!part->empty()) c.pattern = *part;
    ++part;
  }
  const Pattern* pattern = find_named(op.patterns, c.pattern);
  if (pattern == nullptr) throw_unknown(op.name + " pattern", c.pattern, names_of(op.patterns));
  if (part != parts.end()) {
    throw InputError(fmt::format("a case id is op/dtypes/settings/pattern; '{}' is left over", *part));
  }
  add_tag(c, pattern->tag);
  return c;
}

void CaseList::add(Suite suite, const std::string& tag, const std::string& rest) {
  if (suite <= suite_) add(suite, tag, parse_case(*op_, rest));
}

void CaseList::add(Suite suite, const std::string& tag, Case c) {
  c.suite = suite;
  add_tag(c, tag);
  if (tag == kCrossed) add_tag(c, "edge");
  if (ids_.insert(c.id()).second) cases_.push_back(std::move(c));
}

std::vector<Case> list_cases(const Op& op, Suite suite) {
  CaseList list(op, suite);
  op.cases(list);
  if (suite == Suite::Smoke) return list.cases();
  const std::vector<Axis> axes = axes_of(list);
  std::vector<Case> crossed = crossed_cases(op, axes);
  // Few kernels take this, so it meets nothing else.
  std::vector<std::string> plainest(axes.size());
  std::ranges::transform(axes, plainest.begin(),
                         [](const Axis& axis) { return axis.groups.front().front(); });
  crossed.emplace_back(case_at(op, axes, plainest)).set("inner_stride", "2");
  for (Case& c : crossed) list.add(Suite::Standard, kCrossed, std::move(c));
  return list.cases();
}

}  // namespace kassay
