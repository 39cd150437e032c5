// delta_i = d_i and decay_i = A·(d_0 + ... + d_i) within each chunk, with d = 0 past a sequence's end.
#include "kassay/reference/ssm/batch.h"
#include "kassay/reference/ssm/errors.h"
#include "kassay/reference/ssm/oracles.h"
#include "kassay/reference/ssm/steps.h"

namespace kassay::ssm {
namespace {

constexpr Index kHeadsPerBlock = 16;

class Cumsum {
 public:
  Cumsum(const Problem& problem, const Variant& variant)
      : batch_(Batch::of(problem)),
        steps_(problem, variant, variant.is("plain-log")),
        chunks_(problem.dim("chunks")),
        heads_(problem.dim("H")),
        exclusive_(variant.is("exclusive-sum")),
        zero_padding_(variant.is("padded-decay-zero")),
        padding_steps_(variant.is("padding-steps")) {}

  [[nodiscard]] Index blocks() const { return chunks_ * ceil_div(heads_, kHeadsPerBlock); }

  void expect(Index block, const Sink& sink) const {
    const Index parts = ceil_div(heads_, kHeadsPerBlock), first_head = block % parts * kHeadsPerBlock;
    const Chunk chunk = batch_.chunk(block / parts);
    if (chunk.length == 0) return;
    for (Index h = first_head; h < std::min(first_head + kHeadsPerBlock, heads_); ++h)
      expect_head(chunk, h, sink);
  }

 private:
  void expect_head(const Chunk& chunk, Index head, const Sink& sink) const {
    const Index q = batch_.chunk_size();
    const double a = steps_.a(head);
    IntervalRow delta(q), decay(q);
    double sum = 0, size = 0, inherited = 0;
    Interval previous = exactly(0);
    for (Index i = 0; i < q; ++i) {
      const bool padding = i >= chunk.length;
      const Interval d = !padding         ? steps_.at(chunk.first_token + i, head)
                         : padding_steps_ ? steps_.of(0, head)
                                          : exactly(0);
      // The clamp's min and max drop a NaN in some languages and keep it in others.
      delta.set(i, std::isnan(d.exact) ? anything(kNaN) : d);
      sum += d.exact;
      size += magnitude(d);
      inherited += radius_of(d);
      // Any order of summation, with A applied before it or after, and each product flushed or not.
      const auto terms = static_cast<double>(std::min(i + 1, chunk.length));
      const Interval total =
          around(a * sum, std::fabs(a) * (inherited + roundings(terms) * size + terms * kF32MinNormal) +
                              terms * kF32MinNormal);
      const Interval shown = exclusive_ ? previous : zero_padding_ && padding ? exactly(0) : total;
      decay.set(i, size * at_least(std::fabs(a), 1) <= kF32Max ? shown : anything(shown.exact));
      previous = total;
    }
    sink(delta.as("delta", (chunk.index * heads_ + head) * q));
    sink(decay.as("decay", (chunk.index * heads_ + head) * q));
  }

  Batch batch_;
  StepSizes steps_;
  Index chunks_, heads_;
  bool exclusive_, zero_padding_, padding_steps_;
};

}  // namespace

Oracle cumsum_oracle(const Problem& problem, const Variant& variant) {
  return as_oracle(Cumsum(problem, variant));
}

}  // namespace kassay::ssm
