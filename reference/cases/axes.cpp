#include "kassay/reference/cases/axes.h"

#include <fmt/core.h>

#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

using Role = Axis::Role;

bool is_declared(const std::vector<Axis>& axes, const std::string& name) {
  return std::ranges::any_of(axes, [&](const Axis& axis) {
    return ("," + axis.groups.back().front()).find("," + name + "=") != std::string::npos;
  });
}

// Whether some level of the axes has this setting. "with=a+b" has "with=b".
bool is_in_a_level(const std::vector<Axis>& axes, const std::string& setting) {
  const auto has_it = [&](const std::string& level) {
    return level == setting || std::ranges::any_of(split(level, ','), [&](const std::string& part) {
             const bool both_add = part.starts_with("with=") && setting.starts_with("with=");
             return both_add ? contains(split(part.substr(5), '+'), setting.substr(5)) : part == setting;
           });
  };
  return std::ranges::any_of(axes, [&](const Axis& axis) {
    if (axis.role != Role::Option) return false;
    return std::ranges::any_of(axis.rarer, has_it) ||
           std::ranges::any_of(axis.groups,
                               [&](const Axis::Group& g) { return std::ranges::any_of(g, has_it); });
  });
}

// An option whose only level is a parameter's fallback keeps the parameter there.
bool keeps_a_fallback(const Op& op, const Axis& axis) {
  if (axis.role != Role::Option || axis.groups.size() != 1 || !axis.rarer.empty()) return false;
  return std::ranges::any_of(op.parameters, [&](const Knob& knob) {
    return axis.groups.front() == Axis::Group{knob.name + "=" + knob.fallback};
  });
}

// For an op that declares no sizes.
Axis typical_sizes(const CaseList& list) {
  Axis axis = axis_of(Role::Model, {""});
  for (const Case& c : list.cases()) {
    if (c.suite != Suite::Smoke || !contains(c.tags, "typical")) continue;
    std::vector<std::string> sizes;
    for (const auto& [name, text] : c.settings) {
      if (find_size(list.op(), name) != nullptr) sizes.push_back(fmt::format("{}={}", name, text));
    }
    if (const std::string level = join(sizes, ","); !contains(axis.groups.front(), level))
      axis.groups.front().push_back(level);
  }
  return axis;
}

Axis::Group tensor_levels(const TensorDeclaration& tensor) {
  Axis::Group all{""};
  const std::string with = tensor.presence == Presence::Optional ? "with=" + tensor.name : "";
  if (tensor.presence != Presence::Required) all.push_back(with.empty() ? "without=" + tensor.name : with);
  for (std::size_t i = 1; i < tensor.dtypes.size(); ++i)
    all.push_back(
        fmt::format("{}{}dtype.{}={}", with, with.empty() ? "" : ",", tensor.name, tensor.dtypes[i]));
  return all;
}

// A real number has no list of choices, so it takes the first other value that the smoke suite gives it.
Axis::Group knob_levels(const Knob& knob, const CaseList& list) {
  std::vector<std::string> others = knob.choices;
  if (knob.kind == Knob::Kind::Integer) others = {"0", "1"};
  for (const Case& c : list.cases()) {
    if (knob.kind != Knob::Kind::Real || c.suite != Suite::Smoke || !others.empty()) break;
    for (const auto& [name, text] : c.settings) {
      if (name == knob.name && text != knob.fallback) others.push_back(text);
    }
  }
  Axis::Group all{""};
  for (const std::string& text : others) {
    const bool is_id_safe = text.find_first_of(",/= ") == std::string::npos;
    if (text != knob.fallback && is_id_safe) all.push_back(knob.name + "=" + text);
  }
  return all;
}

Axis layouts(const Op& op) {
  Axis axis = axis_of(Role::Option, {"", "pad=8", "offset=1,pad=1"});
  if (std::ranges::any_of(op.outputs, [](const TensorDeclaration& y) { return !y.alias.empty(); }))
    axis.groups.push_back({"inplace=1"});
  if (op.collective) axis.groups.push_back({"calls=3,graph=1"});
  axis.rarer = {"inner_stride=2", "pad=64", "pad=4", "offset=8", "calls=2,graph=1"};
  return axis;
}

std::string setting_of(const Case& c, const std::string& name) {
  const auto found = std::ranges::find(c.settings, name, &std::pair<std::string, std::string>::first);
  return found == c.settings.end() ? "" : found->second;
}

void apply(Case& c, const std::string& name, std::string text) {
  if (name == "with" || name == "without") {
    std::vector<std::string> tensors = split(setting_of(c, name), '+');
    if (!contains(tensors, text)) tensors.push_back(text);
    text = join(tensors, "+");
  } else if (const DTypeSlot* slot = find_named(c.op->slots, text);
             slot != nullptr && name.starts_with("dtype.")) {
    text = name_of(c.dtypes[slot - c.op->slots.data()]);
  }
  c.set(name, text);
}

// An output can take an input's memory only if the case has it, in the input's dtype.
void fit_outputs_in_place(Case& c) {
  const auto has_its_input = [&](const TensorDeclaration& output) {
    return !output.alias.empty() && !contains(split(setting_of(c, "without"), '+'), output.alias);
  };
  if (std::ranges::none_of(c.op->outputs, has_its_input)) {
    std::erase_if(c.settings, [](const auto& setting) { return setting.first == "inplace"; });
    return;
  }
  for (const TensorDeclaration& output : c.op->outputs) {
    if (output.alias.empty()) continue;
    if (c.op->find_tensor(output.alias)->presence == Presence::Optional) apply(c, "with", output.alias);
    if (output.presence == Presence::Optional) apply(c, "with", output.name);
    const std::string own = "dtype." + output.name, inputs = setting_of(c, "dtype." + output.alias);
    std::erase_if(c.settings, [&](const auto& setting) { return setting.first == own; });
    if (!inputs.empty()) c.set(own, inputs);
  }
}

}  // namespace

Axis::Group levels(const std::string& setting, const std::vector<Index>& sizes) {
  Axis::Group all;
  for (const Index size : sizes) all.push_back(fmt::format("{}={}", setting, size));
  return all;
}

Axis axis_of(Role role, const Axis::Group& levels) {
  Axis axis{role};
  for (const std::string& level : levels) axis.groups.push_back({level});
  return axis;
}

const Knob* find_size(const Op& op, std::string_view name) {
  const Knob* knob = find_named(op.settings, name);
  if (knob == nullptr) knob = find_named(op.parameters, name);
  const bool is_size = knob != nullptr && knob->max > 1 &&
                       (knob->kind == Knob::Kind::Integer || knob->kind == Knob::Kind::Integers);
  return is_size ? knob : nullptr;
}

std::vector<Axis> axes_of(const CaseList& list) {
  const Op& op = list.op();
  std::vector<Axis> axes;
  for (const DTypeSlot& slot : op.slots) {
    Axis& axis = axes.emplace_back(Axis{Role::DType});
    for (const DType dtype : slot.allowed) axis.groups.push_back({name_of(dtype)});
  }
  axes.push_back(axis_of(Role::Pattern, names_of(op.patterns)));
  axes.insert(axes.end(), list.axes().begin(), list.axes().end());
  std::erase_if(axes, [&](const Axis& axis) { return keeps_a_fallback(op, axis); });
  if (list.axes().empty()) axes.push_back(typical_sizes(list));

  const auto add_option = [&](const Axis::Group& all) {
    // The op may vary it together with others, as with the dtypes of K and V.
    if (all.size() > 1 && !is_in_a_level(list.axes(), all.back())) axes.push_back(axis_of(Role::Option, all));
  };
  for (const auto* knobs : {&op.settings, &op.parameters}) {
    for (const Knob& knob : *knobs) {
      if (find_size(op, knob.name) == nullptr && !is_declared(list.axes(), knob.name))
        add_option(knob_levels(knob, list));
    }
  }
  for (const auto* side : {&op.inputs, &op.outputs}) {
    for (const TensorDeclaration& tensor : *side) {
      if (!is_added_by_a_form(op, tensor.name)) add_option(tensor_levels(tensor));
    }
  }
  axes.push_back(layouts(op));
  return axes;
}

Case case_at(const Op& op, const std::vector<Axis>& axes, const std::vector<std::string>& levels) {
  const auto slots = static_cast<std::ptrdiff_t>(op.slots.size());
  Case c = parse_case(op, join({levels.begin(), levels.begin() + slots}, "-") + "//" + levels[slots]);
  for (std::size_t axis = slots + 1; axis < axes.size(); ++axis) {
    for (const std::string& setting : split(levels[axis], ',')) {
      const std::size_t equals = setting.find('=');
      apply(c, setting.substr(0, equals), setting.substr(equals + 1));
    }
  }
  if (setting_of(c, "inplace") == "1") fit_outputs_in_place(c);
  return c;
}

}  // namespace kassay
