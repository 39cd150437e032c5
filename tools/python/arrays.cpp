// The error rules and the judge, on arrays that the tracer holds: f64, with the fields on the first axis.
#include "kassay/compare/traced/arrays.h"

#include <algorithm>

#include "array_rules.h"
#include "bindings.h"
#include "kassay/compare/report/json.h"
#include "kassay/compare/report_text.h"
#include "kassay/reference/error/arrays/products.h"
#include "kassay/reference/error/arrays/steps.h"
#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/formats/float_mode.h"

namespace kassay::python {
namespace {

using arrays::Array;
using arrays::ArrayView;
using Given = nb::ndarray<const double, nb::device::cpu>;
using Made = nb::ndarray<nb::numpy, double>;

ArrayView view_of(const Given& array) {
  const auto fields = array.ndim() == 0 ? 0 : static_cast<int>(array.shape(0));
  if (fields != arrays::kExactFields && fields != arrays::kIntervalFields && fields != arrays::kNoiseFields)
    throw nb::value_error("an array has 1, 3 or 6 fields");
  return {array.data(), fields, array.stride(0),
          Shape(array.shape_ptr() + 1, array.shape_ptr() + array.ndim()),
          Shape(array.stride_ptr() + 1, array.stride_ptr() + array.ndim())};
}

std::vector<ArrayView> views_of(const std::vector<Given>& given) {
  std::vector<ArrayView> views(given.size());
  std::ranges::transform(given, views.begin(), view_of);
  return views;
}

// Runs make() without the GIL. The result is flat behind its fields.
template <class Make>
Made made_by(const Make& make) {
  Array array;
  {
    const nb::gil_scoped_release released;
    array = make();
  }
  const nb::capsule owner(new Fields(array.storage),
                          [](void* held) noexcept { delete static_cast<Fields*>(held); });
  return {array.storage[0],
          {static_cast<std::size_t>(array.fields), static_cast<std::size_t>(array.size)},
          owner,
          {array.storage[1] - array.storage[0], 1}};
}

Rounding rounding_named(const std::string& name) {
  return name == kTiesAway   ? Rounding::TiesAway
         : name == kTruncate ? Rounding::Truncate
                             : Rounding::NearestEven;
}

Made each_element(const std::string& name, const std::vector<Given>& operands,
                  const std::vector<double>& numbers) {
  const std::vector<ArrayView> views = views_of(operands);
  return made_by([&] { return arrays::each_element(views, element_rule(name, views.size(), numbers)); });
}

Made each_row(const std::string& name, const std::vector<Given>& operands, Index width,
              const std::vector<double>& numbers) {
  const std::vector<ArrayView> views = views_of(operands);
  return made_by([&] { return arrays::each_row(views, width, row_rule(name, views.size(), numbers)); });
}

Made with_fields(const Given& x, int fields) {
  return made_by([fields, view = view_of(x)] {
    return arrays::each_element(
        {&view, 1}, [](arrays::Operands v) { return v[0]; }, fields);
  });
}

Made round_rows(const Given& x, const std::string& how, const std::string& dtype, const std::string& mode) {
  return made_by([how, type = parse_dtype(dtype), rounding = rounding_named(mode), view = view_of(x)] {
    return arrays::each_row({&view, 1}, view.columns(), [&](arrays::Operands v) {
      if (how == "stored") return arrays::stored_in(v[0], type);
      return arrays::rounded_at(v[0], how == "taken" ? Rounds::Taken : Rounds::Blind, type, rounding);
    });
  });
}

Made read_back(const Given& x, const Given& stored, const std::string& dtype, const std::string& mode) {
  return made_by([type = parse_dtype(dtype), rounding = rounding_named(mode), views = views_of({x, stored})] {
    return arrays::each_element(views, [&](arrays::Operands v) {
      const std::span<const double> numbers(v[1].centres(), v[1].size());
      return RoundingPoint(Rounds::Taken, type, rounding)(given_stored(v[0], numbers, type, rounding, true));
    });
  });
}

using GivenFactor = std::pair<Given, std::optional<Given>>;

Made sum_of_products(const GivenFactor& a, const GivenFactor& b, const nb::callable& map, Index size,
                     Index terms, const std::string& accumulator, Index rounded_partials,
                     const std::string& partial_type, bool related, bool summed_later) {
  using arrays::Accumulator;
  const auto factor_of = [](const GivenFactor& given) {
    return arrays::Factor{view_of(given.first),
                          given.second ? std::optional(view_of(*given.second)) : std::nullopt};
  };
  const arrays::Factor first = factor_of(a), second = factor_of(b);
  const arrays::ProductForm form{terms,
                                 accumulator == "fp8"       ? Accumulator::Fp8Unit
                                 : accumulator == "integer" ? Accumulator::Integer
                                 : accumulator == "adder"   ? Accumulator::Adder
                                                            : Accumulator::Fp32,
                                 rounded_partials,
                                 parse_dtype(partial_type),
                                 related,
                                 summed_later};
  const auto call = [&](const double* x, const double* y) {
    Fields result(1, size);
    const IeeeMode ieee;
    const nb::gil_scoped_acquire held;
    const auto lend = [](const double* data, Index count) {
      return nb::cast(Made(const_cast<double*>(data), {static_cast<std::size_t>(count)}),
                      nb::rv_policy::reference);
    };
    map(lend(x, first.value.size()), lend(y, second.value.size()), lend(result[0], size));
    return result;
  };
  return made_by([&] { return arrays::sum_of_products(first, second, form, call, size); });
}

// The least and the most that may be stored, and the correctly rounded value.
Made stored_range(const Given& x, const std::string& dtype) {
  return made_by([round = Rounder(parse_dtype(dtype)), away = Rounder(parse_dtype(dtype), Rounding::TiesAway),
                  view = view_of(x)] {
    const auto rule = [&](arrays::Operands v) {
      return v[0].without_noise().replaced([&](Index, Interval y) {
        return state_of(y) == State::Unjudged || state_of(y) == State::AnyValue
                   ? y
                   : hull(rounded(y, round), rounded(y, away));
      });
    };
    return arrays::each_element({&view, 1}, rule, arrays::kIntervalFields);
  });
}

Verdict judge_traced(const NamedFields& expected, const Arrays& outputs, const std::string& convention,
                     const std::string& mode, JudgeOptions options, bool describe) {
  const std::vector<ExpectedArray> views = expected_arrays(expected);
  const Observed observed{to_tensors(outputs)};
  options.diagnose = describe;
  const nb::gil_scoped_release released;
  return judge_arrays(views, observed, {convention, {}, rounding_named(mode), rounding_named(mode)}, options);
}

// For outputs of these sizes that were shown to be right with no trial.
Verdict plain_pass(const std::string& convention, const std::vector<std::pair<std::string, Index>>& sizes) {
  Verdict verdict{{}, convention};
  verdict.conventions = {convention};
  for (const auto& [name, size] : sizes) {
    OutputFigures& output = verdict.outputs.emplace_back(OutputFigures{name});
    output.judged = size;
    output.resolution = kNaN;
  }
  return verdict;
}

}  // namespace

std::vector<ExpectedArray> expected_arrays(const NamedFields& fields) {
  std::vector<ExpectedArray> views;
  for (const auto& [name, array] : fields) views.push_back({name, view_of(array)});
  return views;
}

void bind_arrays(nb::module_& module) {
  module.def("each_element", each_element);
  module.def("each_row", each_row);
  module.def("with_fields", with_fields);
  module.def("round_rows", round_rows);
  module.def("read_back", read_back);
  module.def("sum_of_products", sum_of_products);
  module.def("stored_range", stored_range);
  module.def("plain_pass", plain_pass);
  module.def("judge_arrays", judge_traced);
  nb::class_<Verdict>(module, "ArrayVerdict")
      .def_prop_ro("status", &Verdict::status)
      .def_rw("conventions", &Verdict::conventions)
      .def_ro("diagnosis", &Verdict::diagnosis)
      .def_prop_ro("description", [](const Verdict& verdict) { return verdict.grounds.description; })
      .def("name_cause",
           [](Verdict& verdict, const std::string& key, const std::string& sentence,
              const std::string& instead_of) {
             verdict.grounds.causes.push_back({key, Stance::Predicts, sentence, instead_of});
             verdict.diagnosis = word_diagnosis(verdict.grounds);
           })
      .def("note_suspect",
           [](Verdict& verdict, const std::string& key, bool fits, const std::string& instead_of) {
             verdict.grounds.causes.push_back(
                 {key, fits ? Stance::Fits : Stance::Contradicts, "", instead_of});
           })
      .def_prop_ro("findings",
                   [](const Verdict& verdict) {
                     std::vector<std::pair<std::string, std::string>> findings;
                     for (const Finding& finding : verdict.findings)
                       findings.emplace_back(finding.test, finding.message);
                     return findings;
                   })
      .def("doubt",
           [](Verdict& verdict, const std::string& reason) {
             verdict.findings.clear();
             verdict.conventions.clear();
             verdict.inconclusive = reason;
           })
      .def("coarsen",
           [](Verdict& verdict, const Verdict& other) {
             for (std::size_t i = 0; i < verdict.outputs.size(); ++i)
               verdict.outputs[i].resolution =
                   at_least(verdict.outputs[i].resolution, other.outputs.at(i).resolution);
           })
      .def("report", [](const Verdict& verdict, const std::string& name) {
        CaseResult result{name, name};
        result.conclude(verdict);
        return std::pair(to_json(result), format_verdict(result.verdict));
      });
}

}  // namespace kassay::python
