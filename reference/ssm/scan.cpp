// The whole scan: walks each sequence with a few heads of one group at a time.
#include <algorithm>
#include <bit>
#include <numeric>
#include <unordered_set>

#include "kassay/reference/cases/random.h"
#include "kassay/reference/ssm/batch.h"
#include "kassay/reference/ssm/oracles.h"
#include "kassay/reference/ssm/readout.h"
#include "kassay/reference/ssm/recurrence.h"
#include "kassay/reference/ssm/steps.h"

namespace kassay::ssm {
namespace {

constexpr Index kSegment = 64;
constexpr Index kHeadsPerBlock = 4;

OperandRounding operand_rounding(const Problem& problem, const Variant& variant) {
  if (variant.is("round-once")) return {0, 0, kF32MinNormal, kF32Max};
  const Format& t = format_of(problem.dtype("T"));
  const double steps = variant.halves == Rounding::Truncate ? 2 : 1, u = steps * t.unit_roundoff();
  // A relative rounding error has variance 0.18·u² over log-uniform values.
  return {u, 0.18 * u * u, at_least(steps * t.min_subnormal() / 2, kF32MinNormal), t.max};
}

// Sign and exponent are left out: they do not change a relative rounding error.
std::uint64_t hash_of(std::span<const double> row) {
  return vector_loop([row] {
    std::uint64_t hash = 0;
    for (std::size_t i = 0; i < row.size(); ++i)
      hash += Random(0).bits(static_cast<Index>(std::bit_cast<std::uint64_t>(row[i]) << 12 >> 12 ^ i << 52));
    return hash;
  });
}

// Tells whether rows of B or C repeat or are constant. Their rounding errors would then line up.
class Repeats {
 public:
  void add(const Matrix& rows) {
    constexpr std::size_t kRemembered = 1 << 14;
    if (seen_.size() > kRemembered) seen_.clear();
    for (Index t = 0; t < rows.rows(); ++t) {
      const std::uint64_t hash = hash_of(row_of(rows, t));
      const bool constant = rows.cols() > 1 && (rows.row(t) == rows(t, 0)).all();
      repeats_ += Index{!seen_.insert(hash).second || constant};
    }
    count_ += rows.rows();
  }
  [[nodiscard]] bool are_common() const { return 8 * repeats_ > count_; }

 private:
  std::unordered_set<std::uint64_t> seen_;
  Index count_ = 0, repeats_ = 0;
};

// Infinite if an element is NaN.
double largest_norm(const Matrix& rows) {
  const Column squares = rows.square().rowwise().sum();
  return std::isfinite(squares.sum()) ? std::sqrt(squares.maxCoeff()) : kInfinity;
}

// Σ|A·d| over the last Q tokens.
class CumulativeDecay {
 public:
  explicit CumulativeDecay(Index chunk) : falls_(chunk) {}

  double add(double exponent) {
    double& oldest = falls_[next_++ % falls_.size()];
    const double fall = std::isfinite(exponent) ? std::fabs(exponent) : 0, dropped = oldest;
    oldest = fall;
    sum_ += fall - dropped;
    // Start afresh where the subtraction may have cancelled.
    if (dropped > 0x1p10 * sum_) sum_ = std::accumulate(falls_.begin(), falls_.end(), 0.0);
    return sum_;
  }

 private:
  std::vector<double> falls_;
  std::size_t next_ = 0;
  double sum_ = 0;
};

struct Head {
  Index index;
  Recurrence recurrence;
  CumulativeDecay cumulative;
  Index domain_end;  // Tokens from here on may meet a NaN or an overflow.
};

class Scan {
 public:
  Scan(const Problem& problem, const Variant& variant)
      : problem_(problem),
        variant_(variant),
        batch_(Batch::of(problem)),
        steps_(problem, variant, true),
        readout_(problem, variant),
        layout_(problem, variant),
        rounding_(operand_rounding(problem, variant)),
        chunk_(batch_.chunk_size()),
        group_heads_(problem.dim("H") / problem.dim("G")),
        parts_(ceil_div(group_heads_, kHeadsPerBlock)) {}

  [[nodiscard]] Index blocks() const { return batch_.size() * problem_.dim("G") * parts_; }

  void expect(Index block, const Sink& sink) const {
    const Index groups = problem_.dim("G"), b = block / parts_ / groups, group = block / parts_ % groups;
    const Sequence& own = batch_.sequences()[b];
    const Index from = variant_.is("state-leaks") ? std::max<Index>(b - 4, 0) : b;
    const Span tokens{batch_.sequences()[from].first_token, own.first_token + own.length};
    std::vector<Head> heads;
    for (Index k = block % parts_ * kHeadsPerBlock; k < group_heads_ && std::ssize(heads) < kHeadsPerBlock;
         ++k) {
      heads.push_back(start_head(
          variant_.is("groups-interleaved") ? k * groups + group : group * group_heads_ + k, from, tokens));
    }
    const bool is_noisy = survey(tokens, own.first_token, group, heads);

    std::deque<Matrix> recent;
    Index recent_tokens = 0;
    for (Span at{tokens.begin, tokens.begin}; at.end < tokens.end;) {
      at = segment_from(at.end, own.first_token, tokens.end);
      for (; !recent.empty() && recent_tokens - recent.front().cols() >= chunk_ - 1; recent.pop_front())
        recent_tokens -= recent.front().cols();
      if (variant_.is("state-dropped") && at.begin > own.first_token &&
          (at.begin - own.first_token) % chunk_ == 0) {
        for (Head& head : heads) head.recurrence = Recurrence(zero_state(), rounding_, chunk_);
      }
      const Segment segment(read_rows(problem_.input("B"), at, group),
                            read_rows(problem_.input("C"), at, group), recent);
      for (Head& head : heads)
        advance(head, segment, at, is_noisy, at.begin >= own.first_token ? &sink : nullptr);
      recent.push_back(segment.value.b_transposed);
      recent_tokens += at.end - at.begin;
    }

    for (const Head& head : heads) {
      Estimate state = head.recurrence.state();
      const bool in_domain = head.domain_end == kNever && !head.recurrence.overflowed();
      if (!in_domain) state.value = {zero_state(), zero_state() + kInfinity};
      layout_.expect("final_state", b * problem_.dim("H") + head.index, state.value, sink,
                     in_domain && is_noisy ? Matrix(state.variance.sqrt()) : Matrix());
    }
  }

 private:
  static constexpr Index kNever = std::numeric_limits<Index>::max();

  [[nodiscard]] Matrix zero_state() const { return Matrix::Zero(problem_.dim("N"), problem_.dim("P")); }

  [[nodiscard]] Head start_head(Index index, Index b, Span tokens) const {
    const Matrix initial = problem_.has("initial_state")
                               ? layout_.read(problem_.input("initial_state"), b * problem_.dim("H") + index)
                               : zero_state();
    Head head{index, Recurrence(initial, rounding_, chunk_), CumulativeDecay(chunk_), kNever};
    // On one grid for the whole batch, a chunk's cumulative decay includes earlier sequences.
    for (Index t = tokens.begin / chunk_ * chunk_; t < tokens.begin; ++t)
      head.cumulative.add(steps_.a(index) * steps_.at(t, index).exact);
    return head;
  }

  // Segments end wherever a kernel's chunk may: on the sequence's own grid or the batch's, at multiples of
  // `chunk` or of 64.
  [[nodiscard]] Span segment_from(Index begin, Index first_token, Index end) const {
    if (begin < first_token) end = first_token;
    for (const Index origin : {Index{0}, begin < first_token ? 0 : first_token}) {
      for (const Index size : {kSegment, chunk_}) end = std::min(end, begin + size - (begin - origin) % size);
    }
    return {begin, end};
  }

  // Finds where each head leaves the domain, and tells whether the noise model applies.
  bool survey(Span tokens, Index first_token, Index group, std::vector<Head>& heads) const {
    Repeats repeats_of_b, repeats_of_c;
    double largest_b = 1, largest_c = 1;
    std::vector<double> largest_step(heads.size(), 1);
    for (Span at{tokens.begin, tokens.begin}; at.end < tokens.end;) {
      at = segment_from(at.end, first_token, tokens.end);
      const Matrix b = read_rows(problem_.input("B"), at, group),
                   c = read_rows(problem_.input("C"), at, group);
      repeats_of_b.add(b);
      repeats_of_c.add(c);
      largest_b = std::max(largest_b, largest_norm(b));
      largest_c = std::max(largest_c, largest_norm(c));
      for (std::size_t k = 0; k < heads.size(); ++k) {
        Head& head = heads[k];
        for (Index t = at.begin; t < at.end; ++t) {
          const double d = steps_.at(t, head.index).exact;
          // The state must not grow, and a NaN fails this too.
          largest_step[k] =
              steps_.a(head.index) * d <= 0 ? std::max(largest_step[k], std::fabs(d)) : kInfinity;
        }
        const Matrix x = read_rows(problem_.input("x"), at, head.index);
        const double largest_operand = std::max(largest_b * largest_c, x.abs().maxCoeff()) * largest_step[k];
        const bool fits = largest_operand <= rounding_.max && std::isfinite(x.sum());
        // A masked product multiplies by 0, so a NaN or an Inf reaches back to the start of its chunk.
        if (!fits) head.domain_end = std::min(head.domain_end, at.begin - chunk_ + 1);
      }
    }
    return !repeats_of_b.are_common() && !repeats_of_c.are_common();
  }

  void advance(Head& head, const Segment& segment, Span tokens, bool is_noisy, const Sink* sink) const {
    const double a = steps_.a(head.index);
    std::vector<Step> steps;
    for (Index t = tokens.begin; t < tokens.end; ++t) {
      const Interval d = steps_.at(t, head.index);
      steps.push_back({d, a * d.exact, std::fabs(a), head.cumulative.add(a * d.exact)});
    }
    const Matrix x = read_rows(problem_.input("x"), tokens, head.index);
    const bool overflowed = head.recurrence.overflowed();
    Estimate y = head.recurrence.advance(segment, x, steps);
    if (sink == nullptr) return;
    // The heads of a group share the rounding of C·B, which is at most a third of the variance.
    const double sharers = 1 + static_cast<double>(group_heads_ - 1) / 3;
    for (Index i = 0; i < x.rows(); ++i) {
      if (overflowed || tokens.begin + i >= head.domain_end) y.value.radius.row(i) = kInfinity;
      readout_.expect(
          {tokens.begin + i, head.index, row_of(x, i), row_of(y.value.exact, i), row_of(y.value.radius, i),
           is_noisy ? row_of(y.variance, i) : std::span<const double>(), sharers},
          *sink);
    }
  }

  const Problem& problem_;
  const Variant& variant_;
  Batch batch_;
  StepSizes steps_;
  Readout readout_;
  StateLayout layout_;
  OperandRounding rounding_;
  Index chunk_, group_heads_, parts_;
};

}  // namespace

Oracle scan_oracle(const Problem& problem, const Variant& variant) {
  return as_oracle(Scan(problem, variant));
}

}  // namespace kassay::ssm
