#include "kassay/reference/cases/form_cases.h"

#include <fmt/core.h>

#include <bit>
#include <set>

#include "kassay/reference/cases/axes.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// A form leaves the arithmetic as it is, so a case is taken only if it brings one of these for the first
// time.
std::vector<std::string> traits_for(Suite suite, const Case& c) {
  const bool is_smoke = suite == Suite::Smoke;
  std::vector<std::string> traits = c.tags;
  traits.push_back(name_of(c.dtypes.front()));
  if (!is_smoke) traits.push_back(c.pattern);
  for (const auto& [name, text] : c.settings) {
    if (!is_smoke) traits.push_back(name);
    if (find_size(*c.op, name) == nullptr || name != c.op->outputs.front().dims.back()) continue;
    const auto width = static_cast<std::uint64_t>(std::stoll(text));
    traits.push_back(fmt::format("{}%{}", is_smoke ? 0 : std::bit_width(width), width % 2));
  }
  return traits;
}

bool can_take(const Case& c, const Form& form) {
  // Only a 16-bit T is narrower than its input, and then y does not fit in that.
  return changes_of(form).widened.empty() || (bytes_of(c.dtypes.front()) == 2 && !c.values().flag("inplace"));
}

void drop_tensor(Case& c, const std::string& dropped, const std::vector<std::string>& heirs) {
  for (auto& [name, text] : c.settings) {
    if (!heirs.empty() && name == "stride." + dropped) name = "stride." + heirs.front();
    if (!heirs.empty() && name == "offset." + dropped) name = "offset." + heirs.back();
  }
  for (const auto& [name, text] : std::vector(c.settings)) {
    if (name != "dtype." + dropped) continue;
    for (const std::string& heir : heirs) c.set("dtype." + heir, text);
  }
  std::erase_if(c.settings, [&](const auto& setting) { return setting.first.ends_with("." + dropped); });
}

void add_to_list(Case& c, const std::string& setting, const std::string& tensor) {
  const Values values = c.values();
  std::vector<std::string> tensors = split(values.has(setting) ? values.word(setting) : "", '+');
  if (!contains(tensors, tensor)) tensors.push_back(tensor);
  c.set(setting, join(tensors, "+"));
}

}  // namespace

Case in_form(Case c, const Form& form) {
  const FormChanges changes = changes_of(form);
  for (const std::string& tensor : changes.added) add_to_list(c, "with", tensor);
  for (const std::string& tensor : changes.dropped) {
    drop_tensor(c, tensor, changes.added);
    add_to_list(c, "without", tensor);
  }
  for (const std::string& tensor : changes.widened) {
    if (c.has_tensor(*c.op->find_tensor(tensor))) c.set("dtype." + tensor, "f32");
  }
  return c;
}

std::vector<Case> list_form_cases(const Op& op, const std::vector<const Form*>& forms, Suite suite) {
  if (forms.empty()) return {};
  const std::vector<Case> plain = list_cases(op, Suite::Smoke);
  std::vector<Case> cases;
  std::set<std::string> ids;
  const auto add = [&](Case c, Suite first_in) {
    c.suite = first_in;
    if (ids.insert(c.id()).second) cases.push_back(std::move(c));
  };
  for (const Suite level : {Suite::Smoke, Suite::Standard}) {
    if (level > suite) break;
    for (const Form* form : forms) {
      std::set<std::string> seen;
      for (const Case& c : plain) {
        if (!can_take(c, *form)) continue;
        const std::size_t before = seen.size();
        for (const std::string& trait : traits_for(level, c)) seen.insert(trait);
        if (seen.size() > before) add(in_form(c, *form), level);
      }
    }
  }
  Case in_all = plain.front();
  for (const Form* form : forms) in_all = in_form(in_all, *form);
  add(in_all, Suite::Smoke);
  return cases;
}

}  // namespace kassay
