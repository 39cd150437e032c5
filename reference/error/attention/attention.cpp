#include "kassay/reference/error/attention/attention.h"

#include <Eigen/Core>
#include <algorithm>

#include "kassay/reference/error/matrix_unit.h"
#include "kassay/reference/support/product.h"

namespace kassay::attention {
namespace {

template <class Scalar>
using Matrix = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Doubles = Matrix<double>;
using Floats = Matrix<float>;
template <class Scalar>
using Part = Eigen::Ref<Matrix<Scalar>>;
template <class Scalar>
using ConstPart = Eigen::Ref<const Matrix<Scalar>>;

constexpr Index kKeyTile = 128;
constexpr Index kSegments = 8;

template <class Scalar>
void multiply(const ConstPart<Scalar>& a, const ConstPart<Scalar>& b, Product mode, Part<Scalar> result) {
  kassay::multiply(view_of(a), view_of(b), mode, view_of(result));
}

// Of each row of `a` with each column of `columns`, as [columns, rows]. The result lies in `scratch`.
auto dot_products(const Doubles& columns, const ConstPart<double>& a, Doubles& scratch) {
  scratch.resize(a.rows(), columns.cols());
  multiply<double>(a, columns, Product::Assign, scratch);
  return scratch.transpose();
}

// The magnitudes of what a matrix unit that flushes reads as zero.
Doubles subnormals(const ConstPart<double>& values, double min_normal) {
  return values.unaryExpr([min_normal](double x) { return std::fabs(x) < min_normal ? std::fabs(x) : 0; });
}

// Σ|q·k| is at most the dot product of these, by Cauchy-Schwarz on each group, for an eighth of the work.
// A matrix unit aligns a product as if a subnormal factor were the smallest normal, or reads it as zero.
Doubles group_norms(const ConstPart<double>& rows, double min_normal) {
  constexpr Index kGroup = 8;
  // So large that the relative error of a sum covers a whole group of flushed factors, whose norm is √8 times
  // the smallest normal number at most.
  constexpr double kFlushed = 4 * kF32MinNormal / kU;
  Doubles norms(rows.rows(), ceil_div(rows.cols(), kGroup));
  const Index whole = rows.cols() / kGroup;
  for (Index i = 0; i < rows.rows(); ++i) {
    for (Index g = 0; g < whole; ++g) norms(i, g) = rows.row(i).segment<kGroup>(g * kGroup).squaredNorm();
    if (whole < norms.cols()) norms(i, whole) = rows.row(i).tail(rows.cols() % kGroup).squaredNorm();
  }
  return (norms.array() + kGroup * min_normal * min_normal).sqrt() + kFlushed;
}

// Where subnormals are lost, they count as so large that the relative error of a score covers them.
Doubles operand_norms(const ConstPart<double>& rows, const Arithmetic& arithmetic) {
  Doubles norms = group_norms(rows, arithmetic.min_normal);
  if (!arithmetic.rounds.flushes) return norms;
  return norms + group_norms(subnormals(rows, arithmetic.min_normal) * (2 / dot_error(rows.cols())), 0);
}

// Where NaN and infinities first appear in a list of rows.
struct NonFinite {
  static constexpr Index kNowhere = std::numeric_limits<Index>::max();
  Index nan = kNowhere, any = kNowhere;

  // Notes the row if it is not finite, and then zeroes it so that it cannot reach other rows' results.
  void remove(std::span<double> row, Index position) {
    const Eigen::Map<Eigen::ArrayXd> values(row.data(), std::ssize(row));
    if (std::isfinite(values.sum())) return;
    any = std::min(any, position);
    if (values.isNaN().any()) nan = std::min(nan, position);
    std::ranges::fill(row, 0);
  }
};

// Each thread keeps its own: faulting in fresh pages for every block would hold the others up.
struct KeyTables {
  Doubles weights;  // [rows, keys], as are the next two
  Floats bounds, variances;
  Doubles products;  // for one tile of keys, as are the rest
  Floats factors, scaled, sums;
};

class Block {
 public:
  Block(const Attention& attention, Queries queries, KeyTables& tables)
      : a_(attention),
        queries_(std::move(queries)),
        rows_(std::ssize(queries_.visible)),
        keys_(std::ranges::max(queries_.visible)),
        tile_(std::min(kKeyTile, std::max<Index>(keys_, 1)), a_.width),
        bad_queries_(rows_),
        weights_(tables.weights),
        bounds_(tables.bounds),
        variances_(tables.variances),
        tables_(tables) {}

  std::vector<AttendedRow> attend() {
    score();
    weigh();
    sum_values();
    const double overlap = value_overlap();
    for (Index key = keys_; key < std::ssize(queries_.cache_rows); ++key) read_key(key, 0);
    std::vector<AttendedRow> rows;
    for (Index i = 0; i < rows_; ++i) rows.push_back(finish_row(i, overlap));
    return rows;
  }

 private:
  void read_key(Index key, Index slot) {
    const std::span<double> row(&tile_(slot, 0), a_.width);
    a_.kv->read(queries_.cache_rows[key] * a_.width, row);
    bad_keys_.remove(row, key);
  }

  ConstPart<double> read_keys(Index first, Index count) {
    for (Index j = 0; j < count; ++j) read_key(first + j, j);
    return tile_.topRows(count);
  }

  [[nodiscard]] ConstPart<double> values_of(const ConstPart<double>& keys) const {
    return keys.middleCols(a_.first_value, a_.values);
  }

  // s = scale · q·k
  void score() {
    for (Index i = 0; i < rows_; ++i)
      bad_queries_[i].remove({&queries_.q[i * a_.width], std::size_t(a_.width)}, 0);
    const Eigen::Map<Doubles> by_row(queries_.q.data(), rows_, a_.width);
    const Doubles q = by_row.transpose(), q_norms = operand_norms(by_row, a_.arithmetic).transpose();
    Doubles& scratch = tables_.products;
    weights_.resize(rows_, keys_);
    bounds_.resize(rows_, keys_);
    variances_.setZero(rows_, keys_);
    v_norms_.resize(keys_);
    for (Index first = 0; first < keys_; first += kKeyTile) {
      const Index count = std::min(kKeyTile, keys_ - first);
      const ConstPart<double> k = read_keys(first, count);
      weights_.middleCols(first, count) = a_.scale * dot_products(q, k, scratch);
      // Through f32 and back, so that a product past its range gives an infinite bound.
      bounds_.middleCols(first, count) =
          dot_products(q_norms, operand_norms(k, a_.arithmetic), scratch).cast<float>() *
          static_cast<float>(a_.scale);
      if (a_.arithmetic.rounds.stepwise) {
        variances_.middleCols(first, count) =
            (a_.scale * a_.scale * dot_products(q.cwiseAbs2(), k.cwiseAbs2(), scratch)).cast<float>();
      }
      for (Index j = 0; j < count; ++j) v_norms_[first + j] = values_of(k).row(j).squaredNorm();
    }
  }

  // p = softmax(s), and 0 for masked keys
  void weigh() {
    SoftmaxModel model(a_.arithmetic, a_.width);
    softmax_.resize(rows_);
    for (Index i = 0; i < rows_; ++i) {
      std::size_t seen = queries_.visible[i];
      if (seen > 0) {
        softmax_[i] = model.apply(
            {{&weights_(i, 0), seen}, {&bounds_(i, 0), seen}, {&variances_(i, 0), seen}, v_norms_});
      }
      if (!softmax_[i].in_domain) seen = 0;
      const Index masked = keys_ - static_cast<Index>(seen);
      weights_.row(i).tail(masked).setZero();
      bounds_.row(i).tail(masked).setZero();
      variances_.row(i).tail(masked).setZero();
    }
  }

  // y = Σ p·v, and beside it Σ bound·|v| and Σ variance·v²
  void sum_values() {
    for (Doubles* sum : {&y_, &radius_, &variance_, &peak_, &lost_}) sum->setZero(rows_, a_.values);
    const Index segments = a_.arithmetic.rounds.partials ? kSegments : 1;
    std::vector<Doubles> prefixes{y_};
    for (Index segment = 0; segment < segments; ++segment) {
      const Index end = keys_ * (segment + 1) / segments;
      for (Index first = keys_ * segment / segments; first < end; first += kKeyTile) {
        add_tile(first, std::min(kKeyTile, end - first));
      }
      prefixes.push_back(y_);
    }
    if (!a_.arithmetic.rounds.partials) return;
    // Σ partial² depends on where the kernel cuts: take the largest of 1, 2, 4 and 8 equal parts.
    partial_squares_.setZero(rows_, a_.values);
    for (Index step = 1; step <= kSegments; step *= 2) {
      Doubles squares = Doubles::Zero(rows_, a_.values);
      for (Index at = 0; at < kSegments; at += step)
        squares += (prefixes[at + step] - prefixes[at]).cwiseAbs2();
      partial_squares_ = partial_squares_.cwiseMax(squares);
    }
  }

  void add_tile(Index first, Index count) {
    const ConstPart<double> v = values_of(read_keys(first, count));
    // Copied, because rows that lie a power of two apart evict each other from the cache.
    tables_.products = weights_.middleCols(first, count);
    multiply<double>(tables_.products, v, Product::Add, y_);
    peak_ = peak_.cwiseMax(y_.cwiseAbs());
    if (a_.arithmetic.rounds.flushes)
      multiply<double>(tables_.products, subnormals(v, a_.arithmetic.min_normal), Product::Add, lost_);

    // Errors are summed in f32, on values scaled into its range and raised clear of its subnormals.
    const double unit = std::sqrt(*std::max_element(&v_norms_[first], &v_norms_[first] + count));
    if (unit == 0) return;
    largest_value_ = std::max(largest_value_, unit);
    Floats &factors = tables_.factors, &scaled = tables_.scaled, &sum = tables_.sums;
    scaled = (v.array().abs() * (1 / unit)).max(0x1p-32).cast<float>();
    sum.resize(rows_, a_.values);
    factors = bounds_.middleCols(first, count);
    multiply<float>(factors, scaled, Product::Assign, sum);
    radius_ += sum.cast<double>() * (unit * (1 + roundings(2 * kKeyTile)));
    scaled = scaled.cwiseAbs2();
    factors = variances_.middleCols(first, count);
    multiply<float>(factors, scaled, Product::Assign, sum);
    variance_ += sum.cast<double>() * (unit * unit);
  }

  // The mean squared cosine between two keys' values, from a sample: 1/Dv for unrelated columns, and 1 for
  // constant values, whose columns all get the same error.
  double value_overlap() {
    const Index count = std::min<Index>(keys_, 16);
    if (count < 2) return 1;
    for (Index j = 0; j < count; ++j) read_key(j * (keys_ - 1) / (count - 1), j);
    Doubles v = values_of(tile_.topRows(count));
    for (Index c = 0; c < v.cols(); ++c) v.col(c).normalize();
    for (Index j = 0; j < count; ++j) v.row(j).normalize();
    const Doubles cosines = dot_products(v.transpose(), v, tables_.products);
    return (cosines.squaredNorm() - cosines.trace()) / static_cast<double>(count * (count - 1));
  }

  [[nodiscard]] AttendedRow finish_row(Index i, double overlap) const {
    const Extent extent{1, a_.values};
    const Index seen = queries_.visible[i];
    AttendedRow row;
    if (seen == 0) {
      row.out = filled(extent, exactly(0));
    } else {
      const auto keys = static_cast<double>(seen);
      if (bad_queries_[i].nan == 0 || bad_keys_.nan < seen) return {filled(extent, kMustBeNaN), kAnyValue};
      if (bad_queries_[i].any == 0 || bad_keys_.any < seen || !softmax_[i].in_domain ||
          largest_value_ * keys > kF32Max)
        return {filled(extent, unjudged()), unjudged()};
      // fp32 may flush each product and each sum, a value may be subnormal, and so may a rounded partial.
      const double flushing = 2 * kF32MinNormal * keys + kSubnormalCut * a_.arithmetic.min_normal +
                              (a_.arithmetic.rounds.partials ? a_.arithmetic.underflow : 0);
      row.out = Value::of(extent, [y = &y_(i, 0), radius = &radius_(i, 0), lost = &lost_(i, 0), flushing](
                                      Index c) { return around(y[c], radius[c] + lost[c] + flushing); });
      row.lse = softmax_[i].lse;
      row.top = softmax_[i].top;
      if (softmax_[i].noise_is_linear) predict_noise(i, flushing, overlap, row);
    }
    // A matrix unit multiplies masked keys by zero, which does not remove a NaN.
    if (bad_keys_.any != NonFinite::kNowhere || bad_queries_[i].any == 0) {
      row.out = row.out.replaced([](Index, Interval y) { return or_nan(y); });
      row.lse = or_nan(row.lse);
    }
    return row;
  }

  void predict_noise(Index i, double flushing, double overlap, AttendedRow& row) const {
    const Arithmetic& arithmetic = a_.arithmetic;
    const double rounding = kRoundingVariance * arithmetic.roundoff * arithmetic.roundoff;
    const Softmax& softmax = softmax_[i];
    // Truncation loses half of its largest error on average, each time: the weights, the partials, and three
    // steps on the way to a score.
    const double truncations = !arithmetic.truncates
                                   ? 0
                                   : 1 + (arithmetic.rounds.partials ? 1 : 0) +
                                         (arithmetic.rounds.stepwise ? 3 * softmax.sharpness : 0);
    // Stepwise, the scale may be a constant of T, and the rounding of the scaled q is common to all keys.
    const double scale_error =
        arithmetic.rounds.stepwise ? std::fabs(arithmetic.round(a_.scale) / a_.scale - 1) : 0;
    const double relative_drift =
        softmax.shrinking + truncations * arithmetic.roundoff / 2 + scale_error * softmax.sharpness;
    double common_share = 0;
    std::vector<Noise> noise(a_.values);
    for (Index c = 0; c < a_.values; ++c) {
      const double y = std::fabs(y_(i, c)), peak = peak_(i, c);
      const double common = softmax.common_variance * y * y;
      // What the long sums lose is noise where the running sum wanders, and drift where it follows y or is
      // alike in all columns.
      const double wandering = softmax.summing * peak;
      noise[c].drift = relative_drift * y + softmax.summing * at_least(y, overlap * peak) +
                       softmax.flat_error * peak + softmax.lined_up * std::sqrt(variance_(i, c) + common) +
                       lost_(i, c) + flushing;
      double variance = variance_(i, c) + common + wandering * wandering + flushing * flushing +
                        (arithmetic.rounds.stepwise ? rounding * y * y : 0);
      // Many small partials are as noisy as the weights themselves.
      if (arithmetic.rounds.partials)
        variance += std::max(rounding * partial_squares_(i, c), variance_(i, c));
      noise[c].own = variance;
      common_share += common / variance / static_cast<double>(a_.values);
    }
    row.out = row.out.with_noise([noise = noise.data()](Index c) { return noise[c]; });
    // An upper estimate of the correlation matrix's norm. The overlap is doubled as it comes from a sample.
    const double norm =
        common_share + (1 - common_share) * std::sqrt(1 / softmax.independent_keys + 2 * overlap);
    row.freedom = std::max(1 / (norm * norm), 1.0);
    row.kinship = softmax.kinship;
  }

  const Attention& a_;
  Queries queries_;
  Index rows_, keys_;
  Doubles tile_;
  std::vector<NonFinite> bad_queries_;
  NonFinite bad_keys_;

  Doubles& weights_;
  Floats &bounds_, &variances_;
  KeyTables& tables_;
  std::vector<double> v_norms_;
  std::vector<Softmax> softmax_;

  Doubles y_, radius_, variance_;  // [rows, values], as are the next two
  Doubles peak_, partial_squares_;
  Doubles lost_;  // Σ p·|v| over the values that are flushed
  double largest_value_ = 0;
};

}  // namespace

std::vector<AttendedRow> attend(const Attention& attention, Queries queries) {
  thread_local KeyTables tables;
  return Block(attention, std::move(queries), tables).attend();
}

}  // namespace kassay::attention
