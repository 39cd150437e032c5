// Verdicts and expectations for tensors that the caller holds.
#include <algorithm>

#include "bindings.h"
#include "kassay/compare/diagnosis/advice.h"
#include "kassay/compare/report/json.h"
#include "kassay/compare/report_text.h"
#include "kassay/compare/traced/own_reference.h"
#include "kassay/harness/files/files.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/formats/codec.h"
#include "kassay/reference/formats/float_mode.h"
#include "kassay/reference/formats/pairs.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/parallel.h"
#include "kassay/reference/support/text.h"

namespace kassay::python {
namespace {

// Dense memory on its way to Python.
struct Result {
  explicit Result(TensorType its_type)
      : type(std::move(its_type)),
        bytes(element_count(type.shape) * bytes_of(type.dtype)),
        memory(allocate_zeroed(std::max<Index>(bytes, 1))) {}

  void write(Index first, std::span<const double> values) const {
    encode(type.dtype, values, memory.get() + first * bytes_of(type.dtype));
  }
  [[nodiscard]] nb::tuple to_python() const {
    if (!is_paired(type.dtype))
      return nb::make_tuple(name_of(type.dtype), type.shape, byte_array(memory, bytes));
    const Tensor pairs = packed(Tensor::view(type, memory.get()));
    const auto halved = allocate_zeroed(std::max<Index>(pairs.size(), 1));
    pairs.read_bits(0, pairs.size(), halved.get());
    return nb::make_tuple(name_of(type.dtype), pairs.shape(), byte_array(halved, pairs.size()));
  }

  TensorType type;
  Index bytes;
  std::shared_ptr<std::byte> memory;
};

std::string format_meanings(const Op& op, std::vector<std::string> conventions, const SlotWords& words) {
  conventions.resize(std::min(conventions.size(), kMostMeanings));
  std::string text;
  for (const std::string& name : conventions) {
    const std::string meaning = meaning_of(name, op, words);
    if (!meaning.empty()) text += "  " + name + ": " + meaning + ".\n";
  }
  return text;
}

SlotWords slots_of(const Op& op, TensorMap tensors, const TensorMap& more) {
  tensors.insert(more.begin(), more.end());
  SlotWords words;
  for (const DTypeSlot& slot : op.slots) {
    const auto tensor = tensors.find(tensor_of_slot(op, slot.name));
    if (tensor != tensors.end()) words[slot.name] = name_of(tensor->second.dtype());
  }
  return words;
}

nb::tuple check_arrays(const Op& op, const Arrays& inputs, const Arrays& outputs, const Texts& parameters,
                       const JudgeOptions& judging) {
  const TensorMap given = to_tensors(inputs), produced = to_tensors(outputs);
  CaseResult result{op.name, op.name};
  {
    const nb::gil_scoped_release released;
    result.conclude(check(op, given, produced, to_values(parameters), judging));
  }
  const Verdict& verdict = result.verdict;
  return nb::make_tuple(
      to_json(result), format_verdict(verdict),
      format_meanings(op, verdict.ok() ? verdict.conventions : std::vector{verdict.convention},
                      slots_of(op, given, produced)));
}

using Parts = std::map<std::string, Result>;

std::map<std::string, Parts> expect_all(const Problem& problem, const Policy& policy) {
  const IeeeMode ieee;
  std::map<std::string, Parts> outputs;
  for (const auto& [name, type] : problem.outputs) {
    outputs[name] = {{"value", Result(type)},
                     {"exact", Result({DType::F64, type.shape})},
                     {"lo", Result({DType::F32, type.shape})},
                     {"hi", Result({DType::F32, type.shape})},
                     {"owned", Result({DType::I8, type.shape})}};
  }
  const Acceptance acceptance = acceptance_of(problem, policy);
  const GoldenOracle oracle(problem, acceptance);
  parallel_for(oracle.blocks(), [&](Index block) {
    for (const GoldenRun& run : oracle.expect(block)) {
      const Parts& parts = outputs.at(run.output);
      parts.at("value").write(run.first, run.value);
      parts.at("exact").write(run.first, run.exact);
      parts.at("lo").write(run.first, run.lo);
      parts.at("hi").write(run.first, run.hi);
      std::fill_n(parts.at("owned").memory.get() + run.first, run.value.size(), std::byte{1});
    }
  });
  return outputs;
}

nb::dict reference(const Op& op, const Arrays& inputs, const Texts& dtypes, const Texts& parameters,
                   const JudgeOptions& judging) {
  check_policy(judging.policy, {&op});
  ProblemRequest request{to_tensors(inputs)};
  std::vector<DType> seen;
  for (const auto& [name, tensor] : request.inputs) seen.push_back(tensor.dtype());
  std::vector<std::string> typed = names_of(op.outputs);
  for (const DTypeSlot& slot : op.slots) typed.push_back(slot.name);
  for (const auto& [name, dtype] : dtypes) {
    if (!contains(typed, name)) throw_unknown(op.name + " output", name, typed);
    seen.push_back(request.dtypes[name] = parse_dtype(dtype));
  }
  for (const TensorDeclaration& output : op.outputs) request.optional.insert(output.name);
  request.parameters = resolve_policy(judging.policy, op, seen).parameters;
  request.parameters.update(to_values(parameters));

  std::map<std::string, Parts> outputs;
  {
    const nb::gil_scoped_release released;
    outputs = expect_all(pinned_for_golden(make_problem(op, request)), judging.policy);
  }
  nb::dict expected;
  for (const auto& [name, parts] : outputs) {
    const nb::dict arrays;
    for (const auto& [part, result] : parts) arrays[part.c_str()] = result.to_python();
    expected[name.c_str()] = arrays;
  }
  return expected;
}

}  // namespace

nb::dict dense_copies(const TensorMap& tensors) {
  nb::dict copies;
  for (const auto& [name, tensor] : tensors) {
    const Result result(tensor.type());
    const Spans pieces = cut_up({{0, tensor.size()}}, Index{1} << 16);
    parallel_for(std::ssize(pieces), [&, &source = tensor](Index i) {
      const auto [begin, end] = pieces[i];
      source.read_bits(begin, end - begin, result.memory.get() + begin * bytes_of(source.dtype()));
    });
    copies[name.c_str()] = result.to_python();
  }
  return copies;
}

TensorMap to_tensors(const Arrays& arrays) {
  TensorMap tensors;
  for (const auto& [name, typed] : arrays) {
    const auto& [dtype, bits] = typed;
    const TensorType type{parse_dtype(dtype), Shape(bits.shape_ptr(), bits.shape_ptr() + bits.ndim())};
    if (bits.itemsize() != static_cast<std::size_t>(bytes_of(type.dtype)))
      throw nb::type_error("the bits are not as wide as their dtype");
    tensors[name] =
        unpacked(Tensor::view(type, bits.data(), Shape(bits.stride_ptr(), bits.stride_ptr() + bits.ndim())));
  }
  return tensors;
}

void bind_judging(nb::module_& module) {
  nb::class_<Tolerance>(module, "Tolerance").def(nb::init<double, double, double>());
  nb::class_<JudgeOptions>(module, "Judging")
      .def(
          "__init__",
          [](JudgeOptions* self, const std::string& convention, const std::vector<std::string>& allow,
             bool statistics, const std::optional<Tolerance>& tolerance, bool sample) {
            new (self) JudgeOptions{{convention, allow}, statistics, tolerance};
            if (sample) self->sampling = Sampling::Large;
          },
          nb::arg("convention"), nb::arg("allow"), nb::arg("statistics"), nb::arg("tolerance").none(),
          nb::arg("sample"))
      .def_rw("all_conventions", &JudgeOptions::all_conventions)
      .def_ro("diagnose", &JudgeOptions::diagnose)
      .def_ro("suspects", &JudgeOptions::suspects)
      .def_prop_ro("has_tolerance", [](const JudgeOptions& options) { return options.tolerance.has_value(); })
      .def_rw("resolution", &JudgeOptions::resolution);
  module.def("check", check_arrays);
  module.def("reference", reference);
  module.def("meanings_for_a_reference", [](const std::vector<std::string>& conventions) {
    Op op;
    adopt_reference(op, nullptr);
    return format_meanings(op, conventions, {});
  });
  module.def("truncation_advice",
             [](bool bf16) { return allow_option(kTruncate) + "." + (bf16 ? note_on_interpreter() : ""); });
  module.def("case_inputs", [](const std::string& id, std::uint64_t seed) {
    return dense_copies(instantiate(parse_case(id), seed).inputs);
  });
  module.def("case_dtypes", [](const std::string& id) {
    const Problem problem = instantiate(parse_case(id), 0);
    Texts dtypes;
    for (const auto& [name, type] : problem.outputs) dtypes[name] = name_of(type.dtype);
    return dtypes;
  });
  module.def("case_parameters", [](const std::string& id) {
    const Values parameters = instantiate(parse_case(id), 0).parameters;
    return Texts(parameters.begin(), parameters.end());
  });
}

}  // namespace kassay::python
