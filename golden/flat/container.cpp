#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "kassay/golden/flat/cases.h"
#include "kassay/golden/stored_dtype.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

constexpr std::size_t kLongestKey = 1024;
constexpr Index kDeepestKey = 64;

// The keys as they are read, with the keys that the file has.
using Keys = std::map<std::string, std::string>;

void require_within_limits(const std::string& key) {
  if (key.size() > kLongestKey)
    throw InputError(fmt::format("the name '{:.40}...' is past the limit of {} bytes", key, kLongestKey));
  if (std::ranges::count(key, '.') + std::ranges::count(key, '/') >= kDeepestKey)
    throw InputError(fmt::format("'{:.40}...' is nested past the limit of {} levels", key, kDeepestKey));
}

// The longest name that ends a key is replaced by ours, and the result hides a key that had ours already.
template <class Entries>
Keys renamed(const Entries& entries, const ReadOptions& options) {
  Keys result;
  for (const auto& entry : entries) {
    const std::string& key = entry.first;
    require_within_limits(key);
    std::string longest;
    for (const auto& [ours, theirs] : options.names) {
      if (theirs.size() > longest.size() && keys::ends_with_parts(key, theirs)) longest = theirs;
    }
    const std::string start = key.substr(0, key.size() - longest.size());
    if (longest.empty() || keys::is_expected(start)) {
      result.emplace(key, key);
      continue;
    }
    for (const auto& [ours, theirs] : options.names) {
      if (theirs != longest) continue;
      result[start + ours] = key;
      options.renamed->insert(ours);
    }
  }
  return result;
}

class FlatContainer final : public Container {
 public:
  FlatContainer(FlatEntries entries, std::string root_id, const ReadOptions& options)
      : entries_(std::move(entries)), root_id_(std::move(root_id)) {
    Keys arrays = renamed(entries_.arrays, options), values = renamed(entries_.texts, options);
    const OpsByPrefix ops(entries_.texts, options);
    move_scalars(arrays, values, ops);
    std::set<std::string> cases = find_flat_cases(arrays, ops);
    if (options.outputs_of) {
      const auto is_known = [&](const std::string& id) { return options.outputs_of->contains(id); };
      is_any_case_ = std::ranges::none_of(cases, is_known);
    }
    if (cases.empty() || is_any_case_) cases = {""};
    make_groups(cases, arrays, values);
    while (!root_id_.empty() && groups_.contains(root_id_)) root_id_ += "'";
  }

  [[nodiscard]] Node outline() const override {
    std::map<std::string, Node> nodes;
    std::uint64_t identity = 0;
    for (const auto& [prefix, group] : groups_) {
      Node& node = nodes[prefix] = {.path = prefix.empty() && group.is_case ? root_id_ : prefix,
                                    .name = prefix,
                                    .identity = ++identity,
                                    .is_case = group.is_case,
                                    .is_flat = true};
      for (const auto& [name, key] : group.values) node.attributes.push_back(name);
      for (const auto& [name, key] : group.arrays) node.children.push_back({key, name, Node::Kind::Array});
    }
    // A prefix sorts before all that lies in it.
    while (nodes.size() > 1) {
      auto last = nodes.extract(std::prev(nodes.end()));
      nodes.at(group_above(last.key())).children.push_back(std::move(last.mapped()));
    }
    return std::move(nodes.at(""));
  }

  [[nodiscard]] std::optional<std::string> attribute(const std::string& path,
                                                     const std::string& name) const override {
    const bool is_inherited = name == "op" || name == "formula";
    for (auto prefix = prefix_for(path); prefix; prefix = group_above(*prefix)) {
      const Keys& values = groups_.at(*prefix).values;
      if (values.contains(name)) return text_of(values.at(name));
      if (!is_inherited || prefix->empty()) break;
    }
    return std::nullopt;
  }

  // A key that the op does not know is listed only if its name puts it in the folder.
  [[nodiscard]] std::vector<std::string> list(const std::string& id, const std::string& folder,
                                              const Op& op) const override {
    const auto prefix = prefix_for(id);
    if (!prefix) return {};
    const bool is_side = folder == "inputs" || folder == "outputs";
    std::set<std::string> names;
    for (const auto& [name, key] : groups_.at(*prefix).arrays) {
      if (is_side && find_named(folder == "inputs" ? op.inputs : op.outputs, name) != nullptr)
        names.insert(name);
      if (!name.starts_with(folder + "/") && !(is_side && name.starts_with(folder + "."))) continue;
      const std::string rest = keys::past(folder, name);
      if (folder != "expected" || contains(rest, '/'))
        names.insert(is_side ? rest : rest.substr(0, rest.find('/')));
    }
    return {names.begin(), names.end()};
  }

  [[nodiscard]] StoredArray open(const std::string& id, const std::string& folder,
                                 const std::string& name) const override {
    const Keys& arrays = groups_.at(prefix_for(id).value_or("")).arrays;
    std::vector<std::string> found{folder + "/" + name, folder + "." + name};
    if (!folder.starts_with("expected")) found.insert(found.begin(), name);
    std::erase_if(found, [&](const std::string& key) { return !arrays.contains(key); });
    if (found.empty()) throw InputError("it must be an array");
    if (found.size() > 1) throw InputError(fmt::format("the file has both {} and {}", found[0], found[1]));
    const std::string& key = arrays.at(found[0]);
    StoredArray array = entries_.arrays.at(key).open();
    array.dtype = note_on(key, "dtype").value_or("");
    if (const auto strides = note_on(key, "strides"); strides && attribute("", "format") == kFileFormat)
      array.layout = parse_layout(*strides, note_on(key, "offset").value_or("0"));
    return array;
  }

 private:
  // By their names past the prefix.
  struct Group {
    bool is_case = false;
    Keys arrays, values;
  };

  // A number that is no tensor of the op may be a parameter, as an attribute would be.
  void move_scalars(Keys& arrays, Keys& values, const OpsByPrefix& ops) const {
    for (const auto& [key, stored] : std::exchange(arrays, {})) {
      const Op* op = ops.at(keys::owner_of(key));
      const std::string name = keys::last_of(key);
      const Knob* knob = op != nullptr ? find_named(op->parameters, name) : nullptr;
      const Index elements = entries_.arrays.at(stored).elements;
      const bool is_list = knob != nullptr && knob->kind == Knob::Kind::Integers && elements > 1;
      const bool is_tensor = keys::is_expected(key) || (knob == nullptr && keys::is_in_folder(key)) ||
                             (knob == nullptr && op != nullptr &&
                              (is_like_one_of(name, op->inputs) || is_like_one_of(name, op->outputs)));
      if (is_tensor || (elements != 1 && !is_list)) {
        arrays[key] = stored;
        continue;
      }
      const std::string owner = keys::owner_of(key);
      if (!values.emplace(!keys::is_in_folder(key) ? key
                          : owner.empty()          ? name
                                                   : owner + "." + name,
                          stored)
               .second)
        throw InputError(fmt::format("the file gives {} twice", key));
    }
  }

  // Besides the cases: the root, and each prefix above a case that has something of its own.
  void make_groups(const std::set<std::string>& cases, const Keys& arrays, const Keys& values) {
    std::set<std::string> owners;
    for (const auto& [key, stored] : arrays) owners.insert(keys::prefix_of(key));
    for (const auto& [key, stored] : values) {
      const std::string prefix = keys::prefix_of(key);
      owners.insert(keys::last_of(prefix) == "dtype" ? keys::prefix_of(prefix) : prefix);
    }
    groups_[""];
    for (const std::string& id : cases) {
      groups_[id].is_case = true;
      for (std::string above = keys::prefix_of(id); !above.empty(); above = keys::prefix_of(above)) {
        if (owners.contains(above)) groups_[above];
      }
    }
    const auto place = [&](const Keys& all, Keys Group::*kind) {
      for (const auto& [key, stored] : all) {
        const std::string prefix = group_above(key);
        const auto [other, is_new] = (groups_.at(prefix).*kind).emplace(keys::past(prefix, key), stored);
        if (!is_new) throw InputError(fmt::format("the file has both {} and {}", other->second, stored));
      }
    };
    place(arrays, &Group::arrays);
    place(values, &Group::values);
  }

  [[nodiscard]] std::string group_above(const std::string& key) const {
    std::string prefix = keys::prefix_of(key);
    while (!groups_.contains(prefix)) prefix = keys::prefix_of(prefix);
    return prefix;
  }

  [[nodiscard]] std::optional<std::string> prefix_for(const std::string& id) const {
    if (groups_.contains(id)) return id;
    return is_any_case_ || id == root_id_ ? std::optional<std::string>("") : std::nullopt;
  }

  [[nodiscard]] std::string text_of(const std::string& key) const {
    return entries_.texts.contains(key) ? entries_.texts.at(key) : as_text(entries_.arrays.at(key).open());
  }

  // What would be an attribute of the array in HDF5.
  [[nodiscard]] std::optional<std::string> note_on(const std::string& key, const char* name) const {
    for (const std::string& note : {key + "/" + name, key + "." + name}) {
      if (entries_.texts.contains(note) || entries_.arrays.contains(note)) return text_of(note);
    }
    return std::nullopt;
  }

  FlatEntries entries_;
  std::string root_id_;
  std::map<std::string, Group> groups_;  // by prefix
  bool is_any_case_ = false;             // It has outputs with no prefix, for whichever case is asked for.
};

}  // namespace

std::unique_ptr<Container> open_flat(FlatEntries entries, const std::string& root_id,
                                     const ReadOptions& options) {
  return std::make_unique<FlatContainer>(std::move(entries), root_id, options);
}

}  // namespace kassay
