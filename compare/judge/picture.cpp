#include "kassay/compare/judge/picture.h"

#include <algorithm>
#include <mutex>

#include "kassay/compare/judge/trial.h"
#include "kassay/reference/op/forms.h"

namespace kassay {
namespace {

constexpr Index kMapRows = 32, kMapColumns = 128;
constexpr Index kBlocksIfRight = 64, kBlocksIfWrong = 8192;

int bin_of(const JudgedRun& run, Index i, double last_rounding) {
  const double got = run.got[i], exact = run.expected.exact[i];
  const double end = got < exact ? run.expected.lo[i] : run.expected.hi[i];
  const double ratio = std::fabs(got - exact) / (std::fabs(end - exact) + last_rounding);
  if (run.wrong[i] == 0)
    return std::isfinite(ratio) ? static_cast<int>(std::min(ratio * kLegalBins, kLegalBins - 1.0)) : 0;
  if (!std::isfinite(ratio)) return kErrorBins - 1;
  return kLegalBins + static_cast<int>(std::clamp(std::log2(ratio) / 2, 0.0, kErrorBins - kLegalBins - 1.0));
}

// The one input that is more than a scalar, if each row of it begins with an element for each column.
const Tensor* elementwise_input(const Problem& problem) {
  const auto is_minor = [&](const TensorDeclaration& tensor) {
    return tensor.dims == std::vector<std::string>{"1"} || is_added_by_a_form(*problem.op, tensor.name);
  };
  const std::vector<TensorDeclaration>& inputs = problem.op->inputs;
  const bool is_interleaved =
      problem.parameters.has("interleaved") && problem.parameters.word("interleaved") == "1";
  if (problem.op->collective || inputs.front().dims.size() != 2 || !problem.has(inputs.front().name) ||
      is_interleaved || !std::all_of(inputs.begin() + 1, inputs.end(), is_minor))
    return nullptr;
  return &problem.input(inputs.front().name);
}

class Canvas {
 public:
  Canvas(const std::string& name, const TensorType& type, const Tensor* input, Spans unwritten, Rounding mode)
      : picture_{name, std::vector<Index>(kErrorBins), std::string(input != nullptr ? kCurveSteps : 0, '-')},
        input_(input),
        unwritten_(std::move(unwritten)),
        round_(type.dtype),
        steps_(mode == Rounding::Truncate ? 1 : 0.5) {
    picture_.columns = type.shape.back();
    picture_.rows = element_count(type.shape) / picture_.columns;
    height_ = std::min(picture_.rows, kMapRows);
    width_ = std::min(picture_.columns, kMapColumns);
    cells_.resize(height_ * width_);
  }

  void add(const JudgedRun& run) {
    const Index first = run.expected.first, size = std::ssize(run.got);
    for (Index i = 0; i < size; ++i) {
      if (run.expected.lo[i] == -kInfinity && run.expected.hi[i] == kInfinity) continue;
      const int bin = bin_of(run, i, steps_ * round_.ulp(run.got[i]));
      ++picture_.histogram[bin];
      Cell& cell = cell_at(first + i);
      ++cell.judged;
      cell.wrong += run.wrong[i];
      if (input_ != nullptr) plot(first + i, bin);
    }
    for (const Span& span : clipped(unwritten_, {first, first + size})) {
      for (Index flat = span.begin; flat < span.end; ++flat)
        cell_at(flat).unwritten |= run.wrong[flat - first] != 0;
    }
  }

  ErrorPicture finish() {
    if (std::ranges::all_of(cells_, [](const Cell& cell) { return cell.wrong == 0; })) return picture_;
    picture_.map.resize(height_);
    for (Index i = 0; i < std::ssize(cells_); ++i) {
      const Cell& cell = cells_[i];
      picture_.map[i / width_] += cell.judged == 0 ? '-'
                                  : cell.unwritten ? 'u'
                                  : cell.wrong == 0
                                      ? '.'
                                      : static_cast<char>('0' + ceil_div(4 * cell.wrong, cell.judged));
    }
    return picture_;
  }

 private:
  struct Cell {
    Index judged = 0, wrong = 0;
    bool unwritten = false;
  };

  Cell& cell_at(Index flat) {
    const Index row = flat / picture_.columns, column = flat % picture_.columns;
    return cells_[row * height_ / picture_.rows * width_ + column * width_ / picture_.columns];
  }

  void plot(Index flat, int bin) {
    const double x = input_->at(flat / picture_.columns * input_->shape().back() + flat % picture_.columns);
    if (std::isnan(x)) return;
    const double step = std::clamp((x / kCurveReach + 1) / 2 * kCurveSteps, 0.0, kCurveSteps - 1.0);
    char& worst = picture_.curve[static_cast<std::size_t>(step)];
    worst = std::max(worst, static_cast<char>('A' + bin));
  }

  ErrorPicture picture_;
  const Tensor* input_;
  Spans unwritten_;
  Rounder round_;
  double steps_;
  Index height_, width_;
  std::vector<Cell> cells_;
};

}  // namespace

std::vector<ErrorPicture> draw_errors(const Problem& problem, const Observed& observed,
                                      const Variant& variant, const JudgeOptions& options, bool failed) {
  std::map<std::string, Canvas, std::less<>> canvases;
  std::mutex mutex;
  const auto visit = [&](const JudgedRun& run) {
    const Expected& expected = run.expected;
    if (run.got.empty()) return;
    const std::string name(expected.output);
    const std::scoped_lock lock(mutex);
    if (!canvases.contains(name)) {
      const TensorType type =
          expected.derived.empty() ? problem.type(name) : TensorType{DType::F64, *expected.derived_shape};
      canvases.try_emplace(name, name, type, elementwise_input(problem),
                           observed.unwritten.contains(name) ? observed.unwritten.at(name) : Spans(),
                           variant.rounding(type.dtype));
    }
    canvases.at(name).add(run);
  };
  run_trial(problem, observed, variant, options,
            {.most_blocks = failed ? kBlocksIfWrong : kBlocksIfRight, .visit = visit});
  std::vector<ErrorPicture> pictures;
  for (auto& [name, canvas] : canvases) pictures.push_back(canvas.finish());
  return pictures;
}

}  // namespace kassay
