#include "kassay/compare/diagnosis/survey.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "kassay/compare/judge/noise.h"
#include "kassay/reference/cases/random.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::diagnosis {
namespace {

constexpr Index kMostSamples = Index{1} << 17;
constexpr double kNoisyRms = 2;

// A derived quantity has no declaration, so its axes take the names of the first output's of equal extent.
std::vector<std::string> dims_of(const Problem& problem, std::string_view name, const Shape& shape) {
  if (const TensorDeclaration* declared = find_named(problem.op->outputs, name)) return declared->dims;
  const TensorDeclaration& model = problem.op->outputs.front();
  const Shape& extents = problem.type(model.name).shape;
  std::vector<std::string> dims;
  auto next = extents.begin();
  for (const Index extent : shape) {
    next = std::find(next, extents.end(), extent);
    dims.push_back(next == extents.end() ? "index" : model.dims[next++ - extents.begin()]);
  }
  return dims;
}

struct Marks {
  std::vector<std::uint8_t> judged, wrong, unwritten;
  Index wrong_count = 0;
  bool noisy = false;
};

Marks mark_run(const JudgedRun& run, const Spans& unwritten, DType dtype) {
  const Expected& expected = run.expected;
  const Index size = std::ssize(run.got);
  Marks marks{std::vector<std::uint8_t>(size), {run.wrong.begin(), run.wrong.end()}, {}};
  for (Index i = 0; i < size; ++i) {
    marks.judged[i] =
        static_cast<std::uint8_t>(!(expected.lo[i] == -kInfinity && expected.hi[i] == kInfinity));
  }
  for (const Span& span : clipped(unwritten, {expected.first, expected.first + size})) {
    marks.unwritten.resize(size);
    for (Index i = span.begin - expected.first; i < span.end - expected.first; ++i)
      std::swap(marks.unwritten[i], marks.wrong[i]);
  }
  marks.wrong_count = std::ranges::count(marks.wrong, 1);
  if (!expected.sigma.empty()) {
    const auto row = measure_noise(expected, run.got, dtype, Rounding::NearestEven);
    marks.noisy = row && row->mean_square > kNoisyRms * kNoisyRms;
  }
  return marks;
}

std::vector<Sample> samples_of(const JudgedRun& run, const Marks& marks) {
  const Expected& expected = run.expected;
  std::vector<Sample> samples;
  samples.reserve(run.got.size());
  for (Index i = 0; i < std::ssize(run.got); ++i) {
    if (marks.judged[i] == 0 || (!marks.unwritten.empty() && marks.unwritten[i] != 0)) continue;
    Sample sample{expected.first + i, run.got[i], expected.exact[i], expected.lo[i], expected.hi[i]};
    sample.wrong = marks.wrong[i] != 0;
    if (!expected.sigma.empty() && std::isfinite(expected.sigma[i] + sample.exact)) {
      sample.sigma = expected.sigma[i];
      sample.lo = at_least(sample.lo, sample.exact - kSigmas * sample.sigma);
      sample.hi = at_most(sample.hi, sample.exact + kSigmas * sample.sigma);
    }
    samples.push_back(sample);
  }
  return samples;
}

// Keeps the runs that come first in a fixed order, so that the threads' order does not matter.
class Reservoir {
 public:
  struct Run {
    Index block, wrong;
    std::vector<Sample> samples;
  };

  void offer(const JudgedRun& run, const Marks& marks) {
    const int urgency = marks.wrong_count > 0 ? 0 : marks.noisy ? 1 : 2;
    const Key key{urgency, Random(0).bits(run.expected.first)};
    if (size_ >= kMostSamples && key > runs_.rbegin()->first) return;
    size_ += std::ssize((runs_[key] = {run.block, marks.wrong_count, samples_of(run, marks)}).samples);
    while (size_ - std::ssize(runs_.rbegin()->second.samples) >= kMostSamples) {
      size_ -= std::ssize(runs_.rbegin()->second.samples);
      runs_.erase(std::prev(runs_.end()));
    }
  }

  // Adds each kept run's wrong elements to its block's count.
  void pour(OutputSurvey& output, std::map<Index, Index>& wrong_by_block) const {
    std::vector<const Run*> in_order;
    Index wrong = 0;
    for (const auto& [key, run] : runs_) {
      if (!run.samples.empty()) in_order.push_back(&run);
      wrong_by_block[run.block] += run.wrong + (key.first == 1 ? 1 : 0);
      wrong += run.wrong;
    }
    std::ranges::sort(in_order, {}, [](const Run* run) { return run->samples.front().flat; });
    output.samples.reserve(size_);
    for (const Run* run : in_order)
      output.samples.insert(output.samples.end(), run->samples.begin(), run->samples.end());
    output.has_every_wrong = wrong == output.wrong.count();
  }

 private:
  using Key = std::pair<int, std::uint64_t>;
  std::map<Key, Run> runs_;
  Index size_ = 0;
};

class Surveyor {
 public:
  Surveyor(const Problem& problem, const Observed& observed) : problem_(problem), observed_(observed) {}

  void visit(const JudgedRun& run) {
    const Expected& expected = run.expected;
    const TensorType type = expected.derived.empty() ? problem_.type(expected.output)
                                                     : TensorType{DType::F64, *expected.derived_shape};
    static const Spans kNone;
    const auto unwritten = observed_.unwritten.find(expected.output);
    const Marks marks =
        mark_run(run, unwritten == observed_.unwritten.end() ? kNone : unwritten->second, type.dtype);

    const std::scoped_lock lock(mutex_);
    auto& [output, reservoir] = outputs_[std::string(expected.output)];
    if (output.name.empty()) {
      const Footprint empty(type.shape);
      output = {std::string(expected.output),
                type,
                dims_of(problem_, expected.output, type.shape),
                false,
                empty,
                empty,
                empty,
                empty};
    }
    output.judged.add(expected.first, marks.judged);
    output.unwritten.add(expected.first, marks.unwritten);
    if (marks.wrong_count > 0) output.wrong.add(expected.first, marks.wrong);
    if (marks.noisy) output.noisy.add(expected.first, marks.judged);
    reservoir.offer(run, marks);
  }

  void finish(Failure& failure) {
    std::map<Index, Index> wrong_by_block;
    for (const OutputFigures& figures : failure.trial.outputs) {
      if (!outputs_.contains(figures.name)) continue;
      auto& [output, reservoir] = outputs_.at(figures.name);
      output.failed = std::ranges::count(failure.trial.findings, figures.name, &Finding::tensor) > 0;
      reservoir.pour(output, wrong_by_block);
      failure.outputs.push_back(std::move(output));
    }
    for (const auto& [block, wrong] : wrong_by_block) failure.blocks.push_back(block);
    std::ranges::stable_sort(failure.blocks, std::greater(),
                             [&](Index block) { return wrong_by_block.at(block); });
  }

 private:
  const Problem& problem_;
  const Observed& observed_;
  std::mutex mutex_;
  std::map<std::string, std::pair<OutputSurvey, Reservoir>> outputs_;
};

}  // namespace

const Sample* OutputSurvey::find(Index flat) const {
  const auto found = std::ranges::lower_bound(samples, flat, {}, &Sample::flat);
  return found != samples.end() && found->flat == flat ? &*found : nullptr;
}

std::span<const Sample> OutputSurvey::samples_of(const Expected& run) const {
  const auto from = [&](Index flat) { return std::ranges::lower_bound(samples, flat, {}, &Sample::flat); };
  return {from(run.first), from(run.first + std::ssize(run.exact))};
}

bool OutputSurvey::has_varied_wrong_values() const {
  constexpr std::size_t kFewest = 6;
  std::set<double> values;
  for (const Sample& sample : samples) {
    if (sample.wrong && std::isfinite(sample.got)) values.insert(sample.got);
    if (values.size() == kFewest) return true;
  }
  return false;
}

const OutputSurvey* Failure::find(std::string_view output) const { return find_named(outputs, output); }

std::vector<Index> Failure::worst_blocks(std::size_t most) const {
  return {blocks.begin(), blocks.begin() + static_cast<Index>(std::min(most, blocks.size()))};
}

bool Failure::has_unwritten() const {
  return std::ranges::any_of(outputs,
                             [](const OutputSurvey& output) { return output.unwritten.count() > 0; });
}

Failure survey_failure(const Problem& problem, const Observed& observed, const Variant& variant,
                       const JudgeOptions& options) {
  Surveyor surveyor(problem, observed);
  Failure failure{problem, observed, variant, options};
  failure.trial = run_trial(problem, observed, variant, options,
                            {.visit = [&](const JudgedRun& run) { surveyor.visit(run); }});
  surveyor.finish(failure);
  return failure;
}

}  // namespace kassay::diagnosis
