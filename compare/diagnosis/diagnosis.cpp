#include "kassay/compare/diagnosis/diagnosis.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "kassay/compare/diagnosis/causes/hearing.h"
#include "kassay/compare/diagnosis/causes/search.h"
#include "kassay/compare/diagnosis/causes/widening.h"
#include "kassay/compare/diagnosis/looks.h"
#include "kassay/compare/diagnosis/place.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

using namespace diagnosis;  // NOLINT(google-build-using-namespace)
using Lines = std::vector<std::string>;

void add(Lines& lines, const std::string& line) {
  if (!line.empty()) lines.push_back(line);
}

std::string ask_the_op(const Failure& failure, const OutputSurvey& output) {
  if (!failure.problem.op->explain) return "";
  Spans wrong;
  for (const Sample& sample : output.samples) {
    if (sample.wrong) wrong.push_back({sample.flat, sample.flat + 1});
  }
  return failure.problem.op->explain(failure.problem, failure.observed.outputs, output.name,
                                     normalised(std::move(wrong)));
}

std::string name_right_outputs(const Failure& failure) {
  Lines right;
  for (const OutputSurvey& output : failure.outputs) {
    if (!output.failed) right.push_back(output.name);
  }
  return right.empty() ? ""
                       : fmt::format("{} {} right.", join(right, " and "), right.size() == 1 ? "is" : "are");
}

// A caller may have forgotten one that the op does not insist on. That would spoil most of an output.
std::string name_absent_inputs(const Failure& failure) {
  const Problem& problem = failure.problem;
  const auto is_spoilt = [](const OutputSurvey& output) {
    return 2 * output.wrong.count() > element_count(output.type.shape);
  };
  if (std::ranges::none_of(failure.outputs, is_spoilt)) return "";
  // Where a form adds inputs, they stand in for the one that it drops.
  const bool is_replaced = std::ranges::any_of(
      problem.inputs, [&](const auto& input) { return is_added_by_a_form(*problem.op, input.first); });
  Lines absent;
  for (const TensorDeclaration& input : problem.op->inputs) {
    if (input.presence != Presence::Optional && !problem.has(input.name)) absent.push_back(input.name);
  }
  if (absent.empty() || is_replaced) return "";
  return fmt::format("The inputs have no {}, so the reference used none. Did the kernel have one?",
                     join(absent, " or "));
}

struct Description {
  Lines lines;
  bool only_unwritten = true, only_factors = true;
};

Description describe(const Failure& failure) {
  const Op& op = *failure.problem.op;
  const Landmarks landmarks = op.landmarks ? op.landmarks(failure.problem) : Landmarks();
  Description description;
  Lines& lines = description.lines;
  for (const OutputSurvey& output : failure.outputs) {
    if (!output.failed) continue;
    if (output.unwritten.count() > 0) {
      add(lines, fmt::format("Never written: {}.", describe_place(output, output.unwritten, landmarks)));
      if (output.wrong.count() == 0) continue;
    }
    description.only_unwritten = false;
    const Look look = describe_look(failure.problem, output);
    description.only_factors = description.only_factors && look.is_one_factor;
    add(lines, ask_the_op(failure, output));
    add(lines, look.sentence);
    const Footprint& footprint = output.wrong.count() > 0 ? output.wrong : output.noisy;
    if (footprint.count() > 0)
      add(lines, fmt::format("Where: {}.", describe_place(output, footprint, landmarks)));
    add(lines, describe_value_range(failure.problem, output));
    add(lines, describe_narrow_values(failure, output));
  }
  if (!description.only_unwritten) add(lines, name_right_outputs(failure));
  add(lines, name_absent_inputs(failure));
  return description;
}

DiagnosedTrial explain(const Failure& failure) {
  Description description = describe(failure);
  DiagnosedTrial result{failure.variant, failure.trial};
  if (!description.only_unwritten) {
    Causes causes = find_causes(failure, description.only_factors);
    result.grounds.causes = std::move(causes.found);
    if (causes.accepted && causes.accepted->name() != failure.variant.name()) {
      const Failure refitted =
          survey_failure(failure.problem, failure.observed, *causes.accepted, failure.options);
      if (!refitted.trial.ok()) {
        result.variant = refitted.variant;
        result.trial = refitted.trial;
        const bool were_factors = std::exchange(description, describe(refitted)).only_factors;
        // The closest variant's roundings can hide that one factor explains it all.
        if (description.only_factors && !were_factors)
          result.grounds.causes = find_causes(refitted, true).found;
      }
    }
  }
  result.grounds.description = join(description.lines, "\n");
  result.diagnosis = word_diagnosis(result.grounds, description.only_unwritten ? "" : kNothingFits);
  return result;
}

}  // namespace

DiagnosedTrial diagnose(const Problem& problem, const Observed& observed, const Variant& closest,
                        const JudgeOptions& options) {
  const Failure failure = survey_failure(problem, observed, closest, options);
  try {
    return failure.trial.ok() ? DiagnosedTrial{closest, failure.trial} : explain(failure);
  } catch (const std::exception& error) {
    // The verdict stands whatever goes wrong in explaining it.
    return {closest, failure.trial, fmt::format("The diagnosis broke off: {}", error.what())};
  }
}

std::vector<Cause> hear_suspects(const Problem& problem, const Observed& observed, const Variant& variant,
                                 const JudgeOptions& options) {
  const Failure failure = survey_failure(problem, observed, variant, options);
  std::vector<Cause> causes(options.suspects.size());
  std::ranges::transform(options.suspects, causes.begin(), [&](const std::string& key) {
    return cross_question(failure, Suspect::parse(key));
  });
  return causes;
}

}  // namespace kassay
