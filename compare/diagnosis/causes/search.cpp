#include "kassay/compare/diagnosis/causes/search.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "kassay/compare/diagnosis/causes/hearing.h"
#include "kassay/compare/diagnosis/causes/parameter_fit.h"
#include "kassay/reference/support/text.h"

namespace kassay::diagnosis {
namespace {

using Kind = Suspect::Kind;

void withhold(Cause& cause) { cause = {cause.key, Stance::Fits, "", cause.instead_of}; }

class CauseSearch {
 public:
  CauseSearch(const Failure& failure, bool only_factors)
      : failure_(failure), problem_(failure.problem), op_(*problem_.op), only_factors_(only_factors) {}

  // From the most particular kind of cause to the most general. The first kind that is named ends the search.
  Causes run() {
    for (const auto step : {&CauseSearch::try_conventions, &CauseSearch::try_bugs, &CauseSearch::try_types,
                            &CauseSearch::try_choices, &CauseSearch::try_inputs, &CauseSearch::try_numbers}) {
      (this->*step)();
      if (first_that(Stance::Predicts) != nullptr) break;
    }
    try_allowances();
    keep_best_hints();
    Causes causes;
    for (const Testimony& testimony : heard_) causes.found.push_back(testimony.cause);
    const Testimony* lead = first_that(Stance::Predicts);
    if (lead == nullptr) lead = first_that(Stance::Suggests);
    if (lead != nullptr) causes.accepted = accepted_like(*lead);
    return causes;
  }

 private:
  // Null if the output does not pass with the suspect. Valid until the next call.
  Testimony* hear(const Suspect& suspect) {
    std::optional<Testimony> testimony = question(failure_, suspect);
    return testimony ? &heard_.emplace_back(std::move(*testimony)) : nullptr;
  }

  bool names(const Suspect& suspect) {
    const Testimony* testimony = hear(suspect);
    return testimony != nullptr && testimony->cause.stance == Stance::Predicts;
  }

  [[nodiscard]] const Testimony* first_that(Stance stance) const {
    const auto found = std::ranges::find(heard_, stance, [](const Testimony& t) { return t.cause.stance; });
    return found == heard_.end() ? nullptr : &*found;
  }

  static Kind kind_of(const Testimony& testimony) { return Suspect::parse(testimony.cause.key).kind; }

  [[nodiscard]] bool offers(Kind kind) const {
    return std::ranges::any_of(
        heard_, [&](const Testimony& t) { return t.cause.is_offered() && kind_of(t) == kind; });
  }

  // A wider bound would hide what a convention, a parameter or one factor explains.
  void keep_best_hints() {
    const bool has_better = offers(Kind::Convention) || offers(Kind::Parameter);
    for (Testimony& testimony : heard_) {
      const bool only_widens = kind_of(testimony) == Kind::Allowance || kind_of(testimony) == Kind::Bug;
      // Truncation alone predicts a factor. With another allowance it admits one of several steps.
      const bool hides_factor = only_factors_ && (Suspect::parse(testimony.cause.key).name != kTruncate ||
                                                  !testimony.variant.switches.empty());
      if ((has_better || hides_factor) && only_widens && testimony.cause.stance == Stance::Suggests)
        withhold(testimony.cause);
    }
  }

  [[nodiscard]] std::optional<Variant> accepted_like(const Testimony& testimony) const {
    std::vector<std::string> modifiers = testimony.variant.modifiers();
    std::erase(modifiers, Suspect::parse(testimony.cause.key).name);
    for (const std::vector<Variant>& group : accepted_variants(problem_, failure_.options.policy)) {
      for (const Variant& variant : group) {
        if (variant.convention == testimony.variant.convention && variant.modifiers() == modifiers)
          return variant;
      }
    }
    return std::nullopt;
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

  [[nodiscard]] bool has_finding(std::string_view test) const {
    return std::ranges::any_of(failure_.trial.findings, [&](const Finding& f) { return f.test == test; });
  }

  // So few that some value of a free parameter fits them, whatever the fault.
  [[nodiscard]] bool has_few_wrong() const {
    constexpr Index kFewest = 16;
    Index wrong = 0;
    for (const OutputSurvey& output : failure_.outputs) wrong += output.wrong.count();
    return wrong < kFewest && !has_finding("noise");
  }

  // Of several that fit, the plainest is offered.
  void try_conventions() {
    if (resolve_policy(failure_.options.policy, problem_).conventions.empty()) return;
    for (const Behaviour& convention : op_.conventions) hear({Kind::Convention, convention.name});
    std::ranges::stable_sort(heard_, {}, [](const Testimony& t) {
      return std::pair(t.cause.stance, t.variant.modifiers().size());
    });
    for (std::size_t i = 1; i < heard_.size(); ++i) withhold(heard_[i].cause);
  }

  void try_bugs() {
    if (is_blank()) return;
    for (const Behaviour& bug : op_.known_bugs) hear({Kind::Bug, bug.name});
  }

  // The right values, stored in another type.
  void try_types() {
    if (is_blank() || names({Kind::Widened, "bf16"}) || names({Kind::Widened, "f16"})) return;
    for (const OutputSurvey& output : failure_.outputs) {
      if (!output.failed) continue;
      for (const char* other : {"e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "f16", "bf16"}) {
        if (hear({Kind::Format, output.name, other}) == nullptr)
          hear({Kind::FormatAndLimit, output.name, other});
      }
    }
  }

  // Other values of words and flags.
  void try_choices() {
    for (const Knob& knob : op_.parameters) {
      const bool is_flag = knob.kind == Knob::Kind::Integer && knob.min == 0 && knob.max == 1;
      for (const std::string& choice : is_flag ? std::vector<std::string>{"0", "1"} : knob.choices)
        hear({Kind::Parameter, knob.name, choice});
    }
  }

  void try_inputs() {
    if (is_degenerate()) return;
    for (const TensorDeclaration& input : op_.inputs) {
      for (const std::string& fault : input_faults()) {
        if (names({Kind::Input, input.name, fault})) break;
      }
    }
  }

  void try_numbers() {
    const bool varied = std::ranges::any_of(failure_.outputs, &OutputSurvey::has_varied_wrong_values);
    for (const Knob& knob : op_.parameters) {
      if (knob.kind != Knob::Kind::Real || !problem_.parameters.has(knob.name)) continue;
      for (const FittedValue& fitted : fit_parameter(failure_, knob)) {
        Testimony* testimony = hear({Kind::Parameter, knob.name, fmt::format("{}", fitted.value)});
        // With enough digits a floor or a limit can be tuned to any one wrong value, and any
        // parameter to a bias, which is one number too.
        const bool may_be_tuned =
            !fitted.is_round && (only_factors_ || has_few_wrong() || !(fitted.is_short || varied));
        if (testimony == nullptr) continue;
        Cause& cause = testimony->cause;
        if (!fitted.is_round && has_few_wrong() && !has_finding("bias")) withhold(cause);
        if (!may_be_tuned || !cause.is_offered()) continue;
        cause.stance = Stance::Suggests;
        cause.sentence =
            fmt::format("Passes with {} = {}, not {}, but that value may be tuned to another fault.",
                        knob.name, fitted.value, cause.instead_of);
      }
    }
  }

  // Last, since to allow one hides whatever else is as small. Only a known bug is no better a cause.
  void try_allowances() {
    const Testimony* named = first_that(Stance::Predicts);
    if (is_blank() || (named != nullptr && kind_of(*named) != Kind::Bug)) return;
    hear({Kind::Allowance, kTruncate});
    for (const Behaviour& allowance : op_.allowances) hear({Kind::Allowance, allowance.name});
  }

  const Failure& failure_;
  const Problem& problem_;
  const Op& op_;
  bool only_factors_;
  std::vector<Testimony> heard_;
};

}  // namespace

Causes find_causes(const Failure& failure, bool only_factors) {
  return failure.has_unwritten() ? Causes() : CauseSearch(failure, only_factors).run();
}

}  // namespace kassay::diagnosis
