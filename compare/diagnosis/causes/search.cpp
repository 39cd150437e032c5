#include "kassay/compare/diagnosis/causes/search.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/compare/diagnosis/parameter_fit.h"
#include "kassay/compare/diagnosis/causes/probe.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::diagnosis {
namespace {

// One code, such as the largest, reads as a legal value in several formats.
bool has_varied_wrong_values(const OutputSurvey& output) {
  constexpr std::size_t kFewest = 6;
  std::vector<double> values;
  for (const Sample& sample : output.samples) {
    if (sample.wrong && std::isfinite(sample.got) && !contains(values, sample.got))
      values.push_back(sample.got);
    if (values.size() == kFewest) return true;
  }
  return false;
}

// A doc string as part of a sentence.
std::string as_clause(std::string doc) {
  if (doc.ends_with('.')) doc.pop_back();
  if (doc.size() > 1 && std::isupper(doc[1]) == 0) doc[0] = static_cast<char>(std::tolower(doc[0]));
  return doc;
}

// The problem as its caller would have had to pose it; nothing if the op refuses that.
std::optional<Problem> reposed(const Problem& altered) {
  try {
    return make_problem(*altered.op,
                        {altered.inputs, altered.parameters, altered.outputs, {}, altered.slots});
  } catch (const InputError&) {
    return std::nullopt;
  }
}

class Search {
 public:
  Search(const Failure& failure, bool only_factors)
      : failure_(failure),
        problem_(failure.problem),
        op_(*problem_.op),
        only_factors_(only_factors),
        unpinned_{"", resolve_policy(failure.options.policy, problem_).allow},
        variants_(variants_of(unpinned_)) {}

  // From the most particular kind of cause to the most general. The first kind that fits ends the search.
  Causes run() {
    for (const auto step : {&Search::try_conventions, &Search::try_bugs_and_allowances, &Search::try_formats,
                            &Search::try_choices, &Search::try_inputs, &Search::try_numbers}) {
      (this->*step)();
      if (!causes_.named.empty()) break;
    }
    return causes_;
  }

 private:
  // Ties are rare, so the way that they round is left as the closest variant has it.
  [[nodiscard]] std::vector<Variant> variants_of(const Policy& policy) const {
    std::vector<Variant> variants;
    for (const std::vector<Variant>& group : accepted_variants(problem_, policy)) {
      for (const Variant& variant : group) {
        if (!contains(variant.modifiers(), kTiesAway) || contains(failure_.variant.modifiers(), kTiesAway))
          variants.push_back(variant);
      }
    }
    return variants;
  }

  [[nodiscard]] Outcome test(const std::vector<Variant>& variants) const {
    return probe(failure_, problem_, failure_.observed, variants);
  }

  void name_if_sharp(const std::optional<Problem>& problem, const std::string& sentence) {
    if (problem && probe(failure_, *problem, failure_.observed, variants_).fit == Fit::Sharp)
      causes_.named.push_back(sentence);
  }

  // Whether the wrong elements hold so few values that a degenerate input would give them too.
  [[nodiscard]] bool is_degenerate() const {
    return std::ranges::all_of(failure_.outputs, [](const OutputSurvey& output) {
      return !output.failed ||
             (output.wrong.count() > 0 && std::ranges::all_of(output.samples, [](const Sample& s) {
                return !s.wrong || s.got == 0 || !std::isfinite(s.got);
              }));
    });
  }

  [[nodiscard]] bool is_blank() const {
    return std::ranges::all_of(failure_.outputs, [](const OutputSurvey& output) {
      return std::ranges::all_of(output.samples,
                                 [](const Sample& s) { return s.got == 0 || std::isnan(s.got); });
    });
  }

  void try_conventions() {
    if (resolve_policy(failure_.options.policy, problem_).conventions.empty()) return;
    std::vector<Variant> variants;
    for (const std::vector<Variant>& group : accepted_variants(problem_, unpinned_))
      variants.insert(variants.end(), group.begin(), group.end());
    std::ranges::stable_sort(variants, {}, [](const Variant& variant) { return variant.modifiers().size(); });
    const Outcome outcome = test(variants);
    if (outcome.fit == Fit::None) return;
    const std::string which =
        fmt::format("the convention {}, not {}.", outcome.variant.name(), failure_.options.policy.convention);
    if (outcome.fit == Fit::Sharp) return causes_.named.push_back("Matches " + which);
    causes_.hints.push_back("Passes under " + which);
    passes_as_it_is_ = true;
  }

  void try_bugs_and_allowances() {
    if (is_blank()) return;
    for (const Behaviour& bug : op_.known_bugs) {
      std::vector<Variant> variants = variants_;
      for (Variant& variant : variants) variant.switches.push_back(bug.name);
      const Fit fit = test(variants).fit;
      if (fit == Fit::Sharp)
        causes_.named.push_back(bug.doc.starts_with("Matches") ? bug.doc : "Matches a known bug: " + bug.doc);
      if (fit == Fit::Loose && !passes_as_it_is_) {
        causes_.hints.push_back(
            fmt::format("Within the error of the known bug {} ({}), which only widens the bound.", bug.name,
                        as_clause(bug.doc)));
      }
    }
    try_allowance({kTruncate, "The store truncates."});
    for (const Behaviour& allowance : op_.allowances) try_allowance(allowance);
  }

  void try_allowance(const Behaviour& allowance) {
    if (contains(unpinned_.allow, allowance.name)) return;
    Policy lenient = unpinned_;
    lenient.allow.push_back(allowance.name);
    std::vector<Variant> variants = variants_of(lenient);
    std::erase_if(variants,
                  [&](const Variant& variant) { return !contains(variant.modifiers(), allowance.name); });
    const Fit fit = test(variants).fit;
    const std::string clause = as_clause(allowance.doc);
    if (fit == Fit::Sharp) {
      causes_.named.push_back(fmt::format("Matches if {}: --allow {}.", clause, allowance.name));
    } else if (fit != Fit::None && !passes_as_it_is_) {
      causes_.hints.push_back(fmt::format("Passes with --allow {} ({}), {}.", allowance.name, clause,
                                          fit == Fit::Loose
                                              ? "which only widens the bound"
                                              : "but the errors are too few to show that as the cause"));
    }
  }

  // The right values, stored in another format of the same width.
  void try_formats() {
    for (const OutputSurvey& output : failure_.outputs) {
      if (!output.failed || !problem_.outputs.contains(output.name) || !has_varied_wrong_values(output))
        continue;
      for (const DType other :
           {DType::E4M3FN, DType::E4M3FNUZ, DType::E5M2, DType::E5M2FNUZ, DType::F16, DType::BF16}) {
        const DType declared = output.type.dtype;
        if (other == declared || bytes_of(other) != bytes_of(declared) || !fits_format(output, other))
          continue;
        causes_.named.push_back(fmt::format("Matches if the codes of {} are {}, not {}.", output.name,
                                            name_of(other), name_of(declared)));
      }
    }
  }

  [[nodiscard]] bool fits_format(const OutputSurvey& output, DType other) const {
    Problem problem = problem_;
    problem.outputs.at(output.name).dtype = other;
    for (auto& [slot, dtype] : problem.slots) {
      if (dtype == output.type.dtype && bytes_of(dtype) == 1) dtype = other;
    }
    Observed observed = failure_.observed;
    observed.outputs.at(output.name) = observed.outputs.at(output.name).viewed_as(problem.type(output.name));
    // Read in the other format the output is right, so there are no wrong values for it to predict.
    const auto passes = [&] { return probe(failure_, problem, observed, variants_).fit != Fit::None; };
    if (passes()) return true;
    // A limit that was the format's largest value may have gone with the format.
    for (const Knob& knob : op_.parameters) {
      if (knob.kind != Knob::Kind::Real || !problem.parameters.has(knob.name)) continue;
      if (problem.parameters.real(knob.name) != format_of(output.type.dtype).max) continue;
      problem.parameters.set(knob.name, format_of(other).max);
      return passes();
    }
    return false;
  }

  // Other values of words and flags.
  void try_choices() {
    for (const Knob& knob : op_.parameters) {
      if (!problem_.parameters.has(knob.name)) continue;
      const bool is_flag = knob.kind == Knob::Kind::Integer && knob.min == 0 && knob.max == 1;
      const std::string& given = problem_.parameters.word(knob.name);
      for (const std::string& choice : is_flag ? std::vector<std::string>{"0", "1"} : knob.choices) {
        if (choice == given) continue;
        Problem problem = problem_;
        problem.parameters.set(knob.name, choice);
        name_if_sharp(reposed(problem),
                      fmt::format("Matches with {} = {}, not {}.", knob.name, choice, given));
      }
    }
  }

  void try_inputs() {
    if (is_degenerate()) return;
    for (const TensorDeclaration& input : op_.inputs) {
      if (!problem_.has(input.name)) continue;
      const std::size_t before = causes_.named.size();
      if (input.presence != Presence::Required) {
        Problem problem = problem_;
        problem.inputs.erase(input.name);
        name_if_sharp(reposed(problem), fmt::format("Matches if {} is ignored.", input.name));
      }
      if (causes_.named.size() == before && !format_of(problem_.dtype(input.name)).is_integer())
        try_altered(input.name);
    }
  }

  void try_altered(const std::string& name) {
    struct Alteration {
      const char* phrase;
      double (*apply)(double);
    };
    const Tensor& input = problem_.input(name);
    for (const Alteration alteration : {Alteration{"is ignored, as if it were 0", [](double) { return 0.0; }},
                                        Alteration{"is ignored, as if it were 1", [](double) { return 1.0; }},
                                        Alteration{"is negated", [](double x) { return -x; }}}) {
      Problem problem = problem_;
      problem.inputs[name] = Tensor::generated(input.type(), [&](Index first, std::span<double> values) {
        input.read(first, values);
        std::ranges::transform(values, values.begin(), alteration.apply);
      });
      name_if_sharp(problem, fmt::format("Matches if {} {}.", name, alteration.phrase));
    }
    if (input.dtype() != DType::F32) return;  // A 16-bit reciprocal would be too coarse.
    Problem problem = problem_;
    problem.inputs[name] = Tensor::generated(input.type(), [&](Index first, std::span<double> values) {
      input.read(first, values);
      for (double& value : values) value = 1 / value;
    });
    name_if_sharp(problem,
                  fmt::format("Matches if {} is inverted: a product and a quotient are mixed up.", name));
  }

  void try_numbers() {
    for (const Knob& knob : op_.parameters) {
      if (knob.kind != Knob::Kind::Real || !problem_.parameters.has(knob.name)) continue;
      const auto fitted = fit_parameter(failure_, knob, variants_);
      if (!fitted) continue;
      const std::string which =
          fmt::format("{} = {}, not {}", knob.name, fitted->values, problem_.parameters.word(knob.name));
      // With enough digits a floor or a limit can be tuned to any one wrong value.
      const bool is_tuned =
          !fitted->is_short && std::ranges::none_of(failure_.outputs, has_varied_wrong_values);
      if (fitted->is_round || !(only_factors_ || is_tuned)) {
        causes_.named.push_back(fmt::format("Matches with {}.", which));
      } else {
        causes_.hints.push_back(
            fmt::format("Passes with {}, but that value may be tuned to another fault.", which));
      }
    }
  }

  const Failure& failure_;
  const Problem& problem_;
  const Op& op_;
  bool only_factors_;
  Policy unpinned_;
  std::vector<Variant> variants_;
  bool passes_as_it_is_ = false;  // under another convention
  Causes causes_;
};

}  // namespace

Causes find_causes(const Failure& failure, bool only_factors) {
  const auto has_unwritten = [](const OutputSurvey& output) { return output.unwritten.count() > 0; };
  return std::ranges::any_of(failure.outputs, has_unwritten) ? Causes() : Search(failure, only_factors).run();
}

}  // namespace kassay::diagnosis
