#include "kassay/compare/diagnosis/diagnosis.h"

#include <fmt/core.h>

#include "kassay/compare/diagnosis/causes/search.h"
#include "kassay/compare/diagnosis/looks.h"
#include "kassay/compare/diagnosis/place.h"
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

Lines explain(const Failure& failure) {
  const Op& op = *failure.problem.op;
  const Landmarks landmarks = op.landmarks ? op.landmarks(failure.problem) : Landmarks();
  Lines lines;
  bool only_unwritten = true, only_factors = true;
  for (const OutputSurvey& output : failure.outputs) {
    if (!output.failed) continue;
    if (output.unwritten.count() > 0) {
      add(lines, fmt::format("Never written: {}.", describe_place(output, output.unwritten, landmarks)));
      if (output.wrong.count() == 0) continue;
    }
    only_unwritten = false;
    const Look look = describe_look(failure.problem, output);
    only_factors = only_factors && look.is_one_factor;
    add(lines, ask_the_op(failure, output));
    add(lines, look.sentence);
    const Footprint& footprint = output.wrong.count() > 0 ? output.wrong : output.noisy;
    if (footprint.count() > 0)
      add(lines, fmt::format("Where: {}.", describe_place(output, footprint, landmarks)));
    add(lines, describe_value_range(failure.problem, output));
  }
  if (only_unwritten) return lines;

  const Causes causes = find_causes(failure, only_factors);
  if (causes.named.size() == 1) return causes.named;
  if (!causes.named.empty()) {
    lines = causes.named;
    lines.emplace_back("This case cannot tell these causes apart.");
    return lines;
  }
  add(lines, name_right_outputs(failure));
  lines.insert(lines.end(), causes.hints.begin(), causes.hints.end());
  if (causes.hints.empty()) lines.emplace_back(kNothingFits);
  return lines;
}

}  // namespace

DiagnosedTrial diagnose(const Problem& problem, const Observed& observed, const Variant& closest,
                        const JudgeOptions& options) {
  const Failure failure = survey_failure(problem, observed, closest, options);
  try {
    return {failure.trial, failure.trial.ok() ? "" : join(explain(failure), "\n")};
  } catch (const std::exception& error) {
    // The verdict stands whatever goes wrong in explaining it.
    return {failure.trial, fmt::format("The diagnosis broke off: {}", error.what())};
  }
}

}  // namespace kassay
