#include "kassay/reference/norm/oracle.h"

#include <algorithm>
#include <numeric>

#include "kassay/reference/support/text.h"
#include "kassay/reference/norm/row.h"

namespace kassay::norm {
namespace {

// Short rows are taken several at a time, up to a size that stays in the cache.
constexpr Index kBatchElements = 1024;
constexpr Index kBlockElements = 65536;

// A convention's name lists its rounding points: "round-sum-norm".
bool rounds(const Variant& variant, const char* point) {
  return contains(split(variant.convention, '-'), point);
}

// One fp32 addition, or none if the kernel adds in T: either way the result is known to the bit.
void add(std::span<const double> x, std::span<const double> residual, IntervalRow& sum) {
  sum.fill([=](Index i) {
    const double exact = x[i] + residual[i];
    return hull(exactly(exact), exactly(static_cast<float>(exact)));
  });
  const auto is_subnormal = [](double a) { return Index{a != 0} & Index{std::fabs(a) < kF32MinNormal}; };
  const auto meets_subnormal = [=](Index i) {
    return (is_subnormal(x[i]) | is_subnormal(residual[i]) | is_subnormal(x[i] + residual[i])) != 0;
  };
  if (count_where(sum.size(), meets_subnormal) == 0) return;
  sum.fill(
      [&](Index i) { return flushed(hull(sum[i], flushed(exactly(x[i])) + flushed(exactly(residual[i])))); });
}

class NormOracle {
 public:
  NormOracle(const Problem& problem, const Variant& variant, const TensorMap& outputs)
      : x_(problem.input("x")),
        residual_(problem.has("residual") ? &problem.input("residual") : nullptr),
        m_(problem.dim("m")),
        n_(problem.dim("n")),
        batch_rows_(ceil_div(kBatchElements, n_)),
        // The first block decides most trials of a wrong variant, so a small case has small blocks.
        block_rows_(batch_rows_ *
                    ceil_div(std::clamp<Index>(m_ * n_ / 64, 1, kBlockElements), batch_rows_ * n_)),
        normaliser_(problem, variant, rounds(variant, "norm")),
        measured_sum_(problem.dtype("T"), without_mixing(variant), rounds(variant, "sum")),
        sum_(problem.dtype("T"), variant, rounds(variant, "sum") || rounds(variant, "reread")),
        y_(problem.dtype("T"), variant, rounds(variant, "y")),
        has_y_(problem.has("y")),
        y_after_xscale_(problem.has("xscale") && problem.parameters.flag("y_after_xscale")),
        residual_ignored_(variant.is("residual-ignored")),
        squares_of_x_(variant.is("squares-of-x")) {
    if (problem.has("q")) quantiser_.emplace(problem, variant, outputs);
  }

  [[nodiscard]] Index blocks() const { return ceil_div(m_, block_rows_); }

  void expect(Index block, const Sink& sink) const {
    const Index end = std::min(m_, (block + 1) * block_rows_);
    std::optional<Batch> batch;
    for (Index row = block * block_rows_; row < end; row += batch_rows_) {
      const Index size = std::min(batch_rows_, end - row) * n_;
      if (!batch || batch->y.size() != size) batch.emplace(size, residual_ != nullptr);
      normalise(row * n_, *batch, sink);
      finish(row, batch->y, sink);
    }
  }

 private:
  struct Batch {
    Batch(Index size, bool has_residual)
        : x(size),
          residual(has_residual ? size : 0),
          v(IntervalRow::unset(std::ssize(residual))),
          y(IntervalRow::unset(size)) {}
    Scratch x, residual;
    IntervalRow v, y;
  };

  // Under `mixed`, r still comes from the convention's own v.
  static Variant without_mixing(Variant variant) {
    std::erase(variant.switches, "mixed");
    return variant;
  }

  void normalise(Index first, Batch& batch, const Sink& sink) const {
    const auto take_x = [&](IntervalRow& v) {
      v.fill([x = batch.x.data()](Index i) { return exactly(x[i]); });
    };
    x_.read(first, batch.x);
    if (residual_ == nullptr) {
      const IntervalView x(batch.x);
      return normaliser_.apply(x, x, first, batch.y);
    }
    residual_->read(first, batch.residual);
    add(batch.x, batch.residual, batch.v);
    sink(batch.v.as("residual_out", first));
    if (residual_ignored_) take_x(batch.v);

    std::optional<IntervalRow> measured;
    if (sum_.possible() && !(sum_.certain() && measured_sum_.certain()))
      measured_sum_.apply(measured.emplace(batch.v));
    if (squares_of_x_) take_x(measured.emplace(batch.v.size()));
    sum_.apply(batch.v);
    normaliser_.apply((measured ? *measured : batch.v).view(), batch.v.view(), first, batch.y);
  }

  void finish(Index row, IntervalRow& y, const Sink& sink) const {
    if (has_y_ && !y_after_xscale_) sink(y.as("y", row * n_));
    if (!quantiser_) return;
    y_.apply(y);
    quantiser_->smooth(y);
    if (has_y_ && y_after_xscale_) sink(y.as("y", row * n_));
    quantiser_->expect(y, row, sink);
  }

  const Tensor& x_;
  const Tensor* residual_;
  Index m_, n_, batch_rows_, block_rows_;
  Normaliser normaliser_;
  std::optional<Quantiser> quantiser_;
  RoundingPoint measured_sum_, sum_, y_;
  bool has_y_, y_after_xscale_, residual_ignored_, squares_of_x_;
};

}  // namespace

Oracle make_norm_oracle(const Problem& problem, const Variant& variant, const TensorMap& outputs) {
  const auto oracle = std::make_shared<const NormOracle>(problem, variant, outputs);
  return {oracle->blocks(), [oracle](Index block, const Sink& sink) { oracle->expect(block, sink); }};
}

std::string explain_zero_rows(const Problem& problem, const TensorMap& outputs, std::string_view output,
                              const Spans& wrong) {
  if (wrong.empty() || (output != "y" && output != "q")) return "";
  const Index width =
      problem.parameters.has("head_dim") ? problem.parameters.integer("head_dim") : problem.dim("n");
  Index checked = 0;
  for (const Span& span : wrong) {
    for (Index first = std::max(checked, span.begin / width * width); first < span.end; first += width) {
      const std::vector<double> got = outputs.find(output)->second.values(first, width);
      if (!std::ranges::all_of(got, [](double value) { return value == 0; })) return "";
      std::vector<double> v = problem.input("x").values(first, width);
      if (problem.has("residual"))
        std::ranges::transform(v, problem.input("residual").values(first, width), v.begin(), std::plus());
      if (!(std::inner_product(v.begin(), v.end(), v.begin(), 0.0) > format_of(DType::F16).max)) return "";
      checked = first + width;
    }
  }
  return "Each wrong row is all zeros and has squares that add up past 65,504, as if they were summed in "
         "f16.";
}

}  // namespace kassay::norm
