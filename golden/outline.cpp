#include "kassay/golden/outline.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/golden/likeness.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

bool is_like_op(const std::string& name) {
  return std::ranges::any_of(std::vector{"op", "ops", "op_name", "op_type", "operation", "operator"},
                             [&](const char* known) { return likeness(name, known) == Likeness::Same; });
}

bool holds_one_of(const Node& group, const std::vector<TensorDeclaration>& tensors) {
  return std::ranges::any_of(group.children, [&](const Node& array) {
    return array.kind != Node::Kind::Group && std::ranges::any_of(tensors, [&](const auto& tensor) {
             return likeness(array.name, tensor.name) == Likeness::Same;
           });
  });
}

// A model's own inputs/input_ids are nobody's case.
bool is_like_a_folder(const Node& node) {
  if (std::max(likeness(node.name, "inputs"), likeness(node.name, "outputs")) == Likeness::None) return false;
  return std::ranges::any_of(select_ops({"all"}), [&](const Op* op) {
    return holds_one_of(node, op->inputs) || holds_one_of(node, op->outputs);
  });
}

bool is_like_a_whole_case(const Node& group) {
  return std::ranges::any_of(select_ops({"all"}), [&](const Op* op) {
    return holds_one_of(group, op->inputs) && holds_one_of(group, op->outputs);
  });
}

}  // namespace

const Node* Node::child(const std::string& wanted) const { return find_named(children, wanted); }

const char* Node::link_fault() const {
  // It could name any file on the machine, or a pipe that never ends.
  return kind == Kind::ExternalLink
             ? "an external link is not followed; copy its data into the file, or check the other file itself"
             : "it is a link that leads nowhere, or in a circle";
}

Outline::Outline(Node root, const std::set<std::string>* ids)
    : root_(std::move(root)), holds_only_outputs_(ids != nullptr) {
  std::vector<const Node*> above;
  find_cases(root_, above, root_.is_flat ? nullptr : ids);
  if (!root_.is_flat || ids == nullptr) return;
  is_any_case_ = root_.is_case && lineages_.size() == 1;
  for (const auto& [id, lineage] : lineages_) {
    if (!is_any_case_ && !ids->contains(id)) strays_.push_back(id);
  }
}

// Whether it is a case or has one below it.
bool Outline::find_cases(Node& node, std::vector<const Node*>& above, const std::set<std::string>* ids) {
  if (ids != nullptr) node.is_case = node.kind == Node::Kind::Group && ids->contains(node.path);
  if (node.is_case) {
    std::vector<const Node*>& lineage = lineages_[node.path] = {&node};
    lineage.insert(lineage.end(), above.rbegin(), above.rend());
    used_.insert(node.identity);
    for (const Node& folder : node.children) {
      if (!folder.is_folder() || node.is_flat) continue;
      used_.insert(folder.identity);
      for (const Node& tensor : folder.children) used_.insert(tensor.identity);
    }
  }
  const bool is_above = !node.is_case || node.is_flat;
  if (is_above) above.push_back(&node);
  for (Node& child : node.children) {
    if (find_cases(child, above, ids)) above_cases_.insert(&node);
  }
  if (is_above) above.pop_back();
  return node.is_case || above_cases_.contains(&node);
}

std::vector<std::string> Outline::ids() const {
  std::vector<std::string> ids;
  for (const auto& [id, lineage] : lineages_) ids.push_back(id);
  return ids;
}

std::vector<const Node*> Outline::lineage(const std::string& id) const {
  if (is_any_case_) return {&root_};
  const auto found = lineages_.find(id);
  return found == lineages_.end() ? std::vector<const Node*>() : found->second;
}

const std::vector<Outline::Loose>& Outline::loose(const std::string& name) const {
  const auto [entry, is_new] = loose_.try_emplace(name);
  if (is_new && !root_.is_case) find_loose(root_, name, entry->second);
  return entry->second;
}

void Outline::find_loose(const Node& parent, const std::string& name, std::vector<Loose>& found) const {
  for (const Node& node : parent.children) {
    if (is_used(node)) continue;
    if (node.kind == Node::Kind::Array && likeness(node.name, name) == Likeness::Same)
      found.push_back({&parent, &node, ""});
    for (const std::string& attribute : node.attributes) {
      if (!above_cases_.contains(&node) && likeness(attribute, name) == Likeness::Same)
        found.push_back({&parent, &node, attribute});
    }
    find_loose(node, name, found);
  }
}

void Outline::require_no_lost_case() const {
  if (!strays_.empty())
    throw InputError(strays_.front() + ": it holds outputs, but the first file has no such case");
  if (root_.is_flat) return;
  require_unlike_a_case(root_, false);
  if (!root_.is_case && !holds_only_outputs_ && is_like_a_whole_case(root_))
    throw InputError(
        "/: its datasets look like a case, but it has no attribute 'op'; --case checks only the cases that "
        "it names");
  require_no_lost_case(root_);
}

void Outline::require_no_lost_case(const Node& group) const {
  const bool has_cases = std::ranges::any_of(group.children, &Node::is_case);
  std::set<std::string> numbered;  // "rank" of rank0/norm
  for (const Node& node : group.children) {
    if (above_cases_.contains(&node)) numbered.insert(without_digits(node.name));
  }
  for (const Node& node : group.children) {
    if (group.is_case && node.is_folder()) continue;
    require_unlike_a_case(node, has_cases || numbered.contains(without_digits(node.name)));
    require_no_lost_case(node);
  }
}

void Outline::require_unlike_a_case(const Node& node, bool beside_cases) const {
  const auto refuse = [&](const std::string& why) {
    throw InputError(fmt::format("/{}: {}; --case checks only the cases that it names", node.path, why));
  };
  if (node.kind == Node::Kind::ExternalLink || (node.kind == Node::Kind::BrokenLink && beside_cases))
    refuse(node.link_fault());
  if (is_used(node)) return;
  if (node.kind == Node::Kind::Array && beside_cases && !holds_only_outputs_ &&
      contains(node.attributes, "op"))
    refuse("it has the attribute 'op', but is a dataset and not a group with inputs and outputs");
  if (node.kind != Node::Kind::Group) return;
  const bool has_folder = std::ranges::any_of(node.children, [&](const Node& child) {
    return !is_used(child) && !child.is_case && is_like_a_folder(child);
  });
  if (holds_only_outputs_) {
    if (has_folder) refuse("it holds outputs, but the first file has no such case");
    return;
  }
  const auto op = std::ranges::find_if(node.attributes, is_like_op);
  if (op != node.attributes.end() && !above_cases_.contains(&node) && !node.children.empty())
    refuse(fmt::format("it looks like a case, but has the attribute '{}' and not 'op'", *op));
  if (has_folder || (beside_cases && is_like_a_whole_case(node)))
    refuse("it looks like a case, but has no attribute 'op'");
}

}  // namespace kassay
