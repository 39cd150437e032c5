#include "kassay/reference/error/attention/attention.h"

#include <Eigen/Core>
#include <algorithm>
#include <map>
#include <utility>

#include "kassay/reference/error/matrix_unit.h"
#include "kassay/reference/support/loop_watch.h"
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

// Fitted; docs/rules.md has the method. Partials count half where their Σ partial² is this many times the sum
// of the squares of their terms.
constexpr double kCoherentPartials = 16;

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
Doubles operand_norms(const ConstPart<double>& rows, double min_normal, bool flushes) {
  Doubles norms = group_norms(rows, min_normal);
  if (!flushes) return norms;
  return norms + group_norms(subnormals(rows, min_normal) * (2 / dot_error(rows.cols())), 0);
}

// Of a number that is not finite. The later outweighs the earlier.
enum class Flaw : std::uint8_t { None, Infinite, NaN };

bool is_finite(std::span<const double> row) {
  return std::isfinite(Eigen::Map<const Eigen::ArrayXd>(row.data(), std::ssize(row)).sum());
}

Flaw flaw_of(double x) { return std::isnan(x) ? Flaw::NaN : std::isinf(x) ? Flaw::Infinite : Flaw::None; }

// Zeroes a row that has a flaw, so that it cannot reach other rows' results.
Flaw remove_flaw(std::span<double> row) {
  if (is_finite(row)) return Flaw::None;
  Flaw worst = Flaw::Infinite;
  for (double& x : row) worst = std::max(worst, flaw_of(std::exchange(x, 0)));
  return worst;
}

// Moves the keys that come before every row's window to the end, so that work begins at the first that
// counts.
Queries from_first_visible(Queries queries) {
  Index first = std::ssize(queries.cache_rows);
  for (const Span& seen : queries.visible)
    first = seen.begin < seen.end ? std::min(first, seen.begin) : first;
  for (Span& seen : queries.visible)
    seen = seen.begin < seen.end ? Span{seen.begin - first, seen.end - first} : Span{0, 0};
  std::ranges::rotate(queries.cache_rows, queries.cache_rows.begin() + first);
  return queries;
}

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
        queries_(from_first_visible(std::move(queries))),
        rows_(std::ssize(queries_.visible)),
        keys_(std::ranges::max(queries_.visible, {}, &Span::end).end),
        v_in_k_(a_.v == a_.k),
        k_tile_(std::clamp<Index>(keys_, 1, kKeyTile), a_.k.width),
        v_tile_(v_in_k_ ? 0 : k_tile_.rows(), a_.v.width),
        query_flaws_(rows_),
        weights_(tables.weights),
        bounds_(tables.bounds),
        variances_(tables.variances),
        tables_(tables) {}

  std::vector<AttendedRow> attend() {
    score();
    weigh();
    sum_values();
    if (a_.measures_alignment) measure_alignment();
    const double overlap = value_overlap();
    for (Index key = keys_; key < std::ssize(queries_.cache_rows); ++key) {
      read_key(key, 0);
      if (!v_in_k_) read_value(key, 0);
    }
    std::vector<AttendedRow> rows;
    for (Index i = 0; i < rows_; ++i) rows.push_back(finish_row(i, overlap));
    return rows;
  }

 private:
  // In the units of the values that the cache stands for.
  [[nodiscard]] double min_normal_of(const Cache& cache) const {
    return a_.arithmetic.min_normal * (a_.arithmetic.rounds.cache ? 1 : cache.scale);
  }

  void read(const Cache& cache, Index key, std::span<double> row) const {
    cache.tensor->read(queries_.cache_rows[key] * cache.width, row);
    if (cache.scale == 1) return;
    for (double& x : row) x *= cache.scale;
    if (!a_.arithmetic.rounds.cache) return;
    for (double& x : row) x = a_.arithmetic.round(static_cast<float>(x));
  }

  void read_key(Index key, Index slot) {
    const std::span<double> row(&k_tile_(slot, 0), a_.k.width);
    read(a_.k, key, row);
    if (const Flaw flaw = remove_flaw(row); flaw != Flaw::None) key_flaws_[key] = flaw;
  }

  // A flaw in V reaches only its own column.
  void read_value(Index key, Index slot) {
    if (v_in_k_) return read_key(key, slot);
    const std::span<double> row(&v_tile_(slot, 0), a_.v.width);
    read(a_.v, key, row);
    if (is_finite(row)) return;
    std::vector<Flaw>& flaws = value_flaws_[key];
    flaws.clear();
    for (double& x : row.subspan(a_.first_value, a_.values)) {
      if (flaws.emplace_back(flaw_of(x)) != Flaw::None) x = 0;
    }
  }

  // Of the first slots.
  [[nodiscard]] ConstPart<double> values_read(Index count) const {
    return (v_in_k_ ? k_tile_ : v_tile_).block(0, a_.first_value, count, a_.values);
  }

  // -Inf if the row has none.
  [[nodiscard]] double sink_of(Index i) const {
    return queries_.sinks.empty() ? -kInfinity : queries_.sinks[i];
  }
  // As for any logit, a change of base must not overflow.
  [[nodiscard]] bool sink_in_domain(Index i) const { return sink_of(i) < kF32Max / 2; }

  // s = scale · q·k
  void score() {
    const Index depth = a_.k.width;
    const bool flushes = a_.arithmetic.rounds.flushes;
    for (Index i = 0; i < rows_; ++i)
      query_flaws_[i] = remove_flaw({&queries_.q[i * depth], std::size_t(depth)});
    const Eigen::Map<Doubles> by_row(queries_.q.data(), rows_, depth);
    const Doubles q = by_row.transpose(),
                  q_norms = operand_norms(by_row, a_.arithmetic.min_normal, flushes).transpose();
    Doubles& scratch = tables_.products;
    const Index columns = keys_ + (queries_.sinks.empty() ? 0 : 1);
    weights_.resize(rows_, columns);
    bounds_.resize(rows_, columns);
    variances_.setZero(rows_, columns);
    v_norms_.resize(columns);
    for (Index first = 0; first < keys_; first += kKeyTile) {
      check_in();
      const Index count = std::min(kKeyTile, keys_ - first);
      for (Index j = 0; j < count; ++j) read_key(first + j, j);
      const ConstPart<double> k = k_tile_.topRows(count);
      weights_.middleCols(first, count) = a_.scale * dot_products(q, k, scratch);
      // Through f32 and back, so that a product past its range gives an infinite bound.
      bounds_.middleCols(first, count) =
          dot_products(q_norms, operand_norms(k, min_normal_of(a_.k), flushes), scratch).cast<float>() *
          static_cast<float>(a_.scale);
      if (a_.arithmetic.rounds.stepwise) {
        variances_.middleCols(first, count) =
            (a_.scale * a_.scale * dot_products(q.cwiseAbs2(), k.cwiseAbs2(), scratch)).cast<float>();
      }
      for (Index j = 0; j < count && !v_in_k_; ++j) read_value(first + j, j);
      for (Index j = 0; j < count; ++j) v_norms_[first + j] = values_read(count).row(j).squaredNorm();
    }
  }

  // p = softmax(s), and 0 for masked keys
  void weigh() {
    SoftmaxModel model(a_.arithmetic, a_.k.width, a_.cap);
    softmax_.resize(rows_);
    for (Index i = 0; i < rows_; ++i) {
      const auto [begin, end] = queries_.visible[i];
      softmax_[i] = weigh_row(model, i);
      const Index masked = weights_.cols() - (softmax_[i].in_domain ? end : begin);
      const auto mask = [&, before = begin](auto& table) {
        std::fill_n(table.row(i).data(), before, 0);
        std::fill_n(table.row(i).data() + table.cols() - masked, masked, 0);
      };
      mask(weights_);
      mask(bounds_);
      mask(variances_);
    }
  }

  // A sink is one more key, whose value is zero. It borrows the column after the row's last.
  Softmax weigh_row(SoftmaxModel& model, Index i) {
    if (!sink_in_domain(i)) return {.in_domain = false};
    const auto [begin, end] = queries_.visible[i];
    const bool has_sink = sink_of(i) > -kInfinity;
    const std::size_t size = end - begin + (has_sink ? 1 : 0);
    if (size == 0) return {.lse = exactly(-kInfinity)};
    const KeyRow row{{&weights_(i, begin), size},
                     {&bounds_(i, begin), size},
                     {&variances_(i, begin), size},
                     {&v_norms_[begin], size},
                     has_sink};
    if (!has_sink) return model.apply(row);
    row.weight.back() = sink_of(i);
    row.bound.back() = row.variance.back() = 0;
    const double borrowed = std::exchange(v_norms_[end], 0);
    const Softmax softmax = model.apply(row);
    v_norms_[end] = borrowed;
    return softmax;
  }

  // y = Σ p·v, and beside it Σ bound·|v| and Σ variance·v²
  void sum_values() {
    for (Doubles* sum : {&y_, &radius_, &variance_, &peak_, &lost_}) sum->setZero(rows_, a_.values);
    const Index segments = a_.arithmetic.rounds.partials ? kSegments : 1;
    std::vector<Doubles> prefixes{y_};
    for (Index segment = 0; segment < segments; ++segment) {
      const Index end = keys_ * (segment + 1) / segments;
      for (Index first = keys_ * segment / segments; first < end; first += kKeyTile) {
        check_in();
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
    for (Index j = 0; j < count; ++j) read_value(first + j, j);
    const ConstPart<double> v = values_read(count);
    // Copied, because rows that lie a power of two apart evict each other from the cache.
    tables_.products = weights_.middleCols(first, count);
    multiply<double>(tables_.products, v, Product::Add, y_);
    peak_ = peak_.cwiseMax(y_.cwiseAbs());
    if (a_.arithmetic.rounds.flushes)
      multiply<double>(tables_.products, subnormals(v, min_normal_of(a_.v)), Product::Add, lost_);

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

  // The variance of the mean of error · sign(y) / σ over a row, from the errors of its weights. Key j moves
  // that mean by its weight's error times the mean of v · sign(y) / σ. It is 1/Dv for unrelated columns.
  void measure_alignment() {
    const Doubles signs = y_.binaryExpr(variance_, [](double y, double variance) {
      return variance > 0 ? std::copysign(1 / std::sqrt(variance), y) : 0;
    });
    const Doubles directions = signs.transpose() / static_cast<double>(a_.values);
    alignments_.assign(rows_, 0);
    for (Index first = 0; first < keys_; first += kKeyTile) {
      check_in();
      const Index count = std::min(kKeyTile, keys_ - first);
      for (Index j = 0; j < count; ++j) read_value(first + j, j);
      const auto moves = dot_products(directions, values_read(count), tables_.products);
      for (Index i = 0; i < rows_; ++i) {
        for (Index j = 0; j < count; ++j)
          alignments_[i] += variances_(i, first + j) * moves(i, j) * moves(i, j);
      }
    }
  }

  // The mean squared cosine between two keys' values, from a sample: 1/Dv for unrelated columns, and 1 for
  // constant values, whose columns all get the same error.
  double value_overlap() {
    const Index count = std::min<Index>(keys_, 16);
    if (count < 2) return 1;
    for (Index j = 0; j < count; ++j) read_value(j * (keys_ - 1) / (count - 1), j);
    Doubles v = values_read(count);
    for (Index c = 0; c < v.cols(); ++c) v.col(c).normalize();
    for (Index j = 0; j < count; ++j) v.row(j).normalize();
    const Doubles cosines = dot_products(v.transpose(), v, tables_.products);
    return (cosines.squaredNorm() - cosines.trace()) / static_cast<double>(count * (count - 1));
  }

  [[nodiscard]] AttendedRow finish_row(Index i, double overlap) const {
    const Extent extent{1, a_.values};
    const Span seen = queries_.visible[i];
    AttendedRow row;
    if (seen.end == 0) {
      if (!softmax_[i].in_domain) return {filled(extent, unjudged()), unjudged()};
      row = {filled(extent, exactly(0)), softmax_[i].lse};
    } else {
      const auto keys = static_cast<double>(seen.end - seen.begin);
      Flaw flaw = query_flaws_[i];
      for (auto at = key_flaws_.lower_bound(seen.begin); at != key_flaws_.end() && at->first < seen.end; ++at)
        flaw = std::max(flaw, at->second);
      if (flaw == Flaw::NaN) return {filled(extent, kMustBeNaN), kAnyValue};
      if (flaw == Flaw::Infinite || !softmax_[i].in_domain || largest_value_ * keys > kF32Max)
        return {filled(extent, unjudged()), unjudged()};
      // fp32 may flush each product and each sum, a value may be subnormal, and so may a rounded partial.
      const double flushing = 2 * kF32MinNormal * keys + kSubnormalCut * min_normal_of(a_.v) +
                              (a_.arithmetic.rounds.partials ? a_.arithmetic.underflow : 0) +
                              (scales_rounded_output() ? a_.arithmetic.underflow * a_.v.scale : 0);
      row.out = Value::of(extent, [y = &y_(i, 0), radius = &radius_(i, 0), lost = &lost_(i, 0), flushing,
                                   stored = scales_rounded_output() ? a_.arithmetic.roundoff : 0](Index c) {
        const double error = radius[c] + lost[c] + flushing;
        return around(y[c], error + stored * (std::fabs(y[c]) + error));
      });
      row.lse = softmax_[i].lse;
      row.top = softmax_[i].top;
      if (softmax_[i].noise_is_linear) predict_noise(i, flushing, overlap, row);
    }
    // A matrix unit multiplies masked keys by zero, which does not remove a NaN.
    if (!key_flaws_.empty() || query_flaws_[i] != Flaw::None) {
      row.out = row.out.replaced([](Index, Interval y) { return or_nan(y); });
      row.lse = or_nan(row.lse);
    }
    if (!value_flaws_.empty()) row.out = with_value_flaws(row.out, seen);
    return row;
  }

  [[nodiscard]] Value with_value_flaws(const Value& out, Span seen) const {
    std::vector<Flaw> met(a_.values), anywhere(a_.values);
    for (const auto& [key, flaws] : value_flaws_) {
      for (Index c = 0; c < a_.values; ++c) {
        anywhere[c] = std::max(anywhere[c], flaws[c]);
        if (key >= seen.begin && key < seen.end) met[c] = std::max(met[c], flaws[c]);
      }
    }
    return out.replaced([&](Index c, Interval y) {
      if (met[c] != Flaw::None) return met[c] == Flaw::NaN ? kMustBeNaN : unjudged();
      return anywhere[c] == Flaw::None ? y : or_nan(y);
    });
  }

  // As FlashInfer does: the merged output is stored, and then multiplied by the scale of V.
  [[nodiscard]] bool scales_rounded_output() const {
    return a_.arithmetic.rounds.partials && !a_.arithmetic.rounds.cache && a_.v.scale != 1;
  }

  // Many small partials are as noisy as the weights themselves. The limits double every variance, for values
  // just above a power of two. Sums of mixed signs lie anywhere, so that slack already holds most of theirs:
  // counted in full, it would also hold an output that is rounded after every tile.
  [[nodiscard]] double partials_variance(Index i, Index c, double rounding) const {
    const double of_weights = variance_(i, c),
                 whole = std::max(rounding * partial_squares_(i, c), of_weights);
    return whole > 0 ? whole / (1 + kCoherentPartials * of_weights / whole) : 0;
  }

  void predict_noise(Index i, double flushing, double overlap, AttendedRow& row) const {
    const Arithmetic& arithmetic = a_.arithmetic;
    const double rounding = kRoundingVariance * arithmetic.roundoff * arithmetic.roundoff;
    const Softmax& softmax = softmax_[i];
    // Truncation loses half of its largest error on average, each time: the weights, the partials, and three
    // steps on the way to a score.
    const double truncations =
        !arithmetic.truncates ? 0
                              : 1 + (arithmetic.rounds.partials ? 1 : 0) + (scales_rounded_output() ? 1 : 0) +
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
      if (arithmetic.rounds.partials) variance += partials_variance(i, c, rounding);
      if (scales_rounded_output()) variance += rounding * y * y;
      noise[c].own = variance;
      common_share += common / variance / static_cast<double>(a_.values);
    }
    row.out = row.out.with_noise([noise = noise.data()](Index c) { return noise[c]; });
    // An upper estimate of the correlation matrix's norm. The overlap is doubled as it comes from a sample.
    const double norm =
        common_share + (1 - common_share) * std::sqrt(1 / softmax.independent_keys + 2 * overlap);
    row.freedom = std::max(1 / (norm * norm), 1.0);
    row.kinship = softmax.kinship;
    if (alignments_.empty()) return;
    // The other errors of a column are its own, or are shared no more than those of the weights.
    const double along =
        common_share + (1 - common_share) * (alignments_[i] + 1 / static_cast<double>(a_.values));
    row.aligned = at_most(along * std::sqrt(row.freedom), 1);
  }

  const Attention& a_;
  Queries queries_;
  Index rows_, keys_;
  bool v_in_k_;
  Doubles k_tile_, v_tile_;
  std::vector<Flaw> query_flaws_;
  std::map<Index, Flaw> key_flaws_;
  std::map<Index, std::vector<Flaw>> value_flaws_;  // of each column

  Doubles& weights_;
  Floats &bounds_, &variances_;
  KeyTables& tables_;
  std::vector<double> v_norms_, alignments_;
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
