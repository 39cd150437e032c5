#include "kassay/compare/judge.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "kassay/compare/diagnosis/diagnosis.h"
#include "kassay/compare/judge/trial.h"
#include "kassay/reference/formats/codec.h"
#include "kassay/reference/formats/float_mode.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/parallel.h"

namespace kassay {
namespace {

using VariantGroups = std::vector<std::vector<Variant>>;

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

// The variant to report a failure against: the one with the fewest wrong elements in a sample.
const Variant& closest_variant(const Problem& problem, const Observed& observed, const JudgeOptions& options,
                               const VariantGroups& groups) {
  constexpr Index kSampleBlocks = 32;
  const Variant* closest = &groups.front().front();
  Index fewest = std::numeric_limits<Index>::max();
  for (const std::vector<Variant>& group : groups) {
    for (const Variant& variant : group) {
      Index wrong = 0;
      for (const OutputFigures& output :
           run_trial(problem, observed, variant, options, {.most_blocks = kSampleBlocks}).outputs) {
        wrong += output.wrong;
      }
      if (wrong < fewest) closest = &variant;
      fewest = std::min(fewest, wrong);
    }
  }
  return *closest;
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
  // A convention that explains the outputs unaided goes before one that needs an allowance.
  std::size_t fewest_modifiers = std::numeric_limits<std::size_t>::max();
  std::optional<std::pair<const Variant*, Trial>> best;
  for (const std::vector<Variant>& group : groups) {
    for (const Variant& variant : group) {
      if (best && best->first->modifiers() == variant.modifiers() &&
          find_named(problem.op->conventions, variant.convention)->widens_earlier) {
        verdict.conventions.push_back(variant.name());
        break;
      }
      Trial trial = run_trial(problem, observed, variant, options, {.stop_at_first_wrong = true});
      if (!trial.ok()) continue;
      verdict.conventions.push_back(variant.name());
      if (variant.modifiers().size() < fewest_modifiers) {
        fewest_modifiers = variant.modifiers().size();
        best.emplace(&variant, std::move(trial));
      }
      break;
    }
    if (fewest_modifiers == 0 && !options.all_conventions) break;
  }
  if (best) {
    adopt(verdict, *best->first, best->second);
    return *best->first;
  }

  const Variant& closest = closest_variant(problem, observed, options, groups);
  const DiagnosedTrial failed = options.diagnose && !options.tolerance
                                    ? diagnose(problem, observed, closest, options)
                                    : DiagnosedTrial{run_trial(problem, observed, closest, options)};
  adopt(verdict, closest, failed.trial);
  verdict.diagnosis = failed.diagnosis;
  return closest;
}

}  // namespace

Verdict judge(const Problem& problem, const Observed& observed, const JudgeOptions& options) {
  const IeeeMode ieee;
  const Observed shaped = in_declared_shapes(problem, observed);
  Verdict verdict{shaped.findings};
  bool complete = true;
  for (const TensorDeclaration& output : problem.op->outputs) {
    if (output.presence != Presence::Required || shaped.outputs.contains(output.name)) continue;
    verdict.findings.push_back({"missing", output.name, "there is no output " + output.name});
    complete = false;
  }
  if (!complete) return verdict;
  const Variant variant = judge_numbers(problem, shaped, options, verdict);
  if (options.pictures) verdict.pictures = draw_errors(problem, shaped, variant, options, !verdict.ok());
  for (const auto& [name, output] : shaped.outputs) {
    if (!problem.op->has_rank_axis(*problem.op->find_tensor(name))) continue;
    if (const auto finding = compare_ranks(name, output)) verdict.findings.push_back(*finding);
  }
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
  return make_problem(op, request);
}

Verdict check(const Op& op, const TensorMap& inputs, const TensorMap& outputs, const Values& parameters,
              const JudgeOptions& options) {
  check_policy(options.policy, {&op});
  return judge(problem_for(op, inputs, outputs, parameters, options.policy), {outputs}, options);
}

}  // namespace kassay
