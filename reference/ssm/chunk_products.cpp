// The three stages that are matrix products within a chunk. Each operand's interval is rounded where the
// convention rounds it, so all but a few terms are known exactly and only the fp32 sum is uncertain.
#include "kassay/reference/ssm/algebra.h"
#include "kassay/reference/ssm/batch.h"
#include "kassay/reference/ssm/errors.h"
#include "kassay/reference/ssm/oracles.h"
#include "kassay/reference/ssm/readout.h"

namespace kassay::ssm {
namespace {

Span tokens_of(const Chunk& chunk) { return {chunk.first_token, chunk.first_token + chunk.length}; }

// One block for each chunk and each head or group.
template <class Stage>
Oracle over_chunks(const Problem& problem, const char* axis, const Stage& stage) {
  const Index count = problem.dim(axis);
  return {problem.dim("chunks") * count,
          [batch = Batch::of(problem), count, stage](Index block, const Sink& sink) {
            const Chunk chunk = batch.chunk(block / count);
            if (chunk.length > 0) stage(chunk, block % count, sink);
          }};
}

// The weights exp(a_i - a_j)·d_j of one chunk and head.
class Weights {
 public:
  Weights(const Problem& problem, const Variant& variant, const Chunk& chunk, Index head)
      : a_(problem.dim("Q")), d_(a_.size()), capped_(variant.is("exponent-capped")) {
    const Index first = (chunk.index * problem.dim("H") + head) * a_.size();
    problem.input("decay").read(first, {a_.data(), static_cast<std::size_t>(a_.size())});
    problem.input("delta").read(first, {d_.data(), static_cast<std::size_t>(d_.size())});
  }

  [[nodiscard]] bool is_finite() const { return std::isfinite(a_.sum() + d_.sum()); }
  [[nodiscard]] double a(Index i) const { return a_(i); }

  // For j = 0 to count - 1. The error includes that of the product with one more factor.
  [[nodiscard]] IntervalRow toward(Index i, Index count) const {
    Row exponent = a_(i) - a_.head(count);
    if (capped_) exponent = exponent.min(0);
    const Row factor = exponent.max(kNegligible).exp();
    IntervalRow weights(count);
    weights.fill([&, a = std::fabs(a_(i))](Index j) {
      // Either decay may be scaled by log2(e) before the subtraction.
      const double size = a + std::fabs(a_(j));
      // A parallel cumulative sum can rise by a rounding, and mamba_ssm caps the exponent at 0.
      const double rise = at_least(exponent(j), 0);
      const double error =
          2 * kU * size + exp_error(at_least(exponent(j), kNegligible)) + (rise <= 16 * kU * size ? rise : 0);
      // exp(error) - 1, from above; past an error of 1 nothing is known.
      const double relative = error < 1 ? error * (1 + error) : kF32Max;
      return in_fp32(in_fp32(exactly(factor(j)), relative) * flushed(exactly(d_(j))), 2 * kU);
    });
    return weights;
  }

 private:
  // Far below fp32's range, and far above f64's slow subnormals.
  static constexpr double kNegligible = -300;

  Row a_, d_;
  bool capped_;
};

// value·weight, as a matrix unit is given it. `round` is f64's for a convention that does not round it.
Interval operand(double value, Interval weight, const Rounder& round) {
  return flushed(rounded(in_fp32(weight * flushed(exactly(value)), 0), round));
}

Rounder operand_rounder(const Problem& problem, const Variant& variant) {
  return variant.is("round-once") ? Rounder(DType::F64) : variant.rounder(problem.dtype("T"));
}

// Leaves nothing to judge, whatever the values.
void mark_unknown(Uncertain& x) {
  x.exact.setZero();
  x.radius.setConstant(kInfinity);
}

}  // namespace

// chunk_states = Σ_i (B_i·exp(a_last - a_i)·d_i)·x_iᵀ
Oracle chunk_state_oracle(const Problem& problem, const Variant& variant) {
  const StateLayout layout(problem, variant);
  return over_chunks(
      problem, "H", [&problem, &variant, layout](const Chunk& chunk, Index head, const Sink& sink) {
        const Weights weights(problem, variant, chunk, head);
        const IntervalRow w = weights.toward(problem.dim("Q") - 1, chunk.length);
        Uncertain b = Uncertain::stored(
            read_rows(problem.input("B"), tokens_of(chunk), group_of(problem, variant, head)));
        Uncertain x = Uncertain::stored(read_rows(problem.input("x"), tokens_of(chunk), head));
        const bool finite_inputs = std::isfinite(b.exact.sum() + x.exact.sum());

        Uncertain& scaled = variant.is("round-x") ? x : b;
        scaled = Uncertain::from(chunk.length, scaled.exact.cols(),
                                 [&, round = operand_rounder(problem, variant)](Index i, Index k) {
                                   return operand(scaled.exact(i, k), w[i], round);
                                 });
        Uncertain state = product(b.transposed(), x, chunk.length, problem.dtype("T"));
        const bool overflowed = finite_inputs && !std::isfinite(scaled.exact.sum());
        if (overflowed || !weights.is_finite()) mark_unknown(state);
        layout.expect("chunk_states", chunk.index * problem.dim("H") + head, state, sink);
      });
}

// CB_ij = C_i·B_j
Oracle bmm_oracle(const Problem& problem, const Variant& variant) {
  return over_chunks(problem, "G", [&problem, &variant](const Chunk& chunk, Index group, const Sink& sink) {
    Uncertain c = Uncertain::stored(read_rows(problem.input("C"), tokens_of(chunk), group));
    Uncertain b = Uncertain::stored(read_rows(problem.input("B"), tokens_of(chunk), group));
    if (variant.is("operands-swapped")) std::swap(b, c);
    const Uncertain scores = product(c, b.transposed(), problem.dim("N"), problem.dtype("T"));
    const bool masked = variant.is("masked");

    const Index q = problem.dim("Q");
    IntervalRow row(q);
    for (Index i = 0; i < q; ++i) {
      const Index count = i < chunk.length ? chunk.length : 0;
      for (Index j = 0; j < count; ++j) {
        row.set(j,
                masked && j > i ? exactly(0) : within_range(around(scores.exact(i, j), scores.radius(i, j))));
      }
      row.fill({count, q}, [](Index) { return anything(); });
      sink(row.as("CB", ((chunk.index * problem.dim("G") + group) * q + i) * q));
    }
  });
}

// y_i = (exp(a_i)·C_iᵀ·S + Σ_(j≤i) (CB_ij·exp(a_i - a_j)·d_j)·x_j + D·x_i)·silu(z_i)
Oracle chunk_scan_oracle(const Problem& problem, const Variant& variant) {
  const StateLayout layout(problem, variant);
  const Readout readout(problem, variant);
  return over_chunks(
      problem, "H", [&problem, &variant, layout, readout](const Chunk& chunk, Index head, const Sink& sink) {
        const Index q = problem.dim("Q"), group = group_of(problem, variant, head);
        const Index terms =
            problem.dim("N") + chunk.length + 2;  // One accumulator may take both products and D·x.
        const Weights weights(problem, variant, chunk, head);
        const Rounder round = operand_rounder(problem, variant);
        const DType t = problem.dtype("T");

        Uncertain mixing{Matrix::Zero(chunk.length, chunk.length), Matrix::Zero(chunk.length, chunk.length)};
        std::vector<double> scores(chunk.length);
        const Index diagonal = variant.is("diagonal-dropped") ? 0 : 1;
        for (Index i = 0; i < chunk.length; ++i) {
          const IntervalRow w = weights.toward(i, i + diagonal);
          problem.input("CB").read(((chunk.index * problem.dim("G") + group) * q + i) * q,
                                   std::span(scores).first(i + 1));
          for (Index j = 0; j < i + diagonal; ++j) {
            const Interval m = operand(scores[j], w[j], round);
            mixing.exact(i, j) = m.exact;
            mixing.radius(i, j) = radius_of(m);
          }
        }
        const Uncertain x = Uncertain::stored(read_rows(problem.input("x"), tokens_of(chunk), head));
        Uncertain sum = product(mixing, x, terms, t);

        const Uncertain carried =
            product(Uncertain::stored(read_rows(problem.input("C"), tokens_of(chunk), group)),
                    Uncertain::stored(
                        layout.read(problem.input("entry_states"), chunk.index * problem.dim("H") + head)),
                    terms, t);
        for (Index i = 0; i < chunk.length; ++i) {
          const double a = variant.is("state-not-decayed") ? 0 : weights.a(i);
          const Interval factor = in_fp32(exactly(std::exp(a)), exp_error(a) + kU);
          sum.exact.row(i) += factor.exact * carried.exact.row(i);
          sum.radius.row(i) += factor.hi * carried.radius.row(i) +
                               radius_of(factor) * carried.exact.row(i).abs() + kF32MinNormal;
        }
        if (!weights.is_finite()) mark_unknown(sum);
        for (Index i = 0; i < chunk.length; ++i) {
          readout.expect(
              {chunk.first_token + i, head, row_of(x.exact, i), row_of(sum.exact, i), row_of(sum.radius, i)},
              sink);
        }
      });
}

}  // namespace kassay::ssm
