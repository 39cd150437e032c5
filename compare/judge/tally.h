// Compares runs of elements with their expectations, and keeps the count for one output on one thread.
#pragma once

#include <array>
#include <utility>

#include "kassay/compare/judge/statistics.h"
#include "kassay/compare/judge/trial.h"

namespace kassay {

class Tally {
 public:
  // `tensor` is null for a quantity that the oracle derives.
  Tally(std::string name, TensorType type, const Tensor* tensor, Spans unwritten, Rounding mode,
        const JudgeOptions& options);

  // False if an element of the run is wrong. It is rank 0's run, and holds for all `ranks`.
  bool add(const Expected& expected, Index ranks, const std::function<void(const JudgedRun&)>& visit);
  // Takes over what another thread has counted for the same output.
  void merge(Tally other);
  // Adds this output's figures and findings.
  void finish(Trial& trial);

  [[nodiscard]] const OutputFigures& figures() const { return figures_; }

 private:
  enum Kind : std::uint8_t { kUnwritten, kNonFinite, kOutside, kOutlier, kKinds };
  static constexpr std::array kEveryKind{kUnwritten, kNonFinite, kOutside, kOutlier};
  struct Wrong {
    Index count = 0;
    Index first = 0;
    WrongElement element;
  };

  bool judge_run(const Expected& expected, OutputFigures& counts,
                 const std::function<void(const JudgedRun&)>& visit);
  void add_counts(const OutputFigures& counts);
  [[nodiscard]] bool same_bits(Index first, Index other, Index count) const;
  // `expected` is `wide` within its noise.
  bool count_carefully(const Expected& expected, const Expected& wide, std::span<const double> got,
                       OutputFigures& counts, const std::function<void(const JudgedRun&)>& visit);
  void note_wrong(Kind kind, const Wrong& wrong);
  [[nodiscard]] Finding describe(Kind kind) const;

  TensorType type_;
  const Tensor* tensor_;
  Spans unwritten_;
  Rounding mode_;
  const JudgeOptions& options_;

  OutputFigures figures_;
  std::array<Wrong, kKinds> wrong_;
  Statistics statistics_;
  Resolution resolution_;
  Spans unjudged_, blind_;
  std::vector<std::pair<std::uint64_t, Index>> misrounded_by_row_;
  Scratch stored_;  // the run at hand
};

}  // namespace kassay
