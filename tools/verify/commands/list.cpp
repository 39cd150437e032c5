#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "kassay/device/discovery.h"
#include "kassay/harness/files/text_file.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"
#include "kassay/verify/commands/commands.h"
#include "kassay/verify/manual.h"

namespace kassay::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Listing {
  std::string text;
  Json items = Json::array();
};

Json describe_tensors(const std::vector<TensorDeclaration>& tensors) {
  Json items = Json::array();
  for (const TensorDeclaration& tensor : tensors) {
    items.push_back({{"name", tensor.name},
                     {"dtypes", tensor.dtypes},
                     {"shape", tensor.dims},
                     {"optional", tensor.presence != Presence::Required}});
  }
  return items;
}

Listing list_ops(const Arguments& arguments) {
  Listing listing;
  const std::vector<const Op*> ops = selected_ops(arguments.selection);
  for (const Op* op : ops) {
    std::vector<TensorDeclaration> inputs = op->inputs;
    std::erase_if(inputs,
                  [&](const TensorDeclaration& input) { return is_added_by_a_form(*op, input.name); });
    listing.text += fmt::format("{:<26}{:<12}{} -> {}\n", op->name, op->family, join(names_of(inputs)),
                                join(names_of(op->outputs)));
    Json& item = listing.items.emplace_back(
        Json{{"name", op->name}, {"family", op->family}, {"formula", op->formula}});
    for (const DTypeSlot& slot : op->slots) {
      for (const DType dtype : slot.allowed) item["dtypes"][slot.name].push_back(name_of(dtype));
    }
    item["inputs"] = describe_tensors(inputs);
    item["outputs"] = describe_tensors(op->outputs);
    item["forms"] = names_of(op->forms);
    item["parameters"] = names_of(op->parameters);
    item["conventions"] = names_of(op->conventions);
    item["allowances"] = names_of(op->allowances);
    item["settings"] = names_of(op->settings);
    item["patterns"] = names_of(op->patterns);
  }
  if (arguments.manual) listing.text = op_manual(ops);
  return listing;
}

Listing list_selected_cases(const Arguments& arguments) {
  Listing listing;
  for (const Case& c : select_cases(arguments.selection, false)) {
    listing.text += c.id() + "\n";
    listing.items.push_back({{"id", c.id()},
                             {"op", c.op->name},
                             {"suite", suite_names()[static_cast<std::size_t>(c.suite)]},
                             {"tags", c.tags}});
  }
  return listing;
}

Listing list_devices() {
  Listing listing;
  for (const device::DeviceInfo& found : device::list_devices()) {
    listing.text += fmt::format("{:<12}{:<8}{}{}\n", found.name, found.architecture, found.model,
                                found.emulated ? " (emulated)" : "");
    listing.items.push_back({{"name", found.name},
                             {"architecture", found.architecture},
                             {"model", found.model},
                             {"emulated", found.emulated}});
  }
  return listing;
}

}  // namespace

int list_command(const Arguments& arguments) {
  const std::string& what = arguments.listed;
  const std::vector<std::string> lists{"ops", "cases", "devices"};
  if (!contains(lists, what)) throw_unknown("list", what, lists);
  check_selection(arguments.selection, {});
  const Listing listing = what == "ops"     ? list_ops(arguments)
                          : what == "cases" ? list_selected_cases(arguments)
                                            : list_devices();
  if (arguments.json != "-") fmt::print("{}", listing.text);
  Json whole{{what, listing.items}};
  if (arguments.selection.model) whole["lacks"] = arguments.selection.model->lacks;
  const std::string json = whole.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
  if (!arguments.json.empty()) write_text_file(arguments.json, json);
  return kPassed;
}

}  // namespace kassay::cli
