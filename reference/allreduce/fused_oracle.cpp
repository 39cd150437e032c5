#include <algorithm>

#include "kassay/reference/allreduce/fused_sum.h"
#include "kassay/reference/allreduce/oracle.h"
#include "kassay/reference/support/text.h"
#include "kassay/reference/norm/row.h"

namespace kassay::allreduce {
namespace {

// Short rows are taken several at a time.
constexpr Index kBlockElements = 2048;

// A convention's name lists its rounding points: "round-ranks-sum-norm".
bool has_point(const Variant& variant, const char* point) {
  return contains(split(variant.convention, '-'), point);
}

// (t + bias) · weight is t · weight + bias · weight.
Problem with_weighted_bias(Problem problem) {
  if (!problem.has("bias")) return problem;
  std::vector<double> bias = problem.input("bias").values();
  std::ranges::transform(bias, problem.input("weight").values(), bias.begin(), std::multiplies());
  problem.inputs["bias"] = Tensor::from_values({DType::F64, {problem.dim("n")}}, bias);
  return problem;
}

class FusedOracle {
 public:
  FusedOracle(const Problem& problem, const Variant& variant, const TensorMap& outputs)
      : problem_(problem),
        variant_(variant),
        t_(problem.dtype("T")),
        m_(problem.dim("m")),
        n_(problem.dim("n")),
        block_rows_(ceil_div(kBlockElements, n_)),
        ring_(has_point(variant, "ring")),
        round_ranks_(has_point(variant, "ranks")),
        kernel_sums_(outputs.contains("residual_out") ? &outputs.at("residual_out") : nullptr),
        normaliser_(variant.is("bias-before-weight") ? with_weighted_bias(problem) : problem, variant,
                    has_point(variant, "norm")),
        sum_point_(t_, variant, has_point(variant, "sum")),
        y_point_(t_, variant, has_point(variant, "y")) {
    if (problem.has("q")) quantiser_.emplace(problem, variant, outputs);
  }

  [[nodiscard]] Index blocks() const { return ceil_div(m_, block_rows_); }

  void expect(Index block, const Sink& sink) const {
    const Index row = block * block_rows_, first = row * n_, count = std::min(block_rows_, m_ - row) * n_;
    std::vector<double> residual = problem_.input("residual").values(first, count);
    if (variant_.is("residual-per-rank")) {
      for (double& value : residual) value *= static_cast<double>(problem_.world());
    }
    const auto terms_with = [&](std::vector<double> last) {
      return FusedSum(read_ranks(problem_, variant_, first, count), std::move(last), t_);
    };
    const auto without_residual = [&] { return add(terms_with(std::vector<double>(count))); };

    const FusedSum terms = terms_with(std::move(residual));
    const auto stored =
        ring_ && kernel_sums_ != nullptr ? kernel_sums_->values(first, count) : std::vector<double>();
    IntervalRow s = add(terms);
    if (variant_.is("residual-out-is-sum")) {
      sink(without_residual().as("residual_out", first));
    } else if (ring_ && variant_.halves != Rounding::Truncate) {
      terms.expect_ring(s, first, stored, sink);
    } else {
      sink(s.as("residual_out", first));
    }
    if (variant_.is("norm-of-sum")) {
      s = without_residual();
    } else if (!stored.empty()) {
      // A ring's s is so uncertain that it would excuse faults in the norm. residual_out, judged above, tells
      // more.
      terms.narrow(s, stored, variant_.halves, sum_point_.certain());
    }

    IntervalRow y(count);
    sum_point_.apply(s);
    normaliser_.apply(s, y);
    if (!quantiser_) return sink(y.as("y", first));
    y_point_.apply(y);
    quantiser_->smooth(y);
    quantiser_->expect(y, row, sink);
  }

 private:
  [[nodiscard]] IntervalRow add(const FusedSum& terms) const {
    if (ring_) return terms.by_ring(variant_.halves);
    return round_ranks_ ? terms.with_ranks_rounded(variant_.halves) : terms.in_fp32();
  }

  const Problem& problem_;
  const Variant& variant_;
  DType t_;
  Index m_, n_, block_rows_;
  bool ring_, round_ranks_;
  const Tensor* kernel_sums_;
  norm::Normaliser normaliser_;
  std::optional<norm::Quantiser> quantiser_;
  norm::RoundingPoint sum_point_, y_point_;
};

}  // namespace

Oracle make_fused_oracle(const Problem& problem, const Variant& variant, const TensorMap& outputs) {
  const auto oracle = std::make_shared<const FusedOracle>(problem, variant, outputs);
  return {oracle->blocks(), [oracle](Index block, const Sink& sink) { oracle->expect(block, sink); }};
}

}  // namespace kassay::allreduce
