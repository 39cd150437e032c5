// The whole scan: walks each sequence with a few heads of one group at a time.
#include <algorithm>

#include "kassay/reference/error/scan/history.h"
#include "kassay/reference/ssm/conventions.h"
#include "kassay/reference/ssm/oracles.h"
#include "kassay/reference/ssm/readout.h"
#include "kassay/reference/ssm/steps.h"

namespace kassay::ssm {
namespace {

constexpr Index kSegment = 64;
constexpr Index kHeadsPerBlock = 4;

// Infinite if an element is NaN.
double largest_norm(const Matrix& rows) {
  const Column squares = rows.square().rowwise().sum();
  return std::isfinite(squares.sum()) ? std::sqrt(squares.maxCoeff()) : kInfinity;
}

struct Head {
  Index index;
  scan::Recurrence recurrence;
  scan::DecayHistory history;
  Index domain_end;  // Tokens from here on may meet a NaN or an overflow.
};

class Scan {
 public:
  explicit Scan(const Scene<Taps>& scene)
      : scene_(scene),
        problem_(scene.problem),
        batch_(Batch::of(problem_)),
        steps_(scene, Softplus::PlainLog),
        readout_(scene),
        layout_(problem_),
        rounding_(operand_rounding(scene)),
        chunk_(batch_.chunk_size()),
        group_heads_(problem_.dim("H") / problem_.dim("G")),
        parts_(ceil_div(group_heads_, kHeadsPerBlock)) {}

  [[nodiscard]] Index blocks() const { return batch_.size() * problem_.dim("G") * parts_; }

  void expect(Index block, const Sink& sink) const {
    const Index groups = problem_.dim("G"), b = block / parts_ / groups, group = block / parts_ % groups;
    const Sequence& own = batch_.sequences()[b];
    const Index from = scene_.taps.first_sequence(b);
    const Span tokens{batch_.sequences()[from].first_token, own.first_token + own.length};
    std::vector<Head> heads;
    for (Index h = 0, k = 0; h < problem_.dim("H"); ++h) {
      if (group_of(scene_, h) == group && k++ / kHeadsPerBlock == block % parts_)
        heads.push_back(start_head(h, from, tokens));
    }
    const bool is_noisy = survey(tokens, own.first_token, group, heads);

    std::deque<Matrix> recent;
    Index recent_tokens = 0;
    for (Span at{tokens.begin, tokens.begin}; at.end < tokens.end;) {
      at = segment_from(at.end, own.first_token, tokens.end);
      for (; !recent.empty() && recent_tokens - recent.front().cols() >= chunk_ - 1; recent.pop_front())
        recent_tokens -= recent.front().cols();
      for (Head& head : heads)
        head.recurrence = scene_.taps.recurrence(std::move(head.recurrence), at.begin - own.first_token);
      const scan::Segment segment(read_rows(problem_.input("B"), at, group),
                                  read_rows(problem_.input("C"), at, group), recent);
      for (Head& head : heads)
        advance(head, segment, at, is_noisy, at.begin >= own.first_token ? &sink : nullptr);
      recent.push_back(segment.value.b_transposed);
      recent_tokens += at.end - at.begin;
    }

    for (const Head& head : heads) {
      Estimate state = head.recurrence.state();
      if (!is_noisy) state = {std::move(state.value)};
      if (head.domain_end != kNever || head.recurrence.overflowed())
        state = {Uncertain::unknown(problem_.dim("N"), problem_.dim("P"))};
      layout_.expect("final_state", b * problem_.dim("H") + head.index, state, sink);
    }
  }

 private:
  static constexpr Index kNever = std::numeric_limits<Index>::max();

  [[nodiscard]] Head start_head(Index index, Index b, Span tokens) const {
    const Matrix initial = problem_.has("initial_state")
                               ? layout_.read(problem_.input("initial_state"), b * problem_.dim("H") + index)
                               : Matrix::Zero(problem_.dim("N"), problem_.dim("P"));
    Head head{index, {initial, rounding_, chunk_}, {steps_.a(index), chunk_}, kNever};
    // On one grid for the whole batch, a chunk's cumulative decay includes earlier sequences.
    if (tokens.begin % chunk_ != 0)
      head.history.skip(steps_.at({tokens.begin / chunk_ * chunk_, tokens.begin}, index));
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
    scan::Repeats repeats_of_b, repeats_of_c;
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
        const Value steps = steps_.at(at, head.index);
        for (const double d : std::span(steps.centres(), steps.size())) {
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

  void advance(Head& head, const scan::Segment& segment, Span tokens, bool is_noisy, const Sink* sink) const {
    const std::vector<scan::Step> steps = head.history.take(steps_.at(tokens, head.index));
    const Matrix x = read_rows(problem_.input("x"), tokens, head.index);
    const bool overflowed = head.recurrence.overflowed();
    Estimate y = head.recurrence.advance(segment, x, steps);
    if (sink == nullptr) return;
    if (!is_noisy) y = {std::move(y.value)};
    std::vector<double> sharers;
    for (Index i = 0; i < x.rows(); ++i) {
      sharers.push_back(scan::sharers_of(steps[i], segment, group_heads_));
      if (overflowed || tokens.begin + i >= head.domain_end) y.value.give_up(i);
    }
    readout_.expect({tokens.begin, head.index, x, y, sharers}, *sink);
  }

  const Scene<Taps>& scene_;
  const Problem& problem_;
  Batch batch_;
  StepSizes steps_;
  Readout readout_;
  StateLayout layout_;
  scan::OperandRounding rounding_;
  Index chunk_, group_heads_, parts_;
};

}  // namespace

Oracle scan_oracle(const Scene<Taps>& scene) { return oracle_of<Scan>(scene); }

}  // namespace kassay::ssm
