// For each chunk c of a sequence: entry_states[c] = s, then s = exp(decay[c, Q-1])·s + chunk_states[c].
#include <numbers>

#include "kassay/reference/ssm/batch.h"
#include "kassay/reference/ssm/errors.h"
#include "kassay/reference/ssm/oracles.h"

namespace kassay::ssm {
namespace {

constexpr Index kTile = 1024;
// TensorRT-LLM takes one decay for this many elements.
constexpr Index kUpstreamTile = 512;
// How far back the bug "state-leaks" is followed.
constexpr Index kLeakingSequences = 16;

// A run of elements of the state.
class Carry {
 public:
  explicit Carry(std::vector<double> initial)
      : value_(std::move(initial)), size_(value_), radius_(value_.size()) {
    for (std::size_t i = 0; i < size_.size(); ++i) {
      size_[i] = std::fabs(value_[i]);
      radius_[i] = size_[i] < kF32MinNormal ? size_[i] : 0;
    }
  }

  // s = exp(decay)·s + added, over a part of the run.
  void advance(Span part, double decay, const std::vector<double>& added) {
    const double factor = std::exp(decay);
    // exp's own error and the product's. A factor that underflows may be flushed.
    const double error = factor > kF32Max             ? kInfinity
                         : factor < 2 * kF32MinNormal ? factor
                                                      : factor * (exp_error(decay) + 2 * kU);
    vector_loop(
        [=, added = added.data(), value = value_.data(), size = size_.data(), radius = radius_.data()] {
          KASSAY_INDEPENDENT_ITERATIONS
          for (Index i = part.begin; i < part.end; ++i) {
            // Errors scale with the sum of magnitudes, so that they hold for any order of combining the
            // chunks.
            const double carried = factor * size[i], total = carried + std::fabs(added[i]);
            // Added to zero, a normal number stays as it is, and its ties are real.
            const bool is_exact = carried == 0 && total >= kF32MinNormal;
            const double sum = kU * total + at_most(total, 3 * kF32MinNormal);
            radius[i] = (factor + error) * radius[i] + error * size[i] + (is_exact ? 0 : sum);
            value[i] = factor * value[i] + added[i];
            size[i] = total;
          }
        });
  }

  void round(const Rounder& rounder) {
    for (std::size_t i = 0; i < value_.size(); ++i) {
      const Interval stored = rounded(around(value_[i], radius_[i]), rounder);
      value_[i] = stored.exact;
      radius_[i] = radius_of(stored);
    }
  }

  void expect(std::string_view output, Index first, IntervalRow& row, const Sink& sink) const {
    row.fill([this](Index i) { return around(value_[i], radius_[i]); });
    row.patch([this](Index i) { return !(size_[i] + radius_[i] <= kF32Max); },
              [this](Index i) { return within_range(anything(value_[i])); });
    sink(row.as(output, first));
  }

 private:
  std::vector<double> value_, size_, radius_;
};

class StatePassing {
 public:
  StatePassing(const Problem& problem, const Variant& variant)
      : problem_(problem),
        variant_(variant),
        batch_(Batch::of(problem)),
        slots_(slots_of(problem)),
        heads_(problem.dim("H")),
        head_size_(problem.dim("N") * problem.dim("P")),
        width_(heads_ * head_size_) {}

  [[nodiscard]] Index blocks() const { return batch_.size() * ceil_div(width_, kTile); }

  void expect(Index block, const Sink& sink) const {
    const Index tiles = ceil_div(width_, kTile), b = block / tiles;
    const Span tile{block % tiles * kTile, std::min((block % tiles + 1) * kTile, width_)};
    const Index count = tile.end - tile.begin;
    const Index from = variant_.is("state-leaks") ? std::max<Index>(b - kLeakingSequences, 0) : b;
    Carry carry(problem_.has("initial_state")
                    ? problem_.input("initial_state").values(from * width_ + tile.begin, count)
                    : std::vector<double>(count));
    IntervalRow row(count);
    std::vector<double> added(count);
    const bool late = variant_.is("stored-after-update");
    for (Index s = from; s <= b; ++s) {
      const Sequence& sequence = batch_.sequences()[s];
      for (Index c = sequence.first_chunk; c < sequence.first_chunk + batch_.chunk_count(sequence); ++c) {
        const Index first = c * width_ + tile.begin;
        if (s == b && !late) carry.expect("entry_states", first, row, sink);
        problem_.input("chunk_states").read(first, added);
        advance(carry, c, tile, added);
        if (s == b && late) carry.expect("entry_states", first, row, sink);
      }
    }
    carry.expect("final_state", slots_[b] * width_ + tile.begin, row, sink);
  }

 private:
  void advance(Carry& carry, Index chunk, Span tile, const std::vector<double>& added) const {
    if (variant_.is("rounded-carry")) carry.round(variant_.rounder(problem_.dtype("T")));
    const Index run = variant_.is("one-decay-per-tile") ? kUpstreamTile : head_size_;
    for (Index at = tile.begin; at < tile.end;) {
      const Index start = at / run * run, end = std::min(start + run, tile.end);
      carry.advance({at - tile.begin, end - tile.begin}, decay(chunk, start / head_size_), added);
      at = end;
    }
  }

  [[nodiscard]] double decay(Index chunk, Index head) const {
    const Index q = batch_.chunk_size();
    if (variant_.is("state-dropped")) return -kInfinity;
    if (variant_.is("padded-decay-zero") && batch_.chunk(chunk).length < q) return 0;
    const Index position = variant_.is("decay-one-short") ? std::max<Index>(q - 2, 0) : q - 1;
    const double decay = problem_.input("decay").at((chunk * heads_ + head) * q + position);
    return variant_.is("decay-base-2") ? decay * std::numbers::ln2 : decay;
  }

  const Problem& problem_;
  const Variant& variant_;
  Batch batch_;
  std::vector<Index> slots_;
  Index heads_, head_size_, width_;
};

}  // namespace

Oracle state_passing_oracle(const Problem& problem, const Variant& variant) {
  return as_oracle(StatePassing(problem, variant));
}

}  // namespace kassay::ssm
