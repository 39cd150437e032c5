#include "kassay/compare/diagnosis/causes/suspect.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "kassay/compare/diagnosis/advice.h"
#include "kassay/compare/diagnosis/causes/widening.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::diagnosis {
namespace {

using Kind = Suspect::Kind;

constexpr std::array kKindNames{"convention", "bug",          "allowance", "widened",
                                "format",     "format+limit", "parameter", "input"};

struct InputFault {
  const char* name;
  const char* phrase;
  double (*apply)(double);  // null: the input is left out
  bool needs_f32 = false;   // A 16-bit reciprocal would be too coarse.
};

constexpr std::array kInputFaults{InputFault{"absent", "is ignored", nullptr},
                                  InputFault{"0", "is ignored, as if it were 0", [](double) { return 0.0; }},
                                  InputFault{"1", "is ignored, as if it were 1", [](double) { return 1.0; }},
                                  InputFault{"negated", "is negated", [](double x) { return -x; }},
                                  InputFault{"inverted", "is inverted: a product and a quotient are mixed up",
                                             [](double x) { return 1 / x; }, true}};

std::vector<Variant> variants_allowing(const Failure& failure, const std::string& allowance) {
  Policy unpinned{"", resolve_policy(failure.options.policy, failure.problem).allow};
  if (!allowance.empty()) unpinned.allow.push_back(allowance);
  std::vector<Variant> variants;
  for (const std::vector<Variant>& group : accepted_variants(failure.problem, unpinned))
    variants.insert(variants.end(), group.begin(), group.end());
  return variants;
}

// Ties are rare, so the way that they round is left as the closest variant has it.
std::vector<Variant> with_ties_as_they_are(const Failure& failure, std::vector<Variant> variants) {
  if (!contains(failure.variant.modifiers(), kTiesAway))
    std::erase_if(variants, [](const Variant& variant) { return contains(variant.modifiers(), kTiesAway); });
  return variants;
}

// The problem as its caller would have had to pose it. Throws InputError.
Problem reposed(const Problem& altered) {
  return make_problem(*altered.op, {altered.inputs, altered.parameters, altered.outputs, {}, altered.slots});
}

// Each of these alters the hypothesis, and says whether the suspect applies to the case.

bool change_convention(const Failure& failure, const Suspect& suspect, Hypothesis& hypothesis) {
  hypothesis.variants = variants_allowing(failure, "");
  std::erase_if(hypothesis.variants,
                [&](const Variant& variant) { return variant.convention != suspect.name; });
  std::ranges::stable_sort(hypothesis.variants, {}, [](const Variant& v) { return v.modifiers().size(); });
  return true;
}

bool plant_bug(const Suspect& suspect, Hypothesis& hypothesis) {
  const std::string& doc = find_named(hypothesis.problem.op->known_bugs, suspect.name)->doc;
  const std::string_view opening = "Matches ";
  hypothesis.claim = doc.starts_with(opening) ? doc.substr(opening.size()) : "a known bug: " + doc;
  for (Variant& variant : hypothesis.variants) variant.switches.push_back(suspect.name);
  return true;
}

bool allow(const Failure& failure, const Suspect& suspect, Hypothesis& hypothesis) {
  if (contains(resolve_policy(failure.options.policy, failure.problem).allow, suspect.name)) return false;
  hypothesis.variants = with_ties_as_they_are(failure, variants_allowing(failure, suspect.name));
  std::erase_if(hypothesis.variants,
                [&](const Variant& v) { return !contains(v.modifiers(), suspect.name); });
  hypothesis.claim =
      fmt::format("if {}: {}.", clause_of(*failure.problem.op, suspect), allow_option(suspect.name));
  return !hypothesis.variants.empty();
}

bool narrow(const Failure& failure, const Suspect& suspect, Hypothesis& hypothesis) {
  const Problem& problem = failure.problem;
  const std::optional<Narrowed> narrowed = narrow_widened(
      *problem.op, problem.inputs, failure.observed.outputs, problem.parameters, parse_dtype(suspect.name));
  if (!narrowed) return false;
  hypothesis.problem = narrowed->problem;
  hypothesis.observed.outputs = narrowed->outputs;
  // A library's preset allows other things for other types.
  const Failure as_narrow{hypothesis.problem, hypothesis.observed, failure.variant, failure.options};
  hypothesis.variants = variants_allowing(as_narrow, "");
  hypothesis.claim = "if " + narrowed->advice;
  return true;
}

bool change_format(const Suspect& suspect, Hypothesis& hypothesis) {
  Problem& problem = hypothesis.problem;
  if (!hypothesis.observed.outputs.contains(suspect.name)) return false;
  const DType declared = problem.dtype(suspect.name), other = parse_dtype(suspect.value);
  if (other == declared || bytes_of(other) != bytes_of(declared)) return false;
  if (declared == DType::E2M1 || declared == DType::E8M0) return false;
  problem.outputs.at(suspect.name).dtype = other;
  for (auto& [slot, dtype] : problem.slots) {
    if (dtype == declared && bytes_of(dtype) == 1) dtype = other;
  }
  Tensor& output = hypothesis.observed.outputs.at(suspect.name);
  output = output.viewed_as(problem.type(suspect.name));
  hypothesis.instead_of = name_of(declared);
  hypothesis.claim =
      fmt::format("if the codes of {} are {}, not {}.", suspect.name, suspect.value, hypothesis.instead_of);
  if (suspect.kind == Kind::Format) return true;
  for (const Knob& knob : problem.op->parameters) {
    if (knob.kind != Knob::Kind::Real || !problem.parameters.has(knob.name)) continue;
    if (problem.parameters.real(knob.name) != format_of(declared).max) continue;
    problem.parameters.set(knob.name, format_of(other).max);
    return true;
  }
  return false;
}

bool change_parameter(const Suspect& suspect, Hypothesis& hypothesis) {
  Problem& problem = hypothesis.problem;
  if (!problem.parameters.has(suspect.name)) return false;
  hypothesis.instead_of = problem.parameters.word(suspect.name);
  hypothesis.claim = fmt::format("with {} = {}, not {}.", suspect.name, suspect.value, hypothesis.instead_of);
  problem.parameters.set(suspect.name, suspect.value);
  // A kernel's limit may lie past what a caller could ask for.
  if (find_named(problem.op->parameters, suspect.name)->kind != Knob::Kind::Real) problem = reposed(problem);
  return suspect.value != hypothesis.instead_of;
}

bool change_input(const Suspect& suspect, Hypothesis& hypothesis) {
  Problem& problem = hypothesis.problem;
  if (!problem.has(suspect.name)) return false;
  const InputFault& fault = *std::ranges::find(kInputFaults, suspect.value, &InputFault::name);
  hypothesis.claim = fmt::format("if {} {}.", suspect.name, fault.phrase);
  if (fault.apply == nullptr) {
    problem.inputs.erase(suspect.name);
    problem = reposed(problem);
    return true;
  }
  Tensor& input = problem.inputs.at(suspect.name);
  if (format_of(input.dtype()).is_integer() || (fault.needs_f32 && input.dtype() != DType::F32)) return false;
  input =
      Tensor::generated(input.type(), [input, apply = fault.apply](Index first, std::span<double> values) {
        input.read(first, values);
        std::ranges::transform(values, values.begin(), apply);
      });
  return true;
}

bool apply(const Failure& failure, const Suspect& suspect, Hypothesis& hypothesis) {
  switch (suspect.kind) {
    case Kind::Convention:
      return change_convention(failure, suspect, hypothesis);
    case Kind::Bug:
      return plant_bug(suspect, hypothesis);
    case Kind::Allowance:
      return allow(failure, suspect, hypothesis);
    case Kind::Widened:
      return narrow(failure, suspect, hypothesis);
    case Kind::Format:
    case Kind::FormatAndLimit:
      return change_format(suspect, hypothesis);
    case Kind::Parameter:
      return change_parameter(suspect, hypothesis);
    case Kind::Input:
      return change_input(suspect, hypothesis);
  }
  return false;
}

}  // namespace

std::string Suspect::key() const {
  return fmt::format("{}:{}{}{}", kKindNames.at(static_cast<std::size_t>(kind)), name,
                     value.empty() ? "" : "=", value);
}

Suspect Suspect::parse(const std::string& key) {
  const std::size_t colon = key.find(':');
  const auto* const kind = std::ranges::find(kKindNames, key.substr(0, colon));
  std::vector<std::string> parts = split(key.substr(colon + 1), '=');
  if (kind == kKindNames.end() || parts.empty()) throw InputError(fmt::format("'{:.80}' is no cause", key));
  parts.resize(2);
  return {static_cast<Kind>(kind - kKindNames.begin()), parts[0], parts[1]};
}

std::vector<std::string> input_faults() {
  std::vector<std::string> names(kInputFaults.size());
  std::ranges::transform(kInputFaults, names.begin(), &InputFault::name);
  return names;
}

std::optional<Hypothesis> suppose(const Failure& failure, const Suspect& suspect) {
  Hypothesis hypothesis{failure.problem, failure.observed, unpinned_variants(failure)};
  try {
    return apply(failure, suspect, hypothesis) ? std::optional(std::move(hypothesis)) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::vector<Variant> unpinned_variants(const Failure& failure) {
  return with_ties_as_they_are(failure, variants_allowing(failure, ""));
}

std::string clause_of(const Op& op, const Suspect& suspect) {
  if (suspect.name == kTruncate) return "the store truncates";
  std::string doc = find_named(suspect.kind == Kind::Bug ? op.known_bugs : op.allowances, suspect.name)->doc;
  for (const std::string_view opening : {"Matches ", "if "}) {
    if (doc.starts_with(opening)) doc.erase(0, opening.size());
  }
  if (doc.ends_with('.')) doc.pop_back();
  if (doc.size() > 1 && std::isupper(doc[1]) == 0) doc[0] = static_cast<char>(std::tolower(doc[0]));
  return doc;
}

}  // namespace kassay::diagnosis
