#include "kassay/harness/files/files.h"

#include <fmt/core.h>

#include "kassay/compare/diagnosis/advice.h"
#include "kassay/compare/diagnosis/causes/widening.h"
#include "kassay/compare/judge/noise.h"
#include "kassay/golden/file_error.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

std::optional<NoiseRule::Row> describe_row(const Expected& expected, DType dtype) {
  const auto row = measure_noise(expected, expected.exact, dtype, Rounding::NearestEven);
  return row ? std::optional(NoiseRule::Row{row->identity, row->freedom}) : std::nullopt;
}

std::vector<DType> dtypes_in(const TensorMap& inputs, const TensorTypeMap& outputs) {
  std::vector<DType> dtypes;
  for (const auto& [name, input] : inputs) dtypes.push_back(input.dtype());
  for (const auto& [name, output] : outputs) dtypes.push_back(output.dtype);
  return dtypes;
}

// make_problem() would say only that the dtype is wrong.
void explain_widening(const Op& op, const TensorMap& inputs, const TensorTypeMap& outputs) {
  const auto is_wide = [](DType dtype) { return dtype == DType::F32 || dtype == DType::F64; };
  DTypeMap slots;
  for (const TensorDeclaration& input : op.inputs) {
    if (input.dtypes.size() == 1 && inputs.contains(input.name))
      slots.try_emplace(input.dtypes.front(), inputs.at(input.name).dtype());
  }
  for (const auto& [name, type] : outputs) {
    const std::vector<std::string>& declared = op.find_tensor(name)->dtypes;
    const DTypeSlot* slot = find_named(op.slots, declared.front());
    if (!is_wide(type.dtype) || declared.size() > 1 || slot == nullptr ||
        is_widened_by_a_form(op, name, type.dtype))
      continue;
    const std::vector<DType> allowed =
        slots.contains(slot->name) ? std::vector{slots.at(slot->name)} : slot->allowed;
    try {
      require_dtype("outputs/" + name, type.dtype, allowed);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}; if it was widened, {}", error.what(),
                                   how_to_state_dtype({name}, allowed.front())));
    }
  }
}

Problem problem_or_hint(const StoredCase& stored, const ProblemRequest& request) {
  for (const Knob& knob : stored.op->parameters) {
    if (!knob.required || request.parameters.has(knob.name)) continue;
    throw InputError(fmt::format("{0} needs the parameter {1}; give --set {1}=VALUE, or --name {1}=THEIRS",
                                 stored.op->name, knob.name));
  }
  try {
    return make_problem(*stored.op, request);
  } catch (const InputError& error) {
    const std::string hint =
        diagnosis::suspect_widening(*stored.op, stored.inputs, stored.outputs, request.parameters);
    if (hint.empty()) throw;
    throw InputError(fmt::format("{}. {}", error.what(), hint));
  }
}

}  // namespace

ReadOptions with_selection(ReadOptions options, const Selection& selection) {
  const std::vector<const Op*> ops = select_ops(selection.ops);
  if (ops.size() == 1) options.op = ops.front();
  options.overrides = selection.parameters;
  return options;
}

void check_overrides(const Values& overrides, const std::vector<const Op*>& ops) {
  std::vector<std::string> known;
  const auto add = [&](const std::string& name) {
    if (!contains(known, name)) known.push_back(name);
  };
  for (const Op* op : ops) {
    for (const Knob& knob : op->parameters) add(knob.name);
    for (const auto* side : {&op->inputs, &op->outputs}) {
      for (const TensorDeclaration& tensor : *side) add("dtype." + tensor.name);
    }
  }
  for (const auto& [name, text] : overrides) {
    if (!ops.empty() && !contains(known, name)) throw_unknown("parameter", name, known);
  }
}

void require_names_used(const ReadOptions& options) {
  for (const auto& [ours, theirs] : options.names) {
    if (!options.renamed->contains(ours))
      throw InputError(fmt::format("--name {}={}: no case has anything named {}", ours, theirs, theirs));
  }
}

Acceptance acceptance_of(const Problem& problem, const Policy& policy) {
  Acceptance acceptance{
      .noise = {stored_sigma, describe_row, [](double freedom) { return noise_limit(freedom, 1); }}};
  for (const std::vector<Variant>& group : accepted_variants(problem, policy))
    acceptance.variants.insert(acceptance.variants.end(), group.begin(), group.end());
  return acceptance;
}

CaseFile::CaseFile(const Source& source, Selection selection, ReadOptions options)
    : selection_(std::move(selection)), reader_(source, with_selection(std::move(options), selection_)) {
  check_selection({.dtypes = selection_.dtypes, .skip = selection_.skip}, {});
  std::vector<std::string> ids = reader_.ids();
  for (const std::string& id : selection_.cases) {
    if (!std::ranges::binary_search(ids, id))
      at_place(source.name(), [&] { throw_unknown("case", id, ids); });
  }
  const std::vector<const Op*> ops = select_ops(selection_.ops);
  for (std::string& id : ids) {
    if (!is_selected(id, ops)) continue;
    const Op& op = reader_.op_of(id);
    entries_.push_back({std::move(id), &op});
  }
}

bool CaseFile::is_selected(const std::string& id, const std::vector<const Op*>& ops) const {
  if (!selection_.cases.empty()) return contains(selection_.cases, id);
  if (!contains(ops, &reader_.op_of(id))) return false;
  if (selection_.dtypes.empty() && selection_.skip.empty()) return true;
  const StoredCase stored = reader_.read(id);
  TensorTypeMap outputs = golden_outputs(stored);
  for (const auto& [name, output] : stored.outputs) outputs[name] = output.type();
  Case c{.op = stored.op, .tags = stored.tags};
  for (const auto& [slot, dtype] : problem(stored, outputs, policy({})).slots) c.dtypes.push_back(dtype);
  return is_wanted(selection_, c);
}

Policy CaseFile::policy(Policy given) const {
  const std::vector<const Op*> ops = select_ops({"all"});
  check_policy(given, ops);
  if (given.convention.empty()) given.convention = reader_.header().convention;
  if (given.allow.empty()) given.allow = reader_.header().allow;
  at_place(reader_.path(), [&] { check_policy(given, ops); });
  return given;
}

TensorTypeMap CaseFile::golden_outputs(const StoredCase& stored) const {
  // In a capture, a group named expected is its author's own.
  return reader_.header().oracle_version > 0 ? expected_types(reader_.read_expectations(stored.id))
                                             : TensorTypeMap();
}

Problem CaseFile::problem(const StoredCase& stored, const TensorTypeMap& outputs,
                          const Policy& policy) const {
  return at_place(stored.place, [&] {
    explain_widening(*stored.op, stored.inputs, outputs);
    ProblemRequest request{stored.inputs,
                           resolve_policy(policy, *stored.op, dtypes_in(stored.inputs, outputs)).parameters,
                           outputs};
    request.parameters.update(stored.parameters);
    for (const auto& [name, text] : parse_case(*stored.op, stored.run_settings).settings) {
      if (!name.starts_with("dtype.")) continue;
      const std::string output = name.substr(name.find('.') + 1);
      request.optional.insert(output);
      request.dtypes[output] = parse_dtype(text);
    }
    Problem problem = problem_or_hint(stored, request);
    for (const auto& [name, type] : problem.outputs) {
      reader_.require_within_limit(fmt::format("{} {}", name, format_shape(type.shape)),
                                   static_cast<double>(element_count(type.shape) * bytes_of(type.dtype)));
    }
    return problem;
  });
}

}  // namespace kassay
