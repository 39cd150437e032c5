// Ops' declarations and their cases.
#include "kassay/reference/catalogue.h"

#include "bindings.h"
#include "kassay/harness/plan/selection.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::python {
namespace {

using Words = std::vector<std::string>;

void bind_declarations(nb::module_& module) {
  nb::class_<TensorDeclaration>(module, "TensorDeclaration")
      .def_ro("name", &TensorDeclaration::name)
      .def_ro("dtypes", &TensorDeclaration::dtypes)
      .def_ro("dims", &TensorDeclaration::dims)
      .def_prop_ro("optional", [](const TensorDeclaration& t) { return t.presence != Presence::Required; });
  nb::class_<Knob>(module, "Parameter")
      .def_ro("name", &Knob::name)
      .def("parse", [](const Knob& knob, const std::string& text) {
        const Values value{{knob.name, text}};
        if (knob.kind == Knob::Kind::Integer) return nb::cast(value.integer(knob.name));
        if (knob.kind == Knob::Kind::Integers) return nb::cast(value.integers(knob.name));
        return knob.kind == Knob::Kind::Real ? nb::cast(value.real(knob.name)) : nb::cast(text);
      });
  nb::class_<Op>(module, "Op")
      .def_ro("name", &Op::name)
      .def_ro("collective", &Op::collective)
      .def_ro("inputs", &Op::inputs, nb::rv_policy::copy)
      .def_ro("outputs", &Op::outputs, nb::rv_policy::copy)
      .def_ro("parameters", &Op::parameters, nb::rv_policy::copy)
      .def("is_added_by_a_form",
           [](const Op& op, const std::string& name) { return is_added_by_a_form(op, name); })
      .def("dtypes_of", [](const Op& op, const std::string& name) {
        const TensorDeclaration* tensor = op.find_tensor(name);
        Words dtypes;
        for (const std::string& dtype : tensor != nullptr ? tensor->dtypes : Words()) {
          const DTypeSlot* slot = find_named(op.slots, dtype);
          if (slot == nullptr) dtypes.push_back(dtype);
          for (const DType allowed : slot != nullptr ? slot->allowed : std::vector<DType>())
            dtypes.push_back(name_of(allowed));
        }
        return dtypes;
      });
  module.def(
      "find_op", [](const std::string& name) { return &find_op(name); }, nb::rv_policy::reference);
  module.def("select_ops", [](const Words& patterns) {
    Words names;
    for (const Op* op : select_ops(patterns)) names.push_back(op->name);
    return names;
  });
  module.def("dtype_name", [](const std::string& spelling) { return name_of(parse_dtype(spelling)); });
  module.def("reject_unknown", [](const std::string& kind, const std::string& name, const Words& valid) {
    throw_unknown(kind, name, valid);
  });
}

// Those that the user named, by --dtype or in the id of one of the op's cases.
Words asked_dtypes(const Selection& selection, const Op& op) {
  Words names;
  for (const std::string& wanted : selection.dtypes) {
    for (const std::string& name : split(wanted, '-')) names.push_back(name_of(parse_dtype(name)));
  }
  for (const std::string& id : selection.cases) {
    const Case c = parse_case(id);
    if (c.op != &op) continue;
    for (const DType dtype : c.dtypes) names.push_back(name_of(dtype));
  }
  return names;
}

void bind_selection(nb::module_& module) {
  nb::class_<Selection>(module, "Selection")
      .def(
          "__init__",
          [](Selection* self, const Words& ops, const Words& cases, const std::optional<std::string>& suite,
             const Words& dtypes, const Words& skip, std::uint64_t seed, const Texts& parameters) {
            Selection selection{.ops = ops,
                                .cases = cases,
                                .dtypes = dtypes,
                                .skip = skip,
                                .seed = seed,
                                .parameters = to_values(parameters)};
            if (suite) selection.suite = parse_suite(*suite);
            check_selection(selection, {});
            new (self) Selection(std::move(selection));
          },
          nb::arg("ops"), nb::arg("cases"), nb::arg("suite").none(), nb::arg("dtypes"), nb::arg("skip"),
          nb::arg("seed"), nb::arg("parameters"))
      .def_prop_ro("is_everything",
                   [](const Selection& s) { return s.cases.empty() && s.ops == Selection().ops; })
      .def_prop_ro("parameters",
                   [](const Selection& s) { return Texts(s.parameters.begin(), s.parameters.end()); })
      .def("ops",
           [](const Selection& selection) {
             Words names;
             for (const Op* op : selected_ops(selection)) names.push_back(op->name);
             return names;
           })
      .def("asked_dtypes", asked_dtypes)
      .def("cases", [](const Selection& selection) {
        std::vector<std::pair<std::string, Words>> cases;
        for (const Case& c : select_cases(selection, false)) cases.emplace_back(c.id(), c.tags);
        return cases;
      });
}

}  // namespace

void bind_catalogue(nb::module_& module) {
  bind_declarations(module);
  bind_selection(module);
}

}  // namespace kassay::python
