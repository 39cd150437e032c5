#include "kassay/golden/reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/golden/container.h"
#include "kassay/golden/file_error.h"
#include "kassay/golden/hdf5/slab_cache.h"
#include "kassay/golden/leftovers.h"
#include "kassay/golden/stored_dtype.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/formats/pairs.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/edit_distance.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

void require_written(const StoredArray& array) {
  const double share = array.unwritten_share ? array.unwritten_share() : 0;
  if (share <= 0) return;
  throw InputError(share == 1 ? "it was created, but never written"
                              : fmt::format("{:.3g}% of its chunks were never written", 100 * share));
}

bool have_same_values(const Tensor& a, const Tensor& b) {
  const auto agrees = [&](Span piece) {
    const Index count = piece.end - piece.begin;
    return std::ranges::equal(a.values(piece.begin, count), b.values(piece.begin, count),
                              [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); });
  };
  return a.size() == b.size() && std::ranges::all_of(cut_up({{0, a.size()}}, Index{1} << 16), agrees);
}

// A user's op may have the name of a built-in one.
const Op& op_named(const std::string& name, const std::string& formula) {
  const bool is_own = formula.starts_with(kOwnFormula);
  if (is_own &&
      !std::ranges::any_of(select_ops({"all"}), [&](const Op* op) { return op->own && op->name == name; }))
    throw InputError(name + " is an op of your own: give --ops with the file that declares it");
  const Op& op = find_op(name);
  if (op.own && !is_own && !formula.empty())
    throw InputError("the case is of the built-in " + name + ", which an op of --ops hides");
  return op;
}

}  // namespace

CaseReader::CaseReader(const Source& source, ReadOptions options)
    : path_(source.name()), options_(std::move(options)), cache_(std::make_shared<SlabCache>()) {
  at_place(path_, [&] {
    OpenSource open = open_source(source, options_);
    container_ = open.container;
    header_ = header_of(*container_);
    std::set<std::string> ids;
    if (options_.outputs_of) {
      for (const auto& [id, op] : *options_.outputs_of) ids.insert(id);
    }
    outline_ = std::make_shared<Outline>(std::move(open.root), options_.outputs_of ? &ids : nullptr);
  });
}

std::vector<std::string> CaseReader::ids() const {
  std::vector<std::string> ids = outline_->ids();
  if (!ids.empty()) return ids;
  require_no_lost_case();
  throw FileError(path_ + ": it has no cases: no group has the attribute op, and there is no --op");
}

void CaseReader::require_no_lost_case() const {
  at_place(path_, [&] { outline_->require_no_lost_case(); });
}

bool CaseReader::holds(const std::string& folder, const Op* op) const {
  return std::ranges::any_of(outline_->ids(), [&](const std::string& id) {
    const Node& node = *outline_->lineage(id).front();
    if (!node.is_flat) return node.child(folder) != nullptr && !node.child(folder)->children.empty();
    return !container_->list(id, folder, op == nullptr || container_->attribute(id, "op") ? op_of(id) : *op)
                .empty();
  });
}

const Op& CaseReader::op_of(const std::string& id) const {
  return at_place(place_of(path_, id), [&]() -> const Op& {
    if (const auto name = container_->attribute(id, "op"))
      return op_named(*name, container_->attribute(id, "formula").value_or(""));
    if (options_.op == nullptr) throw InputError("the file does not name its op; give --op NAME");
    return *options_.op;
  });
}

std::optional<std::string> CaseReader::parameter(const std::string& id, const std::string& name) const {
  if (options_.overrides.has(name)) return options_.overrides.word(name);
  for (const Node* group : outline_->lineage(id)) {
    if (options_.names.has(name) && contains(group->attributes, options_.names.word(name))) {
      options_.renamed->insert(name);
      return container_->attribute(group->path, options_.names.word(name));
    }
    if (contains(group->attributes, name)) return container_->attribute(group->path, name);
  }
  return std::nullopt;
}

// `own` is the dataset's attribute.
std::string CaseReader::stated_dtype(const std::string& id, const std::string& folder,
                                     const std::string& name, const std::string& own) const {
  if (!own.empty() && !options_.overrides.has("dtype." + name)) return own;
  if (const auto given = parameter(id, "dtype." + name)) return *given;
  const std::vector<const Node*> lineage = outline_->lineage(id);
  const Node* group = lineage.empty() ? nullptr : lineage.front()->child(folder);
  const Node* dataset = group == nullptr ? nullptr : group->child(name);
  for (const std::string& attribute : dataset == nullptr ? std::vector<std::string>() : dataset->attributes) {
    if (attribute != "dtype" && attribute != "type" && edit_distance(attribute, "dtype") <= 1)
      throw_unknown("attribute", attribute, {"dtype"});
  }
  return "";
}

std::string CaseReader::list_tensors(const std::string& id) const {
  constexpr std::size_t kMostListed = 20;
  std::vector<std::string> names;
  const std::vector<const Node*> lineage = outline_->lineage(id);
  for (const Node& node : (lineage.empty() ? outline_->root() : *lineage.front()).children) {
    if (node.kind == Node::Kind::Array) names.push_back(node.path);
    if (node.is_flat || !node.is_folder()) continue;
    for (const Node& tensor : node.children) names.push_back(node.name + "/" + tensor.name);
  }
  if (names.empty()) return "; it has no tensors";
  const std::string more =
      names.size() > kMostListed ? fmt::format(" and {} more", names.size() - kMostListed) : "";
  names.resize(std::min(names.size(), kMostListed));
  return fmt::format("; it has {}{}; --name OURS=THEIRS maps a name", join(names), more);
}

void CaseReader::require_inputs(const StoredCase& stored) const {
  const Op& op = *stored.op;
  if (const std::string fault = fault_of_inputs(op, stored.inputs); !fault.empty())
    throw InputError(fault + list_tensors(stored.id));
  if (header_.ours) return;
  // Where nothing takes an input's place, it may only have another name.
  for (const Form& form : op.forms) {
    const FormChanges changes = changes_of(form);
    for (const std::string& name : changes.dropped) {
      if (!changes.added.empty() || stored.inputs.contains(name)) continue;
      const std::string stray =
          find_stray_vector(*container_, *outline_, stored.id, op, stored.inputs.at(op.inputs.front().name));
      if (stray.empty()) continue;
      throw InputError(fmt::format("{}{}; it is taken to have none only if the file has nothing like {}",
                                   needs_input(op, *op.find_tensor(name)), list_tensors(stored.id), stray));
    }
  }
}

void CaseReader::require_all_read(const StoredCase& stored, const TensorMap& outputs) const {
  CaseParts parts{*stored.op, options_.overrides, stored.parameters};
  for (const TensorMap* side : {&stored.inputs, &outputs}) {
    for (const auto& [name, tensor] : *side) parts.tensors.insert(name);
  }
  require_no_leftovers(*container_, *outline_, stored.id, parts);
}

StoredCase CaseReader::read(const std::string& id) const {
  const Op& op = op_of(id);
  StoredCase stored{id, place_of(path_, id), &op};
  at_place(stored.place, [&] {
    for (const Knob& knob : op.parameters) {
      if (const auto text = parameter(id, knob.name))
        stored.parameters.set(knob.name, canonical_value(knob, *text));
    }
    if (header_.ours) {
      stored.tags = split(container_->attribute(id, "tags").value_or(""), ',');
      stored.convention = container_->attribute(id, "convention").value_or("");
      stored.run_settings = container_->attribute(id, "run_settings").value_or("");
    }
    stored.inputs = read_folder(id, "inputs", op, op.inputs, stored.layouts);
    stored.outputs = read_folder(id, "outputs", op, op.outputs, stored.layouts);
    // In a flat file, every other prefix's tensors would look like leftovers of a case that lacks its own.
    if (outline_->root().is_flat) require_inputs(stored);
    require_all_read(stored, stored.outputs);
    require_inputs(stored);
  });
  return stored;
}

TensorMap CaseReader::read_outputs(const StoredCase& stored) const {
  return at_place(place_of(path_, stored.id), [&] {
    StoredLayouts unused;
    // What this file repeats of the case must be the same, or its outputs are those of another.
    const bool has_case = !outline_->lineage(stored.id).empty();
    const auto op = has_case ? container_->attribute(stored.id, "op") : std::nullopt;
    if (op && *op != stored.op->name)
      throw InputError(fmt::format("its op is {}, but the first file's is {}", *op, stored.op->name));
    for (const auto& [name, input] :
         read_folder(stored.id, "inputs", *stored.op, stored.op->inputs, unused)) {
      if (!stored.inputs.contains(name) || !have_same_values(input, stored.inputs.at(name)))
        throw InputError(
            fmt::format("its input {} differs from the first file's; check this file alone", name));
    }
    TensorMap outputs = read_folder(stored.id, "outputs", *stored.op, stored.op->outputs, unused);
    require_all_read(stored, outputs);
    return outputs;
  });
}

StoredExpectations CaseReader::read_expectations(const std::string& id) const {
  const Op& op = op_of(id);
  StoredExpectations expected;
  StoredLayouts unused;
  at_place(place_of(path_, id), [&] {
    for (const std::string& name : container_->list(id, "expected", op)) {
      if (find_named(op.outputs, name) == nullptr)
        throw_unknown(op.name + " output", name, names_of(op.outputs));
      expected[name] = read_folder(id, "expected/" + name, op, {}, unused);
    }
  });
  return expected;
}

void CaseReader::require_within_limit(const std::string& what, double bytes) const {
  if (bytes <= options_.max_tensor_bytes) return;
  throw InputError(fmt::format("{} is {}, and the limit is {}; --max-size raises it", what,
                               format_bytes(bytes), format_bytes(options_.max_tensor_bytes)));
}

// The file's names, by ours. A flat file's have been mapped already.
std::map<std::string, std::string> CaseReader::names_in(
    const std::string& id, const std::string& folder, const Op& op,
    const std::vector<TensorDeclaration>& declarations) const {
  std::map<std::string, std::string> names;
  const std::vector<std::string> listed = container_->list(id, folder, op);
  for (const std::string& name : listed) {
    bool is_mapped = false;
    for (const auto& [ours, theirs] : options_.names) {
      if (outline_->root().is_flat || theirs != name || find_named(declarations, ours) == nullptr) continue;
      names[ours] = name;
      options_.renamed->insert(ours);
      is_mapped = true;
    }
    if (is_mapped) continue;
    // Passing over a misspelt optional tensor would change the verdict.
    if (!declarations.empty() && find_named(declarations, name) == nullptr)
      throw_unknown(fmt::format("name in the {} of {}:", folder, op.name), name, names_of(declarations));
    names.emplace(name, name);
  }
  return names;
}

TensorMap CaseReader::read_folder(const std::string& id, const std::string& folder, const Op& op,
                                  const std::vector<TensorDeclaration>& declarations,
                                  StoredLayouts& layouts) const {
  TensorMap tensors;
  for (const auto& named : names_in(id, folder, op, declarations)) {
    const std::string& name = named.first;
    const TensorDeclaration* declaration = find_named(declarations, name);
    const std::string place = fmt::format("{}: {}/{}", place_of(path_, id), folder, name);
    at_place(place, [&] {
      StoredArray array = container_->open(id, folder, named.second);
      require_within_limit("shape " + format_shape(array.shape),
                           static_cast<double>(element_count(array.shape) * array.bytes));
      require_within_limit("a chunk", array.chunk_bytes);
      array.dtype = stated_dtype(id, folder, name, array.dtype);
      if (array.layout) layouts[name] = *array.layout;
      const Reading reading = choose_reading(array, op, declaration);
      // Under expected/, the fill value stands for what a kernel does not own.
      if (declaration != nullptr) require_written(array);
      tensors[name] = cache_->tensor(
          {reading.dtype, array.shape},
          [place, array, reading, progress = options_.progress](const Slabs& slabs, Index slab) {
            auto bits = at_place(place, [&] { return read_as(array, reading, slabs, slab); });
            if (progress) progress(static_cast<double>(bits.size()));
            return bits;
          });
      if (reading.in_pairs) tensors[name] = unpacked(tensors[name]);
    });
  }
  return tensors;
}

TensorTypeMap expected_types(const StoredExpectations& expected) {
  TensorTypeMap types;
  for (const auto& [name, parts] : expected) {
    if (parts.contains("value")) types[name] = parts.at("value").type();
  }
  return types;
}

}  // namespace kassay
