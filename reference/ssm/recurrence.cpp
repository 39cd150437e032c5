#include "kassay/reference/ssm/recurrence.h"

#include "kassay/reference/ssm/errors.h"

namespace kassay::ssm {
namespace {

// Each term meets two roundings to T: of C·B and of its weighted form inside a chunk; of B·w and of the state
// across chunks.
constexpr double kRoundings = 2;
// Roundings that two cumulative decays do not have in common, apart from the serial steps between them.
constexpr double kDecayRoundings = 16;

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
  return product(c, state).colwise() * decays.since_start + product(scores * decays.between, x);
}

void write(const Segment::Factors& factors, const Decays& decays, const Matrix& x, Matrix& state) {
  state = decays.whole() * state + product(factors.b_transposed, decays.to_end(x));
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
}

Recurrence::Recurrence(const Matrix& initial, OperandRounding rounding, Index chunk)
    : rounding_(rounding),
      sum_error_(sum_error(initial.rows() + chunk + 2)),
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
    const double d = std::fabs(step.d.exact), d_error = radius_of(step.d), fall = std::fabs(step.exponent);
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
               squared_decays, term_squares, squares_ + peak_squares_);
  for (std::size_t k = 0; k < recent_.size(); ++k) {
    Recent& recent = recent_[k];
    if (recent.decay == 0) continue;
    squares += product(segment.recent_scores[k], recent.squares).colwise() *
               (kRoundings * (recent.decay * decays.since_start).square());
    recent.decay = unless_negligible(recent.decay * decays.whole());
  }

  // An operand that underflows errs by a fixed amount, times the other factor: x, d·x or B.
  const Row own_reach = x.square().max(term_squares).colwise().sum() + segment.largest_b.square().sum();
  recent_.push_back({squared_decays.to_end(term_squares), 1, own_reach});
  const Row underflow = 2 * rounding_.underflow * reach().sqrt();
  const Column c_sum = segment.size.c.rowwise().sum(), c_squares = segment.square.c.rowwise().sum();
  const Drift drift = track_weights(segment, x, steps);

  Estimate y{{exact, Matrix(x.rows(), x.cols())}, Matrix(x.rows(), x.cols())};
  const double relative = (1 + rounding_.relative) * (1 + rounding_.relative) * (1 + sum_error_) - 1;
  const double variance = rounding_.variance + sum_error_ * sum_error_, spread = std::sqrt(reach_count());
  for (Index t = 0; t < x.rows(); ++t) {
    y.value.radius.row(t) = relative * size.row(t) + (1 + relative) * c_sum(t) * drift.absolute.row(t) +
                            (c_sum(t) + 1) * spread * underflow;
    // The fp32 errors are not random: they count in full, on each term and on the whole.
    y.variance.row(t) = variance * squares.row(t) +
                        drift.relative.row(t).square() * (squares.row(t) + exact.row(t).square()) +
                        (c_squares(t) + 1) / 4 * underflow.square();
  }

  write(segment.value, decays, terms, state_);
  write(segment.size, decays, term_sizes, size_);
  write(segment.square, squared_decays, term_squares, squares_);
  peak_squares_ = (squared_decays.whole() * peak_squares_).max(state_.square());
  old_reach_ *= at_least(decays.whole(), squared_decays.whole());
  old_count_ *= decays.whole();
  overflowed_ = overflowed_ || !(state_.abs() + relative * size_ <= rounding_.max).all();
  return y;
}

Estimate Recurrence::state() const {
  const double relative = (1 + rounding_.relative) * (1 + rounding_.relative) * (1 + sum_error_) - 1;
  const Row underflow = rounding_.underflow * reach().sqrt();
  const Row weight_variance = drift_.binaryExpr(mass_, &ratio).square();
  const Matrix squares = squares_ + peak_squares_;
  return {{state_,
           (relative * size_).rowwise() + ((1 + relative) * drift_ + std::sqrt(reach_count()) * underflow)},
          (squares.rowwise() * (rounding_.variance + sum_error_ * sum_error_ + weight_variance)).rowwise() +
              underflow.square()};
}

}  // namespace kassay::ssm
