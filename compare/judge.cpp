#include "kassay/compare/judge.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "kassay/compare/diagnosis/causes/widening.h"
#include "kassay/compare/diagnosis/diagnosis.h"
#include "kassay/compare/judge/search.h"
#include "kassay/compare/traced/own_reference.h"
#include "kassay/reference/formats/codec.h"
#include "kassay/reference/formats/float_mode.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/parallel.h"

namespace kassay {
namespace {

Observed in_declared_shapes(const Problem& problem, Observed observed) {
  for (auto& [name, tensor] : observed.outputs) {
    if (!problem.outputs.contains(name)) throw_unknown("output", name, names_of(problem.op->outputs));
    const TensorType& type = problem.outputs.at(name);
    if (tensor.dtype() != type.dtype || tensor.size() != element_count(type.shape)) {
      throw InputError(fmt::format("{} must be {} {}, not {} {}", name, name_of(type.dtype),
                                   format_shape(type.shape), name_of(tensor.dtype()),
                                   format_shape(tensor.shape())));
    }
    tensor = tensor.viewed_as(type);
  }
  return observed;
}

// The first element of `piece` in rank 0's slice that some rank has other bits for, as that rank's flat
// index.
std::optional<Index> first_disagreement(const Tensor& output, Span piece) {
  const Index ranks = output.shape().front(), slice = output.size() / ranks, count = piece.end - piece.begin;
  const Index width = bytes_of(output.dtype());
  std::vector<std::byte> first(count * width), other(first.size());
  output.read_bits(piece.begin, count, first.data());
  for (Index rank = 1; rank < ranks; ++rank) {
    output.read_bits(rank * slice + piece.begin, count, other.data());
    if (std::memcmp(first.data(), other.data(), first.size()) == 0) continue;
    return rank * slice + piece.begin + (std::ranges::mismatch(first, other).in1 - first.begin()) / width;
  }
  return std::nullopt;
}

std::optional<Finding> compare_ranks(const std::string& name, const Tensor& output) {
  constexpr Index kPiece = Index{1} << 13;
  const Index slice = output.size() / output.shape().front();
  std::vector<std::optional<Index>> found(ceil_div(slice, kPiece));
  parallel_for(std::ssize(found), [&](Index i) {
    found[i] = first_disagreement(output, {i * kPiece, std::min((i + 1) * kPiece, slice)});
  });
  for (const std::optional<Index>& at : found) {
    if (!at) continue;
    return Finding{
        "ranks", name,
        fmt::format("{}{} = {:.9g}, but rank 0 has {:.9g}; every rank must end with the same bits", name,
                    format_shape(unflatten(*at, output.shape())), output.at(*at), output.at(*at % slice))};
  }
  return std::nullopt;
}

void adopt(Verdict& verdict, const Variant& variant, const Trial& trial) {
  verdict.convention = variant.name();
  verdict.outputs = trial.outputs;
  verdict.judged_share = trial.judged_share;
  verdict.findings.insert(verdict.findings.end(), trial.findings.begin(), trial.findings.end());
}

// Gives the variant that the verdict is for.
Variant judge_numbers(const Problem& problem, const Observed& observed, const JudgeOptions& options,
                      Verdict& verdict) {
  VariantGroups groups = accepted_variants(problem, options.policy);
  if (options.tolerance) groups = {{groups.front().front()}};
  if (const auto found = explain_outputs(problem, observed, options, groups)) {
    adopt(verdict, found->variant, found->trial);
    verdict.conventions = found->conventions;
    verdict.cost = found->cost;
    verdict.inconclusive = found->inconclusive;
    return found->variant;
  }

  const Variant& closest = closest_variant(problem, observed, options, groups);
  const DiagnosedTrial failed = options.diagnose && !options.tolerance && options.suspects.empty()
                                    ? diagnose(problem, observed, closest, options)
                                    : DiagnosedTrial{closest, run_trial(problem, observed, closest, options)};
  adopt(verdict, failed.variant, failed.trial);
  verdict.diagnosis = failed.diagnosis;
  verdict.grounds = failed.grounds;
  return failed.variant;
}

}  // namespace

Verdict judge(const Problem& problem, const Observed& observed, const JudgeOptions& options) {
  const IeeeMode ieee;
  const Observed shaped = in_declared_shapes(problem, observed);
  Verdict verdict{shaped.findings};
  bool complete = true;
  for (const TensorDeclaration& output : problem.op->outputs) {
    if (shaped.outputs.contains(output.name)) continue;
    if (output.presence != Presence::Required) {
      verdict.absent.push_back(output.name);
      continue;
    }
    verdict.findings.push_back({"missing", output.name, "there is no output " + output.name});
    complete = false;
  }
  if (!complete) return verdict;
  const Variant variant =
      (problem.op->own ? judge_by_reference : judge_numbers)(problem, shaped, options, verdict);
  if (!options.suspects.empty() && !problem.op->own)
    verdict.grounds.causes = hear_suspects(problem, shaped, variant, options);
  if (options.pictures) verdict.pictures = draw_errors(problem, shaped, variant, options, verdict.failed());
  for (const auto& [name, output] : shaped.outputs) {
    if (!problem.op->has_rank_axis(*problem.op->find_tensor(name))) continue;
    if (const auto finding = compare_ranks(name, output)) verdict.findings.push_back(*finding);
  }
  if (verdict.failed()) verdict.inconclusive.clear();
  return verdict;
}

Problem problem_for(const Op& op, const TensorMap& inputs, const TensorMap& outputs, const Values& parameters,
                    const Policy& policy) {
  ProblemRequest request{inputs};
  std::vector<DType> dtypes;
  for (const auto& [name, tensor] : inputs) dtypes.push_back(tensor.dtype());
  for (const auto& [name, tensor] : outputs) {
    request.outputs[name] = tensor.type();
    dtypes.push_back(tensor.dtype());
  }
  request.parameters = resolve_policy(policy, op, dtypes).parameters;
  request.parameters.update(parameters);
  try {
    return make_problem(op, request);
  } catch (const InputError& error) {
    const std::string hint = diagnosis::suspect_widening(op, inputs, outputs, request.parameters);
    throw InputError(hint.empty() ? error.what() : fmt::format("{}. {}", error.what(), hint));
  }
}

Verdict check(const Op& op, const TensorMap& inputs, const TensorMap& outputs, const Values& parameters,
              const JudgeOptions& options) {
  check_policy(options.policy, {&op});
  return judge(problem_for(op, inputs, outputs, parameters, options.policy), {outputs}, options);
}

}  // namespace kassay
