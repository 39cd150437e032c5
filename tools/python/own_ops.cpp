// Ops that the user declares with @kassay.op. kassay._own.hooks runs their references.
#include "bindings.h"
#include "device.h"
#include "kassay/compare/traced/own_reference.h"
#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/own/inputs.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::python {
namespace {

using Words = std::vector<std::string>;

// use(hooks, the problem as Python takes it)
template <class Use>
auto with_hooks(const Problem& problem, Use use) {
  const nb::gil_scoped_acquire held;
  try {
    const nb::module_ hooks = nb::module_::import_("kassay._own.hooks");
    nb::dict types;
    for (const auto& [name, input] : problem.inputs)
      types[name.c_str()] = nb::make_tuple(name_of(input.dtype()), input.shape());
    const nb::object read = nb::cpp_function([&problem] { return dense_copies(problem.inputs); });
    return use(hooks.attr("Problem")(problem.op->name, types, read,
                                     Texts(problem.parameters.begin(), problem.parameters.end())));
  } catch (const nb::python_error& error) {
    if (error.matches(nb::module_::import_("kassay._core").attr("InputError")))
      throw InputError(nb::str(error.value()).c_str());
    if (error.matches(PyExc_MemoryError)) throw std::bad_alloc();
    if (!error.matches(PyExc_Exception)) throw Raised(error);
    throw std::runtime_error(error.what());
  }
}

class PythonReference final : public OwnReference {
 public:
  [[nodiscard]] std::map<std::string, Shape> output_shapes(const Problem& problem) const override {
    return with_hooks(problem, [](const nb::object& given) {
      return nb::cast<std::map<std::string, Shape>>(given.attr("output_shapes")());
    });
  }

  [[nodiscard]] Expectations expect(const Problem& problem, const Variant& variant) const override {
    return with_hooks(problem, [&](const nb::object& given) {
      const Words modifiers = variant.modifiers();
      const nb::object arrays =
          given.attr("expect")(variant.convention, modifiers.empty() ? "" : modifiers.back());
      return Expectations{expected_arrays(nb::cast<NamedFields>(arrays, false)), share(arrays)};
    });
  }

  [[nodiscard]] Verdict judge(const Problem& problem, const TensorMap& outputs, const Rules& rules,
                              const JudgeOptions& options) const override {
    return with_hooks(problem, [&](const nb::object& given) {
      return nb::cast<Verdict>(
          given.attr("judge")(dense_copies(outputs), JudgeOptions(options), rules.conventions, rules.allow));
    });
  }
};

template <class T>
T field(const nb::handle& owner, const char* name) {
  return nb::cast<T>(owner[name]);
}

std::vector<TensorDeclaration> tensors_of(const nb::handle& described) {
  std::vector<TensorDeclaration> tensors;
  for (const nb::handle tensor : described) {
    tensors.push_back({.name = field<std::string>(tensor, "name"),
                       .dtypes = {field<std::string>(tensor, "dtype")},
                       .dims = field<Words>(tensor, "dims"),
                       .alias = field<std::string>(tensor, "alias")});
  }
  return tensors;
}

Knob parameter_of(const nb::handle& described) {
  const auto name = field<std::string>(described, "name"), kind = field<std::string>(described, "kind");
  const auto choices = field<Words>(described, "choices");
  if (kind == "str") return word_knob(name, choices, "");
  if (kind == "float") return real_knob(name, choices.front(), "", -kInfinity, kInfinity);
  return kind == "bool" ? integer_knob(name, choices.front(), "", 0, 1)
                        : integer_knob(name, choices.front(), "", -0x1p53, 0x1p53);
}

// From a kassay._own.description.Description.
void declare_op(const nb::dict& described, bool listed) {
  Op op{.name = field<std::string>(described, "name"), .family = kOwnFamily};
  op.formula = kOwnFormula + op.name;
  op.domain = "Wherever the error rules give a bound.";
  op.slots = {{"T", {}}};
  for (const std::string& dtype : field<Words>(described, "dtypes"))
    op.slots.front().allowed.push_back(parse_dtype(dtype));
  op.inputs = tensors_of(described["inputs"]);
  op.outputs = tensors_of(described["outputs"]);
  for (const nb::handle parameter : described["parameters"]) op.parameters.push_back(parameter_of(parameter));
  auto only_sizes = field<std::map<std::string, Words>>(described, "sizes");
  for (const auto& [name, usual] : field<std::vector<std::pair<std::string, Index>>>(described, "dims"))
    op.settings.emplace_back(integer_knob(name, std::to_string(usual), "A dimension.")).choices =
        only_sizes[name];
  for (const auto* knobs : {&op.parameters, &op.settings}) {
    for (const Knob& knob : *knobs) {
      if (find_named(run_settings(), knob.name) != nullptr || knob.name == "with" || knob.name == "without")
        throw InputError(op.name + ": " + knob.name + " has a meaning of its own in a case id; rename it");
    }
  }
  std::map<std::string, own::Range> ranges;
  for (const auto& [name, ends] : field<std::map<std::string, Words>>(described, "ranges"))
    ranges[name] = {ends.at(0), ends.at(1), ends.size() > 2};
  own::add_inputs(op, ranges);
  op.cases = [cases = field<std::vector<Words>>(described, "cases")](CaseList& list) {
    for (const Words& c : cases) list.add(parse_suite(c.at(0)), c.at(1), c.at(2));
  };
  op.bench_cases = field<Words>(described, "bench_cases");
  adopt_reference(op, std::make_shared<PythonReference>());
  add_own_op(std::move(op), listed);
}

}  // namespace

void bind_own_ops(nb::module_& module) {
  module.def("declare_op", declare_op);
  module.def("built_in_names", [] {
    Words names{"all", kOwnFamily};
    for (const Op& op : all_ops()) names.insert(names.end(), {op.name, op.family});
    return names;
  });
}

}  // namespace kassay::python
