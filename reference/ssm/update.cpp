// One token: S' = exp(A·d)·S + d·B·xᵀ and y = (Cᵀ·S' + D·x)·silu(z).
#include "kassay/reference/error/scan/stages.h"
#include "kassay/reference/op/yield.h"
#include "kassay/reference/ssm/conventions.h"
#include "kassay/reference/ssm/oracles.h"
#include "kassay/reference/ssm/readout.h"
#include "kassay/reference/ssm/steps.h"

namespace kassay::ssm {
namespace {

class Update {
 public:
  explicit Update(const Scene<Taps>& scene)
      : scene_(scene),
        problem_(scene.problem),
        steps_(scene, scene.variant.is(kRoundOnce) ? Softplus::Log1p : Softplus::PlainLog),
        readout_(scene),
        layout_(problem_),
        slots_(slots_of(problem_)),
        heads_(problem_.dim("H")) {}

  [[nodiscard]] Index blocks() const { return std::ssize(slots_) * heads_; }

  void expect(Index block, const Sink& sink) const {
    const Index b = block / heads_, head = block % heads_, group = group_of(scene_, head);
    const Matrix x = read_rows(problem_.input("x"), {b, b + 1}, head);
    if (slots_[b] < 0) return yield(sink, filled({1, x.size()}, exactly(0)), {"y", block * x.size()});

    const Index index = slots_[b] * heads_ + head;
    const Matrix before = layout_.read(problem_.input("state"), index);
    Estimate state{scan::next_state(before, read_rows(problem_.input("B"), {b, b + 1}, group), x,
                                    steps_.at({b, b + 1}, head)[0], steps_.a(head))};
    layout_.expect("state_out", index, state, sink);

    Uncertain read = scene_.taps.state_for_y(std::move(state.value), before);
    if (scene_.variant.is(kRoundState))
      read = read.rounded(scene_.variant.rounder(problem_.dtype("state_out")));
    const Uncertain c = Uncertain::stored(read_rows(problem_.input("C"), {b, b + 1}, group));
    readout_.expect({b, head, x, {product(c, read, before.rows() + 1, DType::F32)}}, sink);
  }

 private:
  const Scene<Taps>& scene_;
  const Problem& problem_;
  StepSizes steps_;
  Readout readout_;
  StateLayout layout_;
  std::vector<Index> slots_;
  Index heads_;
};

}  // namespace

Oracle update_oracle(const Scene<Taps>& scene) { return oracle_of<Update>(scene); }

}  // namespace kassay::ssm
