#include "kassay/reference/op/problem.h"

#include <fmt/core.h>

#include "kassay/reference/formats/float_mode.h"
#include "kassay/reference/formats/pairs.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

template <class Map>
void require_declared(const Op& op, std::string_view kind, const Map& given,
                      const std::vector<std::string>& names) {
  for (const auto& [name, value] : given) {
    if (!contains(names, name)) throw_unknown(fmt::format("{} {}", op.name, kind), name, names);
  }
}

// A tensor that can only be T says what T is. Failing that, one that may be T and is nothing else.
DType infer_slot(const Op& op, const DTypeSlot& slot, const ProblemRequest& request) {
  std::vector<std::pair<const TensorDeclaration*, DType>> given;
  for (const TensorDeclaration& input : op.inputs) {
    if (request.inputs.contains(input.name))
      given.emplace_back(&input, request.inputs.at(input.name).dtype());
  }
  for (const TensorDeclaration& output : op.outputs) {
    if (request.outputs.contains(output.name)) {
      given.emplace_back(&output, request.outputs.at(output.name).dtype);
    } else if (request.dtypes.contains(output.name)) {
      given.emplace_back(&output, request.dtypes.at(output.name));
    }
  }
  for (const auto& [tensor, dtype] : given) {
    if (tensor->dtypes != std::vector{slot.name} || is_widened_by_a_form(op, tensor->name, dtype)) continue;
    require_dtype(tensor->name, dtype, slot.allowed);
    return dtype;
  }
  if (request.dtypes.contains(slot.name)) {
    require_dtype(slot.name, request.dtypes.at(slot.name), slot.allowed);
    return request.dtypes.at(slot.name);
  }
  for (const auto& [tensor, dtype] : given) {
    if (contains(tensor->dtypes, slot.name) && contains(slot.allowed, dtype)) return dtype;
  }
  return slot.allowed.front();
}

Values checked_parameters(const Op& op, const Values& given) {
  Values parameters;
  for (const Knob& knob : op.parameters) {
    if (given.has(knob.name)) {
      parameters.set(knob.name, canonical_value(knob, given.word(knob.name)));
    } else if (knob.required) {
      throw InputError(fmt::format("{} needs the parameter {}", op.name, knob.name));
    } else if (!knob.fallback.empty()) {
      parameters.set(knob.name, canonical_value(knob, knob.fallback));
    }
  }
  return parameters;
}

TensorType fitted(Problem& problem, const TensorDeclaration& tensor, const TensorType& given) {
  if (!is_widened_by_a_form(*problem.op, tensor.name, given.dtype))
    require_dtype(tensor.name, given.dtype, allowed_dtypes(tensor, problem.slots));
  require_whole_pairs(tensor.name, given);
  return {given.dtype, problem.dimensions.fit(tensor, given.shape, problem.op->has_rank_axis(tensor))};
}

// For an output that is not at hand.
DType wanted_dtype(const Problem& problem, const TensorDeclaration& output, const DTypeMap& asked) {
  const auto is_widened = [&](DType dtype) { return is_widened_by_a_form(*problem.op, output.name, dtype); };
  const std::vector<DType> allowed = allowed_dtypes(output, problem.slots);
  if (const auto found = asked.find(output.name); found != asked.end()) {
    if (!is_widened(found->second)) require_dtype(output.name, found->second, allowed);
    return found->second;
  }
  const bool follows_input = problem.has(output.alias) && is_widened(problem.dtype(output.alias));
  return follows_input ? problem.dtype(output.alias) : allowed.front();
}

}  // namespace

const TensorDeclaration* Op::find_tensor(std::string_view tensor) const {
  const TensorDeclaration* input = find_named(inputs, tensor);
  return input != nullptr ? input : find_named(outputs, tensor);
}

std::vector<DType> allowed_dtypes(const TensorDeclaration& tensor, const DTypeMap& slots) {
  std::vector<DType> allowed;
  for (const std::string& name : tensor.dtypes) {
    const DType dtype = slots.contains(name) ? slots.at(name) : parse_dtype(name);
    if (!contains(allowed, dtype)) allowed.push_back(dtype);
  }
  return allowed;
}

void require_dtype(const std::string& what, DType dtype, const std::vector<DType>& allowed) {
  if (contains(allowed, dtype)) return;
  std::vector<std::string> names(allowed.size());
  std::ranges::transform(allowed, names.begin(), name_of);
  throw InputError(fmt::format("{} must be {}, not {}", what, join(names, " or "), name_of(dtype)));
}

const Tensor& Problem::input(std::string_view name) const {
  const auto found = inputs.find(name);
  if (found == inputs.end()) throw std::out_of_range(fmt::format("{} has no tensor {}", op->name, name));
  return found->second;
}

const TensorType& Problem::type(std::string_view tensor) const {
  const auto output = outputs.find(tensor);
  return output != outputs.end() ? output->second : input(tensor).type();
}

DType Problem::dtype(std::string_view name) const {
  const auto slot = slots.find(name);
  return slot != slots.end() ? slot->second : type(name).dtype;
}

Spans Problem::live(std::string_view tensor) const {
  std::optional<Spans> spans = op->live ? op->live(*this, tensor) : std::nullopt;
  return normalised(spans ? *std::move(spans) : Spans{{0, element_count(type(tensor).shape)}});
}

std::vector<DType> Problem::slot_dtypes() const {
  std::vector<DType> dtypes;
  for (const auto& [slot, dtype] : slots) dtypes.push_back(dtype);
  return dtypes;
}

double Problem::bytes() const {
  double total = 0;
  const auto add = [&](const std::string& name) {
    total += static_cast<double>(stored_bytes(type(name).dtype, element_count(live(name))));
  };
  for (const auto& [name, tensor] : inputs) add(name);
  for (const auto& [name, output] : outputs) add(name);
  return total;
}

Problem make_problem(const Op& op, const ProblemRequest& request) {
  const IeeeMode ieee;
  require_declared(op, "input", request.inputs, names_of(op.inputs));
  require_declared(op, "output", request.outputs, names_of(op.outputs));
  for (const auto& [name, value] : request.parameters) {
    if (find_named(op.inputs, name) != nullptr && find_named(op.parameters, name) == nullptr)
      throw InputError(fmt::format("{} is an input of {}, not a parameter", name, op.name));
  }
  require_declared(op, "parameter", request.parameters, names_of(op.parameters));

  Problem problem{.op = &op, .parameters = checked_parameters(op, request.parameters)};
  if (const std::string fault = fault_of_inputs(op, request.inputs); !fault.empty()) throw InputError(fault);
  for (const DTypeSlot& slot : op.slots) problem.slots[slot.name] = infer_slot(op, slot, request);
  for (const TensorDeclaration& input : op.inputs) {
    if (const auto given = request.inputs.find(input.name); given != request.inputs.end())
      problem.inputs[input.name] = given->second.viewed_as(fitted(problem, input, given->second.type()));
  }
  for (const TensorDeclaration& output : op.outputs) {
    if (const auto given = request.outputs.find(output.name); given != request.outputs.end()) {
      problem.outputs[output.name] = fitted(problem, output, given->second);
    } else if (output.presence == Presence::Required || request.optional.contains(output.name)) {
      const DType dtype = wanted_dtype(problem, output, request.dtypes);
      problem.outputs[output.name].dtype = dtype;
    }
  }
  if (op.resolve) op.resolve(problem);
  for (auto& [name, output] : problem.outputs) {
    output.shape = problem.dimensions.shape_of(*op.find_tensor(name));
    element_count(output.shape);
    require_whole_pairs(name, output);
  }
  return problem;
}

Oracle make_oracle(const Problem& problem, const Variant& variant, const TensorMap& outputs) {
  Oracle oracle = problem.op->oracle(problem, variant, outputs);
  if (!problem.op->collective) return oracle;
  return {oracle.blocks, [&problem, expect = std::move(oracle.expect)](Index block, const Sink& sink) {
            expect(block, [&](Expected expected) {
              const Shape& shape = problem.type(expected.output).shape;
              for (Index rank = 0; rank < shape.front(); ++rank) {
                sink(expected);
                expected.first += element_count(shape) / shape.front();
              }
            });
          }};
}

}  // namespace kassay
