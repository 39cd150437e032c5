// Which prefixes of a flat file are cases.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>

#include "kassay/golden/flat/entries.h"
#include "kassay/golden/flat/keys.h"
#include "kassay/golden/likeness.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {

inline bool is_like_one_of(const std::string& name, const std::vector<TensorDeclaration>& tensors) {
  return std::ranges::any_of(
      tensors, [&](const auto& tensor) { return likeness(name, tensor.name) == Likeness::Same; });
}

// The op of a prefix is the nearest that the file names, or else the command's.
class OpsByPrefix {
 public:
  OpsByPrefix(const std::map<std::string, std::string>& texts, const ReadOptions& options)
      : fallback_(options.op) {
    if (options.outputs_of && !options.outputs_of->empty()) {
      ops_ = *options.outputs_of;
      fallback_ = ops_.begin()->second;
    }
    for (const auto& [key, name] : texts) {
      if (keys::last_of(key) != "op") continue;
      named_.insert(keys::prefix_of(key));
      try {
        ops_[keys::prefix_of(key)] = &find_op(name);
      } catch (const InputError&) {
        ops_[keys::prefix_of(key)] = nullptr;  // Reading the case says what is wrong with it.
      }
    }
  }

  // Null if it is not known.
  [[nodiscard]] const Op* at(std::string prefix) const {
    while (!prefix.empty() && !ops_.contains(prefix)) prefix = keys::prefix_of(prefix);
    return ops_.contains(prefix) ? ops_.at(prefix) : fallback_;
  }
  [[nodiscard]] const std::set<std::string>& named() const { return named_; }

 private:
  std::map<std::string, const Op*> ops_;
  std::set<std::string> named_;
  const Op* fallback_;
};

// A weight alone makes no case, so a model's other parameters may lie beside its activations. Whatever else
// looks like one does, since a case that was passed over would count as right.
inline std::set<std::string> find_flat_cases(const std::map<std::string, std::string>& arrays,
                                             const OpsByPrefix& ops) {
  struct Holds {
    bool first_input = false, input = false, output = false;
    int arrays = 0;
  };
  std::map<std::string, Holds> prefixes;
  for (const auto& [key, stored] : arrays) {
    if (keys::is_expected(key)) continue;
    const std::string prefix = keys::owner_of(key), name = keys::last_of(key);
    Holds& holds = prefixes[prefix];
    const Op* op = ops.at(prefix);
    ++holds.arrays;
    if (op == nullptr) continue;
    holds.first_input |= !op->inputs.empty() && likeness(name, op->inputs.front().name) == Likeness::Same;
    holds.input |= is_like_one_of(name, op->inputs);
    holds.output |= is_like_one_of(name, op->outputs);
  }

  std::set<std::string> cases, numbered;
  const auto lies_in_a_case = [&](std::string prefix) {
    while (!prefix.empty()) {
      prefix = keys::prefix_of(prefix);
      if (cases.contains(prefix)) return true;
    }
    return false;
  };
  for (const auto& [prefix, holds] : prefixes) {
    const bool names_its_op = !prefix.empty() && ops.named().contains(prefix);
    // It may be a case of an op that is misspelt, or that the file does not name.
    const bool has_no_op = ops.at(prefix) == nullptr && !ops.named().empty() && holds.arrays > 1;
    if (!holds.first_input && !(holds.output && (holds.input || !lies_in_a_case(prefix))) && !names_its_op &&
        !has_no_op)
      continue;
    cases.insert(prefix);
    if (!prefix.empty()) numbered.insert(without_digits(prefix));
  }
  for (const auto& [prefix, holds] : prefixes) {
    if (!prefix.empty() && numbered.contains(without_digits(prefix))) cases.insert(prefix);
  }
  return cases;
}

}  // namespace kassay
