#include "kassay/reference/cases/case_builder.h"

#include <cstring>

#include "kassay/reference/formats/float_mode.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

// Only settings that differ from their fallback count, so that a new setting leaves old cases as they were.
Random case_random(const Case& c, const Values& values, std::uint64_t seed) {
  Random random = Random(seed).fork(c.op->family).fork(c.pattern);
  for (const Knob& knob : c.op->settings) {
    if (values.has(knob.name) && values.word(knob.name) != knob.fallback) {
      random = random.fork(knob.name).fork(values.word(knob.name));
    }
  }
  return random;
}

Tensor with_nan_outside(const Tensor& tensor, Spans live) {
  return {tensor.type(), [tensor, live = std::move(live)](Index first, Index count, std::byte* bits) {
            const Format& format = format_of(tensor.dtype());
            Index next = first;
            const auto poison_up_to = [&](Index end) {
              for (; next < end; ++next)
                std::memcpy(bits + (next - first) * format.bytes, &format.nan_code, format.bytes);
            };
            for (const Span& span : clipped(live, {first, first + count})) {
              poison_up_to(span.begin);
              tensor.read_bits(span.begin, span.end - span.begin, bits + (span.begin - first) * format.bytes);
              next = span.end;
            }
            poison_up_to(first + count);
          }};
}

}  // namespace

CaseBuilder::CaseBuilder(const Case& c, std::uint64_t seed, const Values& parameters, Index call)
    : case_(&c), values_(c.values()), random_(case_random(c, values_, seed)), call_(call) {
  for (const auto& [name, text] : parameters) {
    const Knob* knob = find_named(op().parameters, name);
    if (knob == nullptr) throw_unknown(op().name + " parameter", name, names_of(op().parameters));
    values_.set(name, canonical_value(*knob, text));
  }
  for (std::size_t i = 0; i < c.dtypes.size(); ++i) slots_[op().slots[i].name] = c.dtypes[i];
}

bool CaseBuilder::has(std::string_view tensor) const {
  const TensorDeclaration* declaration = op().find_tensor(tensor);
  return declaration != nullptr && case_->has_tensor(*declaration);
}

DType CaseBuilder::dtype(std::string_view name) const {
  if (const auto slot = slots_.find(name); slot != slots_.end()) return slot->second;
  const std::string setting = "dtype." + std::string(name);
  if (values_.has(setting)) return parse_dtype(values_.word(setting));
  return allowed_dtypes(*op().find_tensor(name), slots_).front();
}

void CaseBuilder::default_parameter(const std::string& name, double value) {
  if (!values_.has(name)) values_.set(name, value);
}

void CaseBuilder::fill(const std::string& input, Generator generator) {
  if (!has(input)) return;
  const TensorDeclaration& declaration = *op().find_tensor(input);
  if (!is_widened_by_a_form(op(), input, dtype(input)))
    require_dtype(input, dtype(input), allowed_dtypes(declaration, slots_));
  inputs_[input] = Tensor::generated({dtype(input), dimensions_.shape_of(declaration)}, std::move(generator));
}

void CaseBuilder::fill(const std::string& input, std::vector<Index> integers) {
  for (const Index value : integers) {
    if (static_cast<double>(std::abs(value)) > format_of(DType::I32).max) {
      throw InputError("the case is too large: " + input + " would not fit in i32");
    }
  }
  const auto shared = std::make_shared<const std::vector<Index>>(std::move(integers));
  fill(input, each([shared](Index i) { return static_cast<double>(shared->at(i)); }));
}

Problem CaseBuilder::finish() const {
  ProblemRequest request{.inputs = inputs_, .dtypes = slots_};
  for (const Knob& knob : op().parameters) {
    if (values_.has(knob.name)) request.parameters.set(knob.name, values_.word(knob.name));
  }
  for (const TensorDeclaration& output : op().outputs) {
    if (!has(output.name)) continue;
    if (!is_widened_by_a_form(op(), output.name, dtype(output.name)))
      require_dtype(output.name, dtype(output.name), allowed_dtypes(output, slots_));
    request.optional.insert(output.name);
    request.dtypes[output.name] = dtype(output.name);
  }
  Problem problem = make_problem(op(), request);
  for (auto& [name, tensor] : problem.inputs) {
    Spans live = problem.live(name);
    if (element_count(live) < tensor.size()) tensor = with_nan_outside(tensor, std::move(live));
  }
  return problem;
}

Problem instantiate(const Case& c, std::uint64_t seed, const Values& parameters, Index call) {
  const IeeeMode ieee;
  CaseBuilder builder(c, seed, parameters, call);
  c.op->generate(builder);
  return builder.finish();
}

}  // namespace kassay
