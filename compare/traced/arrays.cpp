#include "kassay/compare/traced/arrays.h"

#include <algorithm>

#include "kassay/compare/diagnosis/diagnosis.h"
#include "kassay/compare/judge/coverage.h"
#include "kassay/compare/judge/noise.h"
#include "kassay/reference/error/elementwise.h"
#include "kassay/reference/formats/float_mode.h"
#include "kassay/reference/op/yield.h"

namespace kassay {
namespace {

// A run is a row of the output, or several short ones, or a part of a long one.
Index run_length(const arrays::ArrayView& value) {
  constexpr Index kShortest = 64, kLongest = 16384;
  const Index columns = std::max<Index>(value.columns(), 1);
  return std::min(ceil_div(kShortest, columns) * columns, kLongest);
}

// Nothing says which elements have a shared deviation in common, so it is taken to be all of them.
Expected how_shared(const Value& value, const Rounder& round, Rounding mode, Index runs) {
  double shared = 0, all = 0, along = 0;
  if (value.has_noise()) {
    Scratch inverses(value.size());
    fill_values(0, inverses, [round, mode, centres = value.centres(), noises = Noises(value)](Index i) {
      const double drift = noises[i].drift;
      return 1 / stored_sigma(std::sqrt(noises[i].variance() + drift * drift), centres[i], round, mode);
    });
    for (Index i = 0; i < value.size(); ++i) {
      if (!(inverses[i] > 0 && inverses[i] < kInfinity)) continue;
      const Noise noise = value.noise(i);
      const double part = noise.shared * inverses[i], centre = value.centres()[i];
      shared += part * part;
      along += centre == 0 ? 0 : std::copysign(1, centre) * part;
      all += noise.variance() * inverses[i] * inverses[i];
    }
  }
  const double share = all > 0 ? shared / all : 0;
  const auto count = static_cast<double>(value.size()), others = static_cast<double>(runs - 1);
  const double eigenvalue = at_least(share, 1 / std::sqrt(count));
  // One signed deviation stands for several sources, which may partly cancel in it. Twice its size covers
  // that.
  const double aligned = all > 0 ? at_most(4 * (along * along / all + share) / count, share) : 0;
  return {.freedom = 1 / (eigenvalue * eigenvalue),
          .sharers = 1 + others * share / eigenvalue,
          .aligned = (eigenvalue + others * aligned) / (eigenvalue + others * share)};
}

std::vector<std::string> axis_names(std::size_t rank) {
  std::vector<std::string> names;
  for (std::size_t axis = 0; axis < rank; ++axis)
    names.push_back(rank <= 2 ? axis + 1 == rank ? "n" : "m" : "axis " + std::to_string(axis));
  return names;
}

}  // namespace

Oracle oracle_of_arrays(const std::vector<ExpectedArray>& expected, const Problem& problem,
                        const Variant& variant) {
  constexpr Index kBlockElements = 32768;
  std::vector<std::pair<const ExpectedArray*, Span>> blocks;
  for (const ExpectedArray& output : expected) {
    const Index run = run_length(output.value);
    for (const Span& span : cut_up({{0, output.value.size()}}, ceil_div(kBlockElements, run) * run))
      blocks.emplace_back(&output, span);
  }
  return {std::ssize(blocks), [blocks, &problem, &variant](Index block, const Sink& sink) {
            const auto& [output, span] = blocks[block];
            const DType dtype = problem.outputs.at(output->name).dtype;
            const Index length = run_length(output->value), runs = ceil_div(output->value.size(), length);
            for (Index first = span.begin; first < span.end; first += length) {
              const Value value = output->value.read(first, {1, std::min(length, span.end - first)});
              Expected run = how_shared(value, variant.rounder(dtype), variant.rounding(dtype), runs);
              run.output = output->name;
              run.first = first;
              yield(sink, value, run);
            }
          }};
}

Verdict judge_arrays(const std::vector<ExpectedArray>& expected, const Observed& observed,
                     const Variant& variant, const JudgeOptions& options) {
  const IeeeMode ieee;
  Op op{.name = "the reference", .conventions = {{variant.convention}}};
  op.oracle = [&](const Problem& problem, const Variant& tried, const TensorMap&) {
    return oracle_of_arrays(expected, problem, tried);
  };
  Problem problem{.op = &op};
  for (const ExpectedArray& output : expected) {
    const TensorType& type = problem.outputs[output.name] = observed.outputs.at(output.name).type();
    if (output.value.size() != element_count(type.shape))
      throw std::logic_error("an expectation has another size than its output");
    op.outputs.push_back({output.name, {name_of(type.dtype)}, axis_names(type.shape.size())});
  }
  const Trial trial = run_trial(problem, observed, variant, options);
  Verdict verdict{trial.findings, variant.name(), {}, trial.outputs};
  verdict.judged_share = trial.judged_share;
  if (trial.ok()) {
    verdict.conventions = {variant.name()};
    verdict.inconclusive = why_too_little(trial, options);
  } else if (options.diagnose && !options.tolerance) {
    verdict.grounds.description = diagnose(problem, observed, variant, options).grounds.description;
    verdict.diagnosis = verdict.grounds.description;
  }
  return verdict;
}

}  // namespace kassay
