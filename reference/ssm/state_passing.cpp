// For each chunk c of a sequence: entry_states[c] = s, then s = exp(decay[c, Q-1])·s + chunk_states[c].
#include "kassay/reference/error/scan/stages.h"
#include "kassay/reference/op/yield.h"
#include "kassay/reference/ssm/conventions.h"
#include "kassay/reference/ssm/oracles.h"

namespace kassay::ssm {
namespace {

constexpr Index kTile = 1024;

class StatePassing {
 public:
  explicit StatePassing(const Scene<Taps>& scene)
      : problem_(scene.problem),
        variant_(scene.variant),
        tap_(scene.taps),
        batch_(Batch::of(problem_)),
        slots_(slots_of(problem_)),
        heads_(problem_.dim("H")),
        head_size_(problem_.dim("N") * problem_.dim("P")),
        width_(heads_ * head_size_) {}

  [[nodiscard]] Index blocks() const { return batch_.size() * ceil_div(width_, kTile); }

  void expect(Index block, const Sink& sink) const {
    const Index tiles = ceil_div(width_, kTile), b = block / tiles;
    const Span tile{block % tiles * kTile, std::min((block % tiles + 1) * kTile, width_)};
    const Index count = tile.end - tile.begin;
    const Index from = tap_.first_sequence(b);
    scan::Carry carry(problem_.has("initial_state")
                          ? problem_.input("initial_state").values(from * width_ + tile.begin, count)
                          : std::vector<double>(count));
    std::vector<double> added(count);
    for (Index s = from; s <= b; ++s) {
      const Sequence& sequence = batch_.sequences()[s];
      for (Index c = sequence.first_chunk; c < sequence.first_chunk + batch_.chunk_count(sequence); ++c) {
        const Index first = c * width_ + tile.begin;
        if (s == b) yield(sink, tap_.entry_state(carry.value(), first), {"entry_states", first});
        problem_.input("chunk_states").read(first, added);
        advance(carry, c, tile, added);
      }
    }
    yield(sink, carry.value(), {"final_state", slots_[b] * width_ + tile.begin});
  }

 private:
  void advance(scan::Carry& carry, Index chunk, Span tile, const std::vector<double>& added) const {
    if (variant_.is(kRoundedCarry)) carry.round(variant_.rounder(problem_.dtype("T")));
    const Index run = tap_.sharing_a_decay(head_size_);
    for (Index at = tile.begin; at < tile.end;) {
      const Index start = at / run * run, end = std::min(start + run, tile.end);
      carry.advance({at - tile.begin, end - tile.begin},
                    last_decay(problem_, chunk * heads_ + start / head_size_), added);
      at = end;
    }
  }

  const Problem& problem_;
  const Variant& variant_;
  const Taps& tap_;
  Batch batch_;
  std::vector<Index> slots_;
  Index heads_, head_size_, width_;
};

}  // namespace

double last_decay(const Problem& problem, Index run) {
  return problem.input("decay").at((run + 1) * problem.dim("Q") - 1);
}

Oracle state_passing_oracle(const Scene<Taps>& scene) { return oracle_of<StatePassing>(scene); }

}  // namespace kassay::ssm
