#include "kassay/golden/expectation.h"

#include <algorithm>
#include <stdexcept>

namespace kassay {
namespace {

// While variants are joined, a run's lo and hi span the legal numbers alone; lo > hi means that there are
// none.
struct Joined {
  GoldenRun run;
  std::vector<std::uint8_t> nan_is_legal;
  std::vector<double> unmodelled;  // the largest error of a variant that has no noise model
};

Joined start_run(const Expected& expected, DType dtype, Rounder round) {
  const std::size_t size = expected.exact.size();
  Joined joined{{std::string(expected.output), expected.first}, std::vector<std::uint8_t>(size)};
  GoldenRun& run = joined.run;
  run.exact.assign(expected.exact.begin(), expected.exact.end());
  // Where any value is right, a consumer still gets a number to compute with. Codes keep their NaN, which
  // is owed beside a scale that is a number.
  for (std::size_t i = 0; bytes_of(dtype) > 1 && i < size; ++i) {
    if (std::isnan(run.exact[i]) && expected.lo[i] == -kInfinity && expected.hi[i] == kInfinity)
      run.exact[i] = 0;
  }
  run.value.resize(size);
  std::ranges::transform(run.exact, run.value.begin(), round);
  run.lo.assign(size, kInfinity);
  run.hi.assign(size, -kInfinity);
  return joined;
}

void join_interval(Joined& joined, const Expected& expected, const Rounder round, double stretch) {
  const double *exact = expected.exact.data(), *low = expected.lo.data(), *high = expected.hi.data();
  double* __restrict lo = joined.run.lo.data();
  double* __restrict hi = joined.run.hi.data();
  std::uint8_t* __restrict nan_is_legal = joined.nan_is_legal.data();
  const std::size_t size = expected.exact.size();
  for (std::size_t i = 0; i < size; ++i) {
    const double width = high[i] - low[i];
    const double margin = width < kInfinity ? stretch * width : 0;
    // A NaN bound leaves the other as it was.
    lo[i] =
        at_most(lo[i], low[i] == -kInfinity && high[i] == kInfinity ? -kInfinity : round(low[i] - margin));
    hi[i] =
        at_least(hi[i], low[i] == -kInfinity && high[i] == kInfinity ? kInfinity : round(high[i] + margin));
  }
  for (std::size_t i = 0; i < size; ++i) nan_is_legal[i] |= static_cast<std::uint8_t>(std::isnan(exact[i]));
}

void join_sigma(Joined& joined, const Expected& expected, DType dtype, Rounding mode, const NoiseRule& rule) {
  GoldenRun& run = joined.run;
  const Rounder round(dtype, mode);
  run.sigma.resize(run.exact.size());
  const std::vector<double> deviations = expected.deviations();
  for (std::size_t i = 0; i < run.sigma.size(); ++i) {
    // z is taken from the first variant's exact value, so another's distance from it counts as noise.
    const double sigma = rule.stored_sigma(deviations[i], expected.exact[i], round, mode);
    const double shift = expected.exact[i] - run.exact[i];
    const double total = std::sqrt(sigma * sigma + shift * shift);
    run.sigma[i] = std::max(run.sigma[i], std::isnan(total) ? kInfinity : total);
  }
  const auto row = rule.describe_row(expected, dtype);
  if (row && (!run.row || row->freedom < run.row->freedom)) run.row = row;
}

void join_unmodelled(Joined& joined, const Expected& expected, const Rounder round) {
  joined.unmodelled.resize(expected.exact.size());
  for (std::size_t i = 0; i < joined.unmodelled.size(); ++i) {
    const double exact = joined.run.exact[i];
    joined.unmodelled[i] = at_least(joined.unmodelled[i],
                                    at_least(round(expected.hi[i]) - exact, exact - round(expected.lo[i])));
  }
}

GoldenRun finish_run(Joined joined, DType dtype) {
  GoldenRun& run = joined.run;
  for (std::size_t i = 0; i < run.value.size(); ++i) {
    if (joined.nan_is_legal[i] == 0) {
      run.value[i] = at_most(at_least(run.value[i], run.lo[i]), run.hi[i]);
    } else if (run.lo[i] > run.hi[i] && format_of(dtype).has_nan()) {
      run.lo[i] = run.hi[i] = kNaN;
    } else {
      // Two bounds cannot say "NaN or these numbers", so they leave the element open.
      if (std::isnan(run.value[i]) && !format_of(dtype).has_nan()) run.value[i] = 0;
      run.lo[i] = -kInfinity;
      run.hi[i] = kInfinity;
    }
  }
  for (std::size_t i = 0; i < run.sigma.size(); ++i) {
    const double sigma = std::max({run.sigma[i], joined.unmodelled.empty() ? 0 : joined.unmodelled[i],
                                   format_of(DType::F32).min_subnormal()});
    run.sigma[i] = std::isfinite(run.hi[i] - run.lo[i]) ? round_to(DType::F32, sigma) : kInfinity;
  }
  return std::move(run);
}

}  // namespace

GoldenOracle::GoldenOracle(const Problem& problem, const Acceptance& acceptance)
    : problem_(problem), acceptance_(acceptance) {
  for (const Variant& variant : acceptance.variants)
    oracles_.push_back(make_oracle(problem, variant, no_outputs_));
}

std::vector<GoldenRun> GoldenOracle::expect(Index block, double stretch) const {
  std::vector<Joined> runs;
  for (std::size_t v = 0; v < oracles_.size(); ++v) {
    std::size_t next = 0;
    oracles_[v].expect(block, [&](const Expected& expected) {
      if (!expected.derived.empty() || !problem_.outputs.contains(expected.output)) return;
      const DType dtype = problem_.dtype(expected.output);
      const Rounding mode = acceptance_.variants[v].rounding(dtype);
      const Rounder round(dtype, mode);
      if (v == 0) runs.push_back(start_run(expected, dtype, round));
      Joined& joined = runs.at(next++);
      if (joined.run.first != expected.first || joined.run.exact.size() != expected.exact.size())
        throw std::logic_error("the variants of " + problem_.op->name + " yield different runs");
      join_interval(joined, expected, round, stretch);
      if (!expected.sigma.empty()) {
        join_sigma(joined, expected, dtype, mode, acceptance_.noise);
      } else {
        join_unmodelled(joined, expected, round);
      }
    });
  }
  std::vector<GoldenRun> finished;
  for (Joined& joined : runs) {
    const DType dtype = problem_.dtype(joined.run.output);
    finished.push_back(finish_run(std::move(joined), dtype));
  }
  return finished;
}

Problem pinned_for_golden(const Problem& problem) {
  if (!problem.op->pin_for_golden) return problem;
  ProblemRequest request{problem.inputs, problem.parameters, problem.outputs};
  problem.op->pin_for_golden(request.parameters);
  return make_problem(*problem.op, request);
}

}  // namespace kassay
