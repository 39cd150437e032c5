#include "kassay/verify/manual.h"

#include <fmt/core.h>

#include <map>

#include "kassay/harness/plan/selection.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/text.h"

namespace kassay::cli {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string table(const std::vector<std::string>& heads, const Rows& rows) {
  if (rows.empty()) return "";
  std::string text = fmt::format("| {} |\n|{}|\n", join(heads, " | "),
                                 join(std::vector<std::string>(heads.size(), "---"), "|"));
  for (const std::vector<std::string>& row : rows) {
    for (const std::string& cell : row) text += "| " + join(split(cell, '|'), "\\|") + " ";
    text += "|\n";
  }
  return text + "\n";
}

std::string code(const std::string& text) { return "`" + text + "`"; }

std::string knob_table(const char* kind, const std::vector<Knob>& knobs) {
  Rows rows;
  for (const Knob& knob : knobs) {
    const std::string choices = knob.choices.empty() ? "" : " One of: " + join(knob.choices) + ".";
    const std::string in_ids = knob.fallback.empty() ? "" : fmt::format(" ({} in case ids)", knob.fallback);
    rows.push_back(
        {code(knob.name), knob.required ? "required" + in_ids : knob.fallback, knob.doc + choices});
  }
  return table({kind, "Default", "Meaning"}, rows);
}

std::string tensor_table(const Op& op) {
  Rows rows;
  for (const auto* side : {&op.inputs, &op.outputs}) {
    for (const TensorDeclaration& tensor : *side) {
      std::string role = side == &op.inputs ? "in" : "out";
      if (tensor.presence != Presence::Required)
        role += tensor.presence == Presence::Usual ? ", unless `without`" : ", if `with`";
      if (!tensor.alias.empty()) role += ", may be " + code(tensor.alias);
      rows.push_back({code(tensor.name), role,
                      fmt::format("{} [{}]", join(tensor.dtypes, " or "), join(tensor.dims)), tensor.doc});
    }
  }
  return table({"Tensor", "Role", "Type", "Meaning"}, rows);
}

std::string form_table(const Op& op) {
  Rows rows;
  for (const Form& form : op.forms) rows.push_back({code(form.name), code(form.settings), form.doc});
  return table({"Form", "In a case id", "Meaning"}, rows);
}

std::string variant_table(const Op& op) {
  Rows rows;
  for (const Behaviour& convention : op.conventions)
    rows.push_back({code("--convention " + convention.name), convention.doc});
  for (const Behaviour& allowance : op.allowances) {
    rows.push_back({code("--allow " + allowance.name),
                    allowance.doc + (allowance.allowed_by_default ? " On by default." : "")});
  }
  return table({"Variant", "Meaning"}, rows);
}

std::string preset_table(const Op& op) {
  Rows rows;
  for (const Library& library : all_libraries()) {
    if (const std::string rules = describe_rules(op, library.name); !rules.empty())
      rows.push_back({code(library.name), rules});
  }
  return table({"Preset", "Sets"}, rows);
}

std::string pattern_table(const Op& op) {
  Rows rows;
  for (const Pattern& pattern : op.patterns) rows.push_back({code(pattern.name), pattern.doc});
  return table({"Pattern", "Inputs"}, rows);
}

// Sibling ops share most tables, and each is printed once.
class Sections {
 public:
  std::string describe(const Op& op) {
    std::string text = fmt::format("## {}\n\n`{}`\n\n", op.name, op.formula);
    for (const DTypeSlot& slot : op.slots) {
      std::vector<std::string> names(slot.allowed.size());
      std::ranges::transform(slot.allowed, names.begin(), [](DType dtype) { return name_of(dtype); });
      text += fmt::format("{} is {}. ", slot.name, join(names, " or "));
    }
    text += fmt::format("Domain: {}\n\n", op.domain);
    std::map<std::string, std::vector<std::string>> shared;
    for (const auto& [kind, body] : {std::pair{"tensors", tensor_table(op)},
                                     {"forms", form_table(op)},
                                     {"parameters", knob_table("Parameter", op.parameters)},
                                     {"variants", variant_table(op)},
                                     {"presets", preset_table(op)},
                                     {"case settings", knob_table("Case setting", op.settings)},
                                     {"patterns", pattern_table(op)}}) {
      if (body.empty()) continue;
      const std::string& owner = owners_.try_emplace(body, op.name).first->second;
      if (owner == op.name) {
        text += body;
      } else {
        shared[owner].emplace_back(kind);
      }
    }
    for (const auto& [owner, kinds] : shared)
      text += fmt::format("As in [{0}](#{0}): {1}.\n\n", owner, join(kinds));
    return text;
  }

 private:
  std::map<std::string, std::string> owners_;
};

}  // namespace

std::string op_manual(const std::vector<const Op*>& ops) {
  std::string text =
      "# Op reference\n\nGenerated from the declarations: `verify list ops --manual > docs/ops.md`.\n\n"
      "Every op also has the convention modifier `+ties-away` and `--allow truncate`, and every case id "
      "takes these settings:\n\n";
  text += knob_table("Case setting", run_settings());
  Rows libraries;
  for (const Library& library : all_libraries()) libraries.push_back({code(library.name), library.version});
  text += table({"Preset", "Read from"}, libraries);
  Sections sections;
  for (const Op* op : ops) text += sections.describe(*op);
  text.pop_back();
  return text;
}

}  // namespace kassay::cli
