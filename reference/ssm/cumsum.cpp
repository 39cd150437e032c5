// delta_i = d_i and decay_i = A·(d_0 + ... + d_i) within each chunk, with d = 0 past a sequence's end.
#include "kassay/reference/error/scan/stages.h"
#include "kassay/reference/op/yield.h"
#include "kassay/reference/ssm/conventions.h"
#include "kassay/reference/ssm/oracles.h"
#include "kassay/reference/ssm/steps.h"

namespace kassay::ssm {
namespace {

constexpr Index kHeadsPerSum = 16;

class Cumsum {
 public:
  explicit Cumsum(const Scene<Taps>& scene)
      : tap_(scene.taps),
        batch_(Batch::of(scene.problem)),
        steps_(scene, scene.variant.is(kPlainLog) ? Softplus::PlainLog : Softplus::Log1p),
        chunks_(scene.problem.dim("chunks")),
        heads_(scene.problem.dim("H")) {}

  [[nodiscard]] Index blocks() const { return chunks_ * ceil_div(heads_, kHeadsPerSum); }

  void expect(Index block, const Sink& sink) const {
    const Index parts = ceil_div(heads_, kHeadsPerSum), first_head = block % parts * kHeadsPerSum;
    const Chunk chunk = batch_.chunk(block / parts);
    if (chunk.length == 0) return;
    for (Index h = first_head; h < std::min(first_head + kHeadsPerSum, heads_); ++h)
      expect_head(chunk, h, sink);
  }

 private:
  void expect_head(const Chunk& chunk, Index head, const Sink& sink) const {
    const Index q = batch_.chunk_size(), first = (chunk.index * heads_ + head) * q;
    const Value d = steps_.at(chunk.tokens(), head);
    const Value padded = Value::of({1, q}, [&](Index i) { return i < chunk.length ? d[i] : exactly(0); });
    const Value delta = tap_.delta(padded, chunk, head);
    const Value decay =
        tap_.decay(scan::scaled_running_sum(steps_.a(head), delta, chunk.length), chunk, head);
    yield(sink, delta, {"delta", first});
    yield(sink, decay, {"decay", first});
  }

  const Taps& tap_;
  Batch batch_;
  StepSizes steps_;
  Index chunks_, heads_;
};

}  // namespace

Oracle cumsum_oracle(const Scene<Taps>& scene) { return oracle_of<Cumsum>(scene); }

}  // namespace kassay::ssm
