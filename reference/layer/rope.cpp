#include "kassay/reference/layer/rope.h"

#include <algorithm>

#include "kassay/reference/error/arithmetic.h"
#include "kassay/reference/layer/conventions.h"

namespace kassay::layer {
namespace {

// A row is one head of one token.
class RopeOracle {
 public:
  explicit RopeOracle(const Scene<RopeTaps>& scene)
      : taps_(scene.taps),
        x_(scene.problem.input("x")),
        table_(scene.problem.input("cos_sin")),
        positions_(scene.problem.input("positions")),
        heads_(scene.problem.dim("H")),
        width_(scene.problem.dim("D")),
        pairs_(scene.problem.dim("R") / 2),
        rows_(scene.problem.dim("tokens") * heads_),
        block_rows_(ceil_div(kBlock, width_)),
        step_(scene.problem.parameters.flag("interleaved") ? 2 : 1),
        apart_(step_ == 2 ? 1 : pairs_) {
    const Variant& variant = scene.variant;
    const auto product_of = [&](const Behaviour& element, const Behaviour& factor) {
      return point_in_t(scene.problem, variant,
                        variant.is(kRoundProducts) || variant.is(element) || variant.is(factor));
    };
    round_table_ = point_in_t(scene.problem, variant, !variant.is(kRoundOnce) || variant.is(kRoundedTable));
    a_cos_ = product_of(kRoundFirstProducts, kRoundCosineProducts);
    a_sin_ = product_of(kRoundFirstProducts, kRoundSineProducts);
    b_cos_ = product_of(kRoundSecondProducts, kRoundCosineProducts);
    b_sin_ = product_of(kRoundSecondProducts, kRoundSineProducts);
  }

  [[nodiscard]] Index blocks() const { return ceil_div(rows_, block_rows_); }

  void expect(Index block, const Sink& sink) const {
    const Index row = block * block_rows_, rows = std::min(block_rows_, rows_ - row);
    const Value x = Value::read(x_, row * width_, {rows, width_});
    const std::vector<double> angles = table_rows(row, rows);
    const Value a = columns(x.centres(), rows, width_, step_),
                b = columns(x.centres() + apart_, rows, width_, step_);
    const Value cos = round_table_(columns(angles.data(), rows, 2 * pairs_, 1)),
                sin = round_table_(columns(angles.data() + pairs_, rows, 2 * pairs_, 1));

    // (a, b) becomes (a·cos - b·sin, b·cos + a·sin).
    const Value first = add(a_cos_(a * cos), -b_sin_(b * sin), Grouping::AsWritten);
    const Value second = add(b_cos_(b * cos), a_sin_(taps_.partner(a, first) * sin), Grouping::AsWritten);

    IntervalRow y = IntervalRow::unset(x.size());
    for (Index r = 0; r < rows; ++r) {
      for (Index i = 0; i < pairs_; ++i) {
        y.set(r * width_ + i * step_, first[r * pairs_ + i]);
        y.set(r * width_ + i * step_ + apart_, second[r * pairs_ + i]);
      }
      for (Index i = r * width_ + 2 * pairs_; i < (r + 1) * width_; ++i) y.set(i, x[i]);
    }
    sink(y.as("y", row * width_));
  }

 private:
  static constexpr Index kBlock = 2048;

  // The row of cos_sin for each of these rows.
  [[nodiscard]] std::vector<double> table_rows(Index row, Index rows) const {
    const Index size = 2 * pairs_;
    std::vector<double> angles(rows * size);
    for (Index r = 0; r < rows; ++r) {
      const std::span<double> own(&angles[r * size], size);
      if (r > 0 && (row + r) % heads_ != 0) {
        std::copy_n(own.data() - size, size, own.data());
      } else {
        table_.read(static_cast<Index>(positions_.at((row + r) / heads_)) * size, own);
      }
    }
    return angles;
  }

  // One number for each pair of each row.
  [[nodiscard]] Value columns(const double* numbers, Index rows, Index pitch, Index step) const {
    Fields picked(1, rows * pairs_);
    double* next = picked[0];
    for (Index r = 0; r < rows; ++r) {
      for (Index i = 0; i < pairs_; ++i) *next++ = numbers[r * pitch + i * step];
    }
    return Value::given(std::move(picked), {rows, pairs_});
  }

  const RopeTaps& taps_;
  const Tensor &x_, &table_, &positions_;
  Index heads_, width_, pairs_, rows_, block_rows_;
  Index step_, apart_;  // from one pair to the next, and within a pair
  RoundingPoint round_table_, a_cos_, a_sin_, b_cos_, b_sin_;
};

}  // namespace

Oracle make_rope_oracle(const Scene<RopeTaps>& scene) { return oracle_of<RopeOracle>(scene); }

}  // namespace kassay::layer
