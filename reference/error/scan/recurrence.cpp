#include "kassay/reference/error/scan/recurrence.h"

#include <utility>

#include "kassay/reference/error/matrix_unit.h"
#include "kassay/reference/error/rounding_point.h"
#include "kassay/reference/error/scan/stages.h"
#include "kassay/reference/support/product.h"

namespace kassay::scan {
namespace {

// Each term meets two roundings to T: of C·B and of its weighted form inside a chunk; of B·w and of the state
// across chunks.
constexpr double kRoundings = 2;
// A matrix unit takes this many tokens, so a chunk is a multiple of it. The state at the end of such a tile
// stands in for those within it, where a kernel has other chunks.
constexpr Index kTile = 16;

// Far below fp32's range. Dropping such weights keeps f64 away from its slow subnormals.
double unless_negligible(double weight) { return weight < 0x1p-300 ? 0 : weight; }

// ρ·mass is a bound, and ρ applies to each term.
double ratio(double drift, double mass) { return mass > 0 ? drift / mass : 0; }

Segment::Factors factors(Matrix b_transposed, Matrix c) {
  Matrix scores = product(c, b_transposed);
  return {std::move(b_transposed), std::move(c), std::move(scores)};
}

// The weights of one segment.
struct Decays {
  Column since_start;  // exp(a_t)
  Matrix between;      // exp(a_t - a_j) for j ≤ t

  explicit Decays(std::span<const Step> steps)
      : since_start(steps.size()), between(Matrix::Zero(steps.size(), steps.size())) {
    for (Index t = 0; t < since_start.size(); ++t) {
      const double factor = std::exp(steps[t].exponent);
      since_start(t) = unless_negligible(t == 0 ? factor : factor * since_start(t - 1));
      for (Index j = 0; j < t; ++j) between(t, j) = unless_negligible(factor * between(t - 1, j));
      between(t, t) = 1;
    }
  }
  Decays(Column start, Matrix pairs) : since_start(std::move(start)), between(std::move(pairs)) {}

  [[nodiscard]] double whole() const { return since_start(since_start.size() - 1); }
  // Each row of x, decayed to the end of the segment.
  [[nodiscard]] Matrix to_end(const Matrix& x) const {
    return x.colwise() * between.row(between.rows() - 1).transpose();
  }
};

// C_tᵀ·S_t, from the state before the segment.
Matrix read_out(const Matrix& c, const Matrix& scores, const Decays& decays, const Matrix& x,
                const Matrix& state) {
  Matrix y = product(c, state);
  y.colwise() *= decays.since_start;
  const Matrix mixing = scores * decays.between;
  multiply(view_of(mixing), view_of(x), Product::Add, view_of(y));
  return y;
}

// In place, since a state is too large for the first cache.
void write(MatrixView<const double> b_transposed, const Decays& decays, const Matrix& x, Matrix& state) {
  state *= decays.whole();
  const Matrix decayed = decays.to_end(x);
  multiply(b_transposed, view_of(decayed), Product::Add, view_of(state));
}

// A subnormal may be flushed: counted as large enough that the relative errors cover all of it.
Matrix magnitudes(const Matrix& x) {
  return x.unaryExpr([](double v) { return std::fabs(v) * (std::fabs(v) < kF32MinNormal ? 1 / kU : 1); });
}

}  // namespace

Segment::Segment(const Matrix& b, Matrix c_rows, const std::deque<Matrix>& recent)
    : value(factors(b.transpose(), std::move(c_rows))),
      size(factors(magnitudes(value.b_transposed), magnitudes(value.c))),
      square(factors(value.b_transposed.square(), value.c.square())),
      largest_b(b.abs().rowwise().maxCoeff()) {
  for (const Matrix& earlier : recent) recent_scores.emplace_back(product(value.c, earlier).square());
  const double mean = value.scores.mean();
  scores_spread = std::sqrt((value.scores - mean).square().mean()) / std::fabs(mean);
  if (value.scores.size() == 1) scores_spread = 1;

  const Index count = std::min(value.c.rows(), kTile);
  Matrix sample(count, value.c.cols());
  for (Index i = 0; i < count; ++i)
    sample.row(i) = value.c.row(i * value.c.rows() / count).matrix().normalized();
  const Matrix cosines = product(sample, sample.transpose());
  const auto pairs = static_cast<double>(count * (count - 1));
  likeness = count > 1 ? (cosines.square().sum() - cosines.matrix().trace()) / pairs : 1;
  if (!(likeness <= 1)) likeness = 1;
}

OperandRounding::OperandRounding(DType type, Rounding mode, bool flushes) : max(format_of(type).max) {
  const RoundingPoint point(Rounds::Blind, type, mode);
  relative = point.relative_error();
  variance = kRoundingVariance * relative * relative;
  mean = mode == Rounding::Truncate ? relative / 2 : 0;
  lost_below = flushes ? format_of(type).min_normal : 0;
  underflow = std::max({point.absolute_error(), lost_below, kF32MinNormal});
}

// The heads share the rounding of C·B, which is one of the three squares that make up a term's variance.
// Tokens share the state's errors as far as their C is alike.
double sharers_of(const Step& step, const Segment& segment, Index heads) {
  return 1 + static_cast<double>(heads - 1) / 3 + (step.memory - 1) * segment.likeness;
}

Recurrence::Recurrence(const Matrix& initial, OperandRounding rounding, Index chunk)
    : rounding_(rounding),
      sum_error_(dot_error(initial.rows() + chunk + 2)),
      state_(initial),
      size_(magnitudes(initial)),
      squares_(Matrix::Zero(initial.rows(), initial.cols())),
      peak_squares_(initial.square()),
      mass_(initial.abs().colwise().maxCoeff()),
      peak_mass_(mass_),
      drift_(Row::Zero(initial.cols())),
      old_reach_(drift_),
      overflowed_(!(initial.abs() <= rounding.max).all()) {}

Recurrence::Drift Recurrence::track_weights(const Segment& segment, const Matrix& x,
                                            std::span<const Step> steps) {
  Drift result{Matrix(x.rows(), x.cols()), Matrix(x.rows(), x.cols())};
  for (Index t = 0; t < x.rows(); ++t) {
    const Step& step = steps[t];
    const double d = std::fabs(step.d.exact), d_error = radius(step.d), fall = std::fabs(step.exponent);
    // Where a sequence begins inside a chunk, its initial state is weighted by a difference of cumulative
    // decays.
    if (!std::exchange(has_begun_, true) && step.cumulative > fall)
      drift_ = mass_ * std::expm1(kDecayRoundings * kU * (step.cumulative - fall));
    // What this token adds to the error of every exponent that spans it: a serial cumulative sum rounds at
    // its own size, d is uncertain, the exponent is rounded at its own size too, and a kernel that goes token
    // by token pays for an exp, a product and a sum.
    const double error = at_most(kU * step.cumulative, fall) + step.rate * d_error +
                         kDecayRoundings * kU * fall + exp_error(fall) + 4 * kU;
    const double factor = unless_negligible(std::exp(step.exponent));
    const double excess = unless_negligible(std::exp(step.exponent + error)) - factor;
    // Differences of cumulative decays cancel: later weights of this token inherit the error of its own.
    const double later_error = (d + d_error) * std::expm1(kDecayRoundings * kU * step.cumulative);
    for (Index p = 0; p < x.cols(); ++p) {
      const double own = segment.largest_b(t) * std::fabs(x(t, p));
      // A weight below fp32's range may be flushed, however large its term.
      const double drift =
          (factor + excess) * drift_(p) + excess * mass_(p) + kF32MinNormal * peak_mass_(p) + d_error * own;
      mass_(p) = factor * mass_(p) + d * own;
      peak_mass_(p) = at_least(peak_mass_(p), mass_(p));
      result.absolute(t, p) = drift;
      result.relative(t, p) = ratio(drift, mass_(p));
      drift_(p) = drift + later_error * own;
    }
  }
  return result;
}

Matrix Recurrence::carry(const Segment& segment, const Matrix& terms, std::span<const Step> steps) {
  Matrix squares(terms.rows(), terms.cols()), largest(state_.rows(), state_.cols());
  for (Index first = 0; first < terms.rows(); first += kTile) {
    const Index count = std::min(kTile, terms.rows() - first);
    const Decays decays(steps.subspan(first, count));
    write(view_of(segment.value.b_transposed.middleCols(first, count)), decays,
          terms.middleRows(first, count), state_);
    largest = peak_squares_.max(state_.square());
    peak_squares_ = (decays.whole() * decays.whole() * peak_squares_).max(state_.square());
    multiply(view_of(segment.square.c.middleRows(first, count)), view_of(std::as_const(largest)),
             Product::Assign, view_of(squares.middleRows(first, count)));
  }
  for (Index t = 0; t < squares.rows(); ++t)
    squares.row(t) *= unless_negligible(std::exp(2 * steps[t].exponent));
  return squares;
}

// The mean relative error of the roundings. Values that lie within a step of each other round alike, and a
// constant step size can give products that do.
double Recurrence::lined_up(const Segment& segment, std::span<const Step> steps) const {
  const double u = rounding_.relative;
  double constant = 0;
  for (std::size_t t = 1; t < steps.size(); ++t) {
    const double d = steps[t].d.exact;
    constant += std::fabs(d - steps[t - 1].d.exact) <= u * std::fabs(d) ? 1 : 0;
  }
  return kRoundings * rounding_.mean + u / 2 * constant / at_least(static_cast<double>(steps.size()) - 1, 1) +
         (segment.scores_spread < u ? kRoundings * u : 0);
}

void Recurrence::forget_all_but(std::size_t segments) {
  for (; recent_.size() > segments; recent_.pop_front()) {
    old_reach_ += recent_.front().reach;
    old_count_ += static_cast<double>(recent_.front().squares.rows());
  }
}

Row Recurrence::reach() const {
  Row total = 1 + old_reach_;  // 1 for the rounding of the state itself
  for (const Recent& recent : recent_) total += recent.reach;
  return total;
}

double Recurrence::reach_count() const {
  double total = 1 + old_count_;
  for (const Recent& recent : recent_) total += static_cast<double>(recent.squares.rows());
  return total;
}

Estimate Recurrence::advance(const Segment& segment, const Matrix& x, std::span<const Step> steps) {
  forget_all_but(segment.recent_scores.size());
  Column d(x.rows());
  for (Index t = 0; t < x.rows(); ++t) d(t) = steps[t].d.exact;
  const Decays decays(steps), squared_decays(decays.since_start.square(), decays.between.square());
  const Matrix terms = x.colwise() * d, term_sizes = magnitudes(x).colwise() * d.abs(),
               term_squares = terms.square();

  const Matrix exact = read_out(segment.value.c, segment.value.scores, decays, terms, state_);
  const Matrix size = read_out(segment.size.c, segment.size.scores, decays, term_sizes, size_);
  // The squares of everything that a kernel may round, whether or not a chunk ends between the two tokens.
  Matrix squares =
      read_out(segment.square.c, segment.square.scores + kRoundings * segment.value.scores.square(),
               squared_decays, term_squares, squares_) +
      carry(segment, terms, steps);
  // A recurrence that began after the oldest of those segments has only the last ones.
  const auto recent_scores = std::span(segment.recent_scores).last(recent_.size());
  for (std::size_t k = 0; k < recent_.size(); ++k) {
    Recent& recent = recent_[k];
    if (recent.decay == 0) continue;
    squares += product(recent_scores[k], recent.squares).colwise() *
               (kRoundings * (recent.decay * decays.since_start).square());
    recent.decay = unless_negligible(recent.decay * decays.whole());
  }

  // An operand that underflows errs by a fixed amount, times the other factor: x, d·x or B.
  Row own_reach = x.square().max(term_squares).colwise().sum() + segment.largest_b.square().sum();
  // Where x itself may be flushed, the other factor is d·B.
  if (rounding_.lost_below > 0) own_reach += (segment.largest_b * d).square().sum();
  recent_.push_back({squared_decays.to_end(term_squares), 1, own_reach});
  const Row underflow = 2 * rounding_.underflow * reach().sqrt();
  const Column c_sum = segment.size.c.rowwise().sum(), c_squares = segment.square.c.rowwise().sum();
  const Drift drift = track_weights(segment, x, steps);

  const Matrix unset(x.rows(), x.cols());
  Estimate y{{exact, unset}, unset, unset};
  const double alike = lined_up(segment, steps);
  lined_up_ = std::max(lined_up_, alike);
  const double relative = (1 + rounding_.relative) * (1 + rounding_.relative) * (1 + sum_error_) - 1;
  const double variance = rounding_.variance + sum_error_ * sum_error_, spread = std::sqrt(reach_count());
  for (Index t = 0; t < x.rows(); ++t) {
    y.value.radius.row(t) = relative * size.row(t) + (1 + relative) * c_sum(t) * drift.absolute.row(t) +
                            (c_sum(t) + 1) * spread * underflow;
    // The fp32 errors are not random: they count in full, on each term and on the whole.
    // A state among T's subnormals is rounded by an amount that does not shrink with it.
    y.variance.row(t) = (variance + drift.relative.row(t).square()) * squares.row(t) +
                        c_squares(t) * rounding_.underflow * rounding_.underflow / 3;
    y.drift.row(t) = (drift.relative.row(t) + sum_error_ + alike) * exact.row(t).abs() +
                     std::sqrt(c_squares(t) + 1) / 2 * underflow;
  }

  if (rounding_.lost_below > 0) {
    const Matrix lost_c = (segment.value.c.abs() < rounding_.lost_below).select(segment.value.c.abs(), 0);
    const Matrix lost =
        read_out(lost_c, product(lost_c, segment.size.b_transposed), decays, term_sizes, size_);
    y.value.radius += lost;
    y.drift += lost;
  }

  write(view_of(segment.size.b_transposed), decays, term_sizes, size_);
  write(view_of(segment.square.b_transposed), squared_decays, term_squares, squares_);
  old_reach_ *= at_least(decays.whole(), squared_decays.whole());
  old_count_ *= decays.whole();
  overflowed_ = overflowed_ || !(state_.abs() + relative * size_ <= rounding_.max).all();
  return y;
}

Estimate Recurrence::state() const {
  const double relative = (1 + rounding_.relative) * (1 + rounding_.relative) * (1 + sum_error_) - 1;
  const Row underflow = rounding_.underflow * reach().sqrt();
  const Row weight_error = drift_.binaryExpr(mass_, &ratio);
  const Matrix squares = squares_ + peak_squares_;
  return {{state_,
           (relative * size_).rowwise() + ((1 + relative) * drift_ + std::sqrt(reach_count()) * underflow)},
          squares.rowwise() * (rounding_.variance + sum_error_ * sum_error_ + weight_error.square()),
          (state_.abs().rowwise() * (weight_error + sum_error_ + lined_up_)).rowwise() + underflow};
}

}  // namespace kassay::scan
