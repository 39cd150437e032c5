// Everything that a file holds, by name alone, and which of it are cases. Errors are InputErrors.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace kassay {

struct Node {
  enum class Kind : std::uint8_t { Group, Array, BrokenLink, ExternalLink };

  std::string path, name;
  Kind kind = Kind::Group;
  std::uint64_t identity = 0;  // Links to one object share it.
  bool is_case = false;
  bool is_flat = false;  // It is a prefix in a flat file: its tensors need no folder.
  std::vector<std::string> attributes;
  std::vector<Node> children;

  // Null if there is none.
  [[nodiscard]] const Node* child(const std::string& wanted) const;
  [[nodiscard]] bool is_folder() const { return name == "inputs" || name == "outputs"; }
  [[nodiscard]] bool is_unread_link() const { return kind == Kind::BrokenLink || kind == Kind::ExternalLink; }
  // Why such a link cannot be read.
  [[nodiscard]] const char* link_fault() const;
};

class Outline {
 public:
  // With `ids`, the cases are the groups at these paths, as in a file that holds only outputs.
  explicit Outline(Node root, const std::set<std::string>* ids = nullptr);
  Outline(const Outline&) = delete;
  Outline& operator=(const Outline&) = delete;

  [[nodiscard]] const Node& root() const { return root_; }
  // Sorted.
  [[nodiscard]] std::vector<std::string> ids() const;
  // The case, then the groups above it that are no cases, from the nearest. Empty if there is no such case.
  [[nodiscard]] std::vector<const Node*> lineage(const std::string& id) const;
  // Whether it is some case, one of its folders or one of its tensors, by whatever link.
  [[nodiscard]] bool is_used(const Node& node) const { return used_.contains(node.identity); }

  // An attribute or an array that neither lies in a case nor is an attribute of a group above one.
  struct Loose {
    const Node *parent, *node;
    std::string attribute;  // empty for the array itself
  };
  // Those that are named like `name`.
  [[nodiscard]] const std::vector<Loose>& loose(const std::string& name) const;

  // Throws for a group or a link that looks like a case, and is none.
  void require_no_lost_case() const;

 private:
  bool find_cases(Node& node, std::vector<const Node*>& above, const std::set<std::string>* ids);
  void find_loose(const Node& parent, const std::string& name, std::vector<Loose>& found) const;
  void require_no_lost_case(const Node& group) const;
  void require_unlike_a_case(const Node& node, bool beside_cases) const;

  Node root_;
  bool holds_only_outputs_;
  bool is_any_case_ = false;  // A flat file of outputs with no prefix serves whichever case is asked for.
  std::vector<std::string> strays_;  // Prefixes that hold outputs of no case.
  std::map<std::string, std::vector<const Node*>> lineages_;
  std::set<const Node*> above_cases_;
  std::set<std::uint64_t> used_;
  mutable std::map<std::string, std::vector<Loose>> loose_;
};

}  // namespace kassay
