// The three stages that are matrix products within a chunk. Each operand's interval is rounded where the
// convention rounds it, so all but a few terms are known exactly and only the fp32 sum is uncertain.
#include "kassay/reference/error/scan/stages.h"
#include "kassay/reference/op/yield.h"
#include "kassay/reference/ssm/conventions.h"
#include "kassay/reference/ssm/oracles.h"
#include "kassay/reference/ssm/readout.h"

namespace kassay::ssm {
namespace {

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

Uncertain read_chunk(const Problem& problem, const char* input, const Chunk& chunk, Index middle) {
  return Uncertain::stored(read_rows(problem.input(input), chunk.tokens(), middle));
}

// The weights exp(a_i - a_j)·d_j of one chunk and head.
class Weights {
 public:
  Weights(const Scene<Taps>& scene, const Chunk& chunk, Index head)
      : tap_(scene.taps), a_(scene.problem.dim("Q")), d_(a_.size()) {
    const Index first = (chunk.index * scene.problem.dim("H") + head) * a_.size();
    scene.problem.input("decay").read(first, {a_.data(), static_cast<std::size_t>(a_.size())});
    scene.problem.input("delta").read(first, {d_.data(), static_cast<std::size_t>(d_.size())});
  }

  [[nodiscard]] bool is_finite() const { return std::isfinite(a_.sum() + d_.sum()); }
  [[nodiscard]] const Row& a() const { return a_; }
  // For j = 0 to count - 1.
  [[nodiscard]] Value toward(Index i, Index count) const {
    return scan::decay_weights(tap_.exponents(a_(i) - a_.head(count)), a_(i), a_, d_);
  }

 private:
  const Taps& tap_;
  Row a_, d_;
};

Rounder operand_rounder(const Scene<Taps>& scene) {
  return scene.variant.is(kRoundOnce) ? Rounder(DType::F64) : scene.variant.rounder(scene.problem.dtype("T"));
}

Uncertain on_unit(const Scene<Taps>& scene, const Uncertain& a, const Uncertain& b, Index terms) {
  const DType t = scene.problem.dtype("T");
  if (!scene.variant.is(kFlushSubnormals)) return product(a, b, terms, t);
  return product(a.read_by_flushing_unit(t), b.read_by_flushing_unit(t), terms, t);
}

// chunk_states = Σ_i (B_i·exp(a_last - a_i)·d_i)·x_iᵀ
Uncertain chunk_state(const Scene<Taps>& scene, const Chunk& chunk, Index head) {
  const Problem& problem = scene.problem;
  const Weights weights(scene, chunk, head);
  const Value w = weights.toward(problem.dim("Q") - 1, chunk.length);
  Uncertain b = read_chunk(problem, "B", chunk, group_of(scene, head)),
            x = read_chunk(problem, "x", chunk, head);
  const bool finite_inputs = std::isfinite(b.exact.sum() + x.exact.sum());

  Uncertain& scaled = scene.variant.is(kRoundX) ? x : b;
  scaled = Uncertain::from(chunk.length, scaled.exact.cols(),
                           [&, w = Ranges(w), round = operand_rounder(scene)](Index i, Index k) {
                             return scan::operand(scaled.exact(i, k), w[i], round);
                           });
  const bool overflowed = finite_inputs && !std::isfinite(scaled.exact.sum());
  if (overflowed || !weights.is_finite()) return Uncertain::unknown(b.exact.cols(), x.exact.cols());
  return on_unit(scene, b.transposed(), x, chunk.length);
}

// CB_ij·exp(a_i - a_j)·d_j for j ≤ i
Uncertain mixing(const Scene<Taps>& scene, const Chunk& chunk, Index group, const Weights& weights) {
  const Index q = scene.problem.dim("Q"), first = (chunk.index * scene.problem.dim("G") + group) * q * q;
  const Rounder round = operand_rounder(scene);
  Uncertain result = Uncertain::zeros(chunk.length, chunk.length);
  std::vector<double> scores(chunk.length);
  for (Index i = 0; i < chunk.length; ++i) {
    const Value row = weights.toward(i, i + 1);
    const Ranges w(row);
    scene.problem.input("CB").read(first + i * q, std::span(scores).first(i + 1));
    for (Index j = 0; j <= i; ++j) result.set(i, j, scan::operand(scores[j], w[j], round));
  }
  return result;
}

}  // namespace

Oracle chunk_state_oracle(const Scene<Taps>& scene) {
  return over_chunks(
      scene.problem, "H",
      [&scene, layout = StateLayout(scene.problem)](const Chunk& chunk, Index head, const Sink& sink) {
        layout.expect("chunk_states", chunk.index * scene.problem.dim("H") + head,
                      {chunk_state(scene, chunk, head)}, sink);
      });
}

// CB_ij = C_i·B_j
Oracle bmm_oracle(const Scene<Taps>& scene) {
  return over_chunks(scene.problem, "G", [&scene](const Chunk& chunk, Index group, const Sink& sink) {
    const Problem& problem = scene.problem;
    const Uncertain c = read_chunk(problem, "C", chunk, group), b = read_chunk(problem, "B", chunk, group);
    const Estimate sums{on_unit(scene, c, b.transposed(), problem.dim("N"))};
    const Value scores = scene.taps.scores(sums.whole());
    const Index q = problem.dim("Q"), length = chunk.length;
    for (Index i = 0; i < q; ++i) {
      const auto padded = [&](Index j) {
        return i < length && j < length ? scores[i * length + j] : kAnyValue;
      };
      yield(sink, Value::of({1, q}, padded), {"CB", ((chunk.index * problem.dim("G") + group) * q + i) * q});
    }
  });
}

// y_i = (exp(a_i)·C_iᵀ·S + Σ_(j≤i) (CB_ij·exp(a_i - a_j)·d_j)·x_j + D·x_i)·silu(z_i)
Oracle chunk_scan_oracle(const Scene<Taps>& scene) {
  const StateLayout layout(scene.problem);
  const Readout readout(scene);
  return over_chunks(
      scene.problem, "H", [&scene, layout, readout](const Chunk& chunk, Index head, const Sink& sink) {
        const Problem& problem = scene.problem;
        // One accumulator may take both products and D·x.
        const Index terms = problem.dim("N") + chunk.length + 2, group = group_of(scene, head);
        const Weights weights(scene, chunk, head);
        const Uncertain x = read_chunk(problem, "x", chunk, head), c = read_chunk(problem, "C", chunk, group);
        const Uncertain state = Uncertain::stored(
            layout.read(problem.input("entry_states"), chunk.index * problem.dim("H") + head));

        Uncertain sum = on_unit(scene, mixing(scene, chunk, group, weights), x, terms);
        scan::add_decayed(sum, scene.taps.entry_exponents(weights.a()), on_unit(scene, c, state, terms));
        if (!weights.is_finite()) sum = Uncertain::unknown(chunk.length, x.exact.cols());
        readout.expect({chunk.first_token, head, x.exact, {std::move(sum)}}, sink);
      });
}

}  // namespace kassay::ssm
