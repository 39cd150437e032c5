#include "kassay/compare/report/module_tree.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <vector>

#include "kassay/compare/report/xml.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// What lies deeper is listed at this depth.
constexpr std::size_t kDeepest = 32;

struct Branch {
  std::string name;
  const CaseResult* result = nullptr;  // none for a container
  std::vector<Branch> children;
  Index failed = 0, inconclusive = 0;  // here and below

  void add(const CaseResult& module, std::span<const std::string> path, std::size_t depth) {
    failed += Index{module.status == Status::Fail};
    inconclusive += Index{module.status == Status::Skip && !module.verdict.inconclusive.empty()};
    if (path.empty()) {
      result = &module;
      return;
    }
    const bool is_deepest = depth == kDeepest;
    const std::string next = is_deepest ? module.id : path.front();
    // Parents come before their children, so the branch is nearly always the last.
    const auto known = std::ranges::find(children.rbegin(), children.rend(), next, &Branch::name);
    Branch& child = known == children.rend() ? children.emplace_back(Branch{next}) : *known;
    child.add(module, path.subspan(is_deepest ? path.size() : 1), depth + 1);
  }

  [[nodiscard]] std::string label() const {
    std::string html = "<b>" + escape_xml(name) + "</b>";
    if (result != nullptr) {
      html += fmt::format(R"( <span class="note">{0}</span> <span class="{1}">{1}</span>)",
                          escape_xml(result->op), name_of(result->status));
    }
    const bool fails = result != nullptr && result->status == Status::Fail;
    const Index below = failed - Index{fails};
    if (below > 0) html += fmt::format(R"( <span class="fail">{} wrong inside</span>)", below);
    if (result == nullptr || (below > 0 && result->status == Status::Pass)) return html;
    const std::string& diagnosis = result->verdict.diagnosis;
    const std::string note = result->status == Status::Pass ? result->verdict.convention
                             : fails && !diagnosis.empty()  ? diagnosis.substr(0, diagnosis.find('\n'))
                                                            : result->reason();
    return html + fmt::format(R"(: <span class="{}">{}</span>)", fails ? "fail" : "note", escape_xml(note));
  }

  [[nodiscard]] std::string to_html(bool is_root) const {
    if (children.empty()) return "<li>" + label() + "</li>\n";
    std::string html = fmt::format("<li><details{}><summary>{}</summary><ul>\n",
                                   is_root || failed + inconclusive > 0 ? " open" : "", label());
    for (const Branch& child : children) html += child.to_html(false);
    return html + "</ul></details></li>\n";
  }
};

}  // namespace

std::string format_module_tree(const Report& report) {
  Branch root{"(root)"};
  for (const CaseResult& module : report.cases)
    root.add(module, module.id == root.name ? std::vector<std::string>() : split(module.id, '.'), 0);
  return "<h2>Modules</h2>\n<ul id=\"tree\">" + root.to_html(true) + "</ul>\n";
}

}  // namespace kassay
