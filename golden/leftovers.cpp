#include "kassay/golden/leftovers.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "kassay/golden/likeness.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// "y" of "layers.3.y"
std::string last_part(const std::string& name) { return name.substr(name.find_last_of("./:") + 1); }

Likeness likeness_past_prefix(const std::string& found, const std::string& known) {
  return std::max(likeness(found, known), likeness(last_part(found), known));
}

bool assigns(const std::string& text, const std::string& name) {
  for (std::size_t at = 0; (at = text.find(name + "=", at)) != std::string::npos; ++at) {
    if (at == 0 || (std::isalnum(static_cast<unsigned char>(text[at - 1])) == 0 && text[at - 1] != '_'))
      return true;
  }
  return false;
}

// The nearer to the case a thing lies, and the more the case lacks what it resembles, the less alike the two
// need be.
class Search {
 public:
  Search(const Container& container, const Outline& outline, const std::vector<const Node*>& lineage,
         const CaseParts& parts)
      : container_(container), outline_(outline), lineage_(lineage), case_(*lineage.front()), parts_(parts) {
    for (const Knob& knob : parts.op.parameters) {
      if (!parts.overrides.has(knob.name)) parameters_.push_back(&knob);
    }
    for (const auto* side : {&parts.op.inputs, &parts.op.outputs}) {
      for (const TensorDeclaration& tensor : *side) {
        if (is_present(tensor) || !is_added_by_a_form(parts.op, tensor.name)) tensors_.push_back(&tensor);
      }
    }
  }

  void run() const {
    for (const Node* group : lineage_) {
      check_attributes(*group, Likeness::Related);
      check_dictionaries(*group);
      if (group->is_flat) check_metadata(*group);
    }
    check_contents(case_);
    check_loose();
  }

 private:
  [[nodiscard]] bool is_stated(const Knob& knob) const { return parts_.parameters.has(knob.name); }
  [[nodiscard]] bool is_present(const TensorDeclaration& tensor) const {
    return parts_.tensors.contains(tensor.name);
  }

  // Empty if it has no such form.
  [[nodiscard]] std::string text_of(const Node& holder, const std::string& attribute) const {
    try {
      return container_.attribute(holder.path, attribute).value_or("");
    } catch (const InputError&) {
      return "";
    }
  }

  // Nothing if the attribute could not be that parameter's value.
  [[nodiscard]] std::optional<std::string> value_as(const Knob& knob, const Node& holder,
                                                    const std::string& attribute) const {
    try {
      return canonical_value(knob, text_of(holder, attribute));
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  [[nodiscard]] bool agrees(const Knob& knob, const Node& holder, const std::string& attribute) const {
    if (is_stated(knob)) return value_as(knob, holder, attribute) == parts_.parameters.word(knob.name);
    return attribute == knob.name && !knob.required && !knob.fallback.empty() &&
           value_as(knob, holder, attribute) == canonical_value(knob, knob.fallback);
  }

  [[noreturn]] void refuse(const Node& node, const std::string& attribute, const Knob& knob) const {
    const std::string what = attribute.empty() ? describe(node)
                             : &node == &case_ ? fmt::format("the attribute '{}'", attribute)
                                               : fmt::format("the attribute '{}' of /{}", attribute,
                                                             node.is_flat ? node.name : node.path);
    throw InputError(
        fmt::format("{0} looks like the parameter {1}, but is not read; make it the {2} {1}, give --set "
                    "{1}=VALUE, or map it with --name",
                    what, knob.name, case_.is_flat ? "metadata" : "case's attribute"));
  }

  [[noreturn]] void refuse(const Node& array, const TensorDeclaration& tensor) const {
    const char* folder = find_named(parts_.op.inputs, tensor.name) != nullptr ? "inputs" : "outputs";
    throw InputError(fmt::format(
        "{} looks like the tensor {}, which is read only from {}", describe(array), tensor.name,
        case_.is_flat ? fmt::format("'{}', after its case's prefix; --name maps another", tensor.name)
                      : fmt::format("{}/{}", folder, tensor.name)));
  }

  [[nodiscard]] std::string describe(const Node& array) const {
    return case_.is_flat ? fmt::format("the key '{}'", array.path) : "the dataset /" + array.path;
  }

  // `least` holds for a parameter that is not stated.
  void check_attributes(const Node& holder, Likeness least) const {
    const bool is_above = &holder != &case_ && contains(lineage_, &holder);
    for (const std::string& attribute : holder.attributes) {
      const Knob* exact = find_named(parts_.op.parameters, attribute);
      for (const Knob* knob : parameters_) {
        if ((exact != nullptr && exact != knob) || (is_above && is_stated(*knob))) continue;
        const Likeness found = likeness_past_prefix(attribute, knob->name);
        if (found < (is_stated(*knob) ? Likeness::Misspelt : least)) continue;
        if (found == Likeness::Related ? value_as(*knob, holder, attribute).has_value()
                                       : !agrees(*knob, holder, attribute))
          refuse(holder, attribute, *knob);
      }
    }
  }

  // Parameters that were saved together, by json.dumps(), by str() or as NAME=VALUE.
  void check_dictionaries(const Node& holder) const {
    for (const Knob* knob : parameters_) {
      if (is_stated(*knob)) continue;
      for (const std::string& attribute : holder.attributes) {
        const std::string text = text_of(holder, attribute);
        const auto has_key = [&](char quote) {
          return text.find(fmt::format("{0}{1}{0}:", quote, knob->name)) != std::string::npos;
        };
        if (has_key('"') || has_key('\'') || assigns(text, knob->name)) refuse(holder, attribute, *knob);
      }
    }
  }

  void check_metadata(const Node& group) const {
    for (const std::string& key : group.attributes) {
      if (key != "op" && likeness(key, "op") == Likeness::Same) throw_unknown("metadata", key, {"op"});
      for (const TensorDeclaration* tensor : tensors_) {
        const std::string dtype = "dtype." + tensor->name;
        if (key != dtype && likeness(key, dtype) == Likeness::Same) throw_unknown("metadata", key, {dtype});
      }
    }
  }

  void check_contents(const Node& group) const {
    for (const Node& node : group.children) {
      const bool is_direct = &group == &case_;
      if (node.is_case || (is_direct && is_expected(node.name))) continue;
      if (node.kind == Node::Kind::Group && !node.is_folder() && outline_.is_used(node)) continue;
      if (node.is_unread_link()) throw InputError(fmt::format("/{}: {}", node.path, node.link_fault()));
      check_attributes(node, Likeness::Misspelt);
      if (node.kind == Node::Kind::Array && !is_read(node)) check_array(node, is_direct);
      if (node.kind == Node::Kind::Group && is_direct && !node.is_flat && !outline_.is_used(node))
        check_group_name(node);
      check_contents(node);
    }
  }

  // In a capture, what is called expected is its author's own.
  static bool is_expected(const std::string& name) {
    return name.substr(0, name.find_first_of("./")) == "expected";
  }

  [[nodiscard]] bool is_read(const Node& array) const {
    if (!case_.is_flat) return outline_.is_used(array);
    const std::string folder = array.name.substr(0, array.name.find_first_of("./"));
    return parts_.op.find_tensor(array.name) != nullptr ||
           (folder != array.name && (folder == "inputs" || folder == "outputs"));
  }

  static void check_group_name(const Node& group) {
    for (const std::string folder : {"inputs", "outputs"}) {
      if (likeness(group.name, folder) == Likeness::Same ||
          likeness(group.name + "s", folder) == Likeness::Same || is_numbered_copy(group.name, folder))
        throw_unknown("group", group.name, {folder});
    }
  }

  void check_array(const Node& array, bool is_direct) const {
    for (const TensorDeclaration* tensor : tensors_) {
      const Likeness found = likeness_past_prefix(array.name, tensor->name);
      if (found == Likeness::Same && (is_direct || !is_present(*tensor))) refuse(array, *tensor);
    }
    for (const Knob* knob : parameters_) {
      if (likeness_past_prefix(array.name, knob->name) >= Likeness::Misspelt) refuse(array, "", *knob);
    }
    for (const char* many : {"config", "params", "parameters", "kwargs"}) {
      const auto open =
          std::ranges::find_if(parameters_, [&](const Knob* knob) { return !is_stated(*knob); });
      if (is_direct && open != parameters_.end() && likeness(array.name, many) == Likeness::Same)
        refuse(array, "", **open);
    }
    if (!is_direct || find_named(parts_.op.parameters, array.name) != nullptr) return;
    for (const TensorDeclaration* tensor : tensors_) {
      if (!is_present(*tensor) && likeness(array.name, tensor->name) != Likeness::None)
        refuse(array, *tensor);
    }
    for (const TensorDeclaration& output : parts_.op.outputs) {
      if (is_numbered_copy(array.name, output.name)) refuse(array, output);
    }
    check_second_case(array);
  }

  // As x_b, weight_b and y_b are.
  void check_second_case(const Node& array) const {
    const TensorDeclaration& output = parts_.op.outputs.front();
    for (const std::size_t at : {array.name.find(output.name), array.name.rfind(output.name)}) {
      if (at == std::string::npos) return;
      const std::string input =
          std::string(array.name).replace(at, output.name.size(), tensors_.front()->name);
      if (case_.child(input) != nullptr) refuse(array, output);
    }
  }

  void check_loose() const {
    for (const Knob* knob : parameters_) {
      if (is_stated(*knob)) continue;
      for (const Outline::Loose& loose : outline_.loose(knob->name)) {
        if (loose.attribute.empty() || !agrees(*knob, *loose.node, loose.attribute))
          refuse(*loose.node, loose.attribute, *knob);
      }
    }
    for (const TensorDeclaration* tensor : tensors_) {
      if (is_present(*tensor)) continue;
      for (const Outline::Loose& loose : outline_.loose(tensor->name)) {
        if (loose.attribute.empty() && contains(lineage_, loose.parent)) refuse(*loose.node, *tensor);
      }
    }
  }

  const Container& container_;
  const Outline& outline_;
  const std::vector<const Node*>& lineage_;
  const Node& case_;
  const CaseParts& parts_;
  std::vector<const Knob*> parameters_;  // those that the file decides
  std::vector<const TensorDeclaration*> tensors_;
};

class StraySearch {
 public:
  StraySearch(const Container& container, const Outline& outline, const std::string& id, const Op& op,
              const Tensor& rows)
      : container_(container), outline_(outline), lineage_(outline.lineage(id)), op_(op), rows_(rows) {}

  [[nodiscard]] std::string in(const Node& group) const {
    for (const Node& node : group.children) {
      const bool is_read = group.is_flat ? group.is_case && op_.find_tensor(last_part(node.name)) != nullptr
                                         : outline_.is_used(node);
      if (node.kind == Node::Kind::Array && !is_read && fits(group, node)) return node.path;
      if (node.kind != Node::Kind::Group || (node.is_case && !contains(lineage_, &node))) continue;
      if (std::string found = in(node); !found.empty()) return found;
    }
    return "";
  }

 private:
  // A row, a head, or several rows that have been folded.
  [[nodiscard]] bool fits(const Node& group, const Node& array) const {
    try {
      const StoredArray stored = group.is_flat ? container_.open(group.path, "inputs", array.name)
                                               : container_.open("", "", array.path);
      const Index count = element_count(stored.shape);
      return (!rows_.shape().empty() && count == rows_.shape().back()) ||
             (count > 1 && count < rows_.size() && rows_.size() % count == 0);
    } catch (const InputError&) {
      return true;
    }
  }

  const Container& container_;
  const Outline& outline_;
  std::vector<const Node*> lineage_;
  const Op& op_;
  const Tensor& rows_;
};

}  // namespace

std::string find_stray_vector(const Container& container, const Outline& outline, const std::string& id,
                              const Op& op, const Tensor& rows) {
  return StraySearch(container, outline, id, op, rows).in(outline.root());
}

void require_no_leftovers(const Container& container, const Outline& outline, const std::string& id,
                          const CaseParts& parts) {
  const std::vector<const Node*> lineage = outline.lineage(id);
  if (!lineage.empty()) Search(container, outline, lineage, parts).run();
}

}  // namespace kassay
