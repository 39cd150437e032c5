#include "kassay/reference/op/forms.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

bool some_form_lists(const Op& op, std::vector<std::string> FormChanges::*list, std::string_view tensor) {
  return std::ranges::any_of(op.forms,
                             [&](const Form& form) { return contains(changes_of(form).*list, tensor); });
}

}  // namespace

void add_f32_input(Op& op, const std::vector<std::string>& tensors) {
  std::vector<std::string> settings;
  for (const std::string& tensor : tensors) settings.push_back("dtype." + tensor + "=f32");
  const auto is_used = [tensors](const Problem& problem) {
    return std::ranges::any_of(tensors, [&](const std::string& tensor) {
      return problem.has(tensor) && problem.dtype(tensor) != problem.dtype("T");
    });
  };
  op.forms.push_back(
      {kF32Input, join(tensors) + " may be f32 where T has 16 bits.", join(settings, ","), is_used});
}

void add_no_weight(Op& op) {
  op.forms.push_back({kNoWeight, "There is no weight, and the whole gain is 1.", "without=weight",
                      [](const Problem& problem) { return !problem.has("weight"); }});
}

void add_gate_and_up(Op& op) {
  op.inputs.push_back({"gate", {"T"}, {"m", "n"}, "The gate alone.", Presence::Optional});
  op.inputs.push_back({"up", {"T"}, {"m", "n"}, "The values that it multiplies.", Presence::Optional});
  op.forms.push_back({kGateAndUp, "gate and up are two tensors, in place of x.", "with=gate+up,without=x",
                      [](const Problem& problem) { return problem.has("gate"); }});
}

FormChanges changes_of(const Form& form) {
  FormChanges changes;
  for (const std::string& setting : split(form.settings, ',')) {
    const std::vector<std::string> sides = split(setting, '=');
    if (sides[0] == "with") changes.added = split(sides[1], '+');
    if (sides[0] == "without") changes.dropped = split(sides[1], '+');
    if (sides[0].starts_with("dtype.")) changes.widened.push_back(split(sides[0], '.')[1]);
  }
  return changes;
}

bool is_added_by_a_form(const Op& op, std::string_view tensor) {
  return some_form_lists(op, &FormChanges::added, tensor);
}

bool is_dropped_by_a_form(const Op& op, std::string_view tensor) {
  return some_form_lists(op, &FormChanges::dropped, tensor);
}

bool is_widened_by_a_form(const Op& op, std::string_view tensor, DType dtype) {
  return dtype == DType::F32 && some_form_lists(op, &FormChanges::widened, tensor);
}

std::string needs_input(const Op& op, const TensorDeclaration& input) {
  std::string text = fmt::format("{} needs the input {} [{}]", op.name, input.name, join(input.dims));
  for (const Form& form : op.forms) {
    const FormChanges changes = changes_of(form);
    if (contains(changes.dropped, input.name) && !changes.added.empty())
      text += ", or " + join(changes.added, " and ");
  }
  return text;
}

std::string fault_of_inputs(const Op& op, const TensorMap& inputs) {
  const auto is_given = [&](const std::string& name) { return inputs.contains(name); };
  std::vector<std::string> excused;
  for (const Form& form : op.forms) {
    const FormChanges changes = changes_of(form);
    if (!changes.added.empty()) {
      if (std::ranges::none_of(changes.added, is_given)) continue;
      if (std::ranges::any_of(changes.dropped, is_given)) {
        return fmt::format("{} takes {}, or {}, but not both", op.name, join(changes.dropped, " and "),
                           join(changes.added, " and "));
      }
      const auto missing = std::ranges::find_if_not(changes.added, is_given);
      if (missing != changes.added.end()) return needs_input(op, *op.find_tensor(*missing));
    }
    excused.insert(excused.end(), changes.dropped.begin(), changes.dropped.end());
  }
  for (const TensorDeclaration& input : op.inputs) {
    if (input.presence == Presence::Required && !is_given(input.name) && !contains(excused, input.name))
      return needs_input(op, input);
  }
  return "";
}

}  // namespace kassay
