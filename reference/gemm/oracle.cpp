#include "kassay/reference/gemm/oracle.h"

#include <algorithm>

#include "kassay/reference/error/gemm/product.h"
#include "kassay/reference/gemm/conventions.h"
#include "kassay/reference/gemm/layout.h"
#include "kassay/reference/op/flush_subnormals.h"
#include "kassay/reference/op/yield.h"

namespace kassay::gemm {
namespace {

Arithmetic arithmetic_of(const Variant& variant, DType y) {
  const auto point = [&](const Behaviour& behaviour, Rounds rounds, DType type) {
    return RoundingPoint(variant.is(behaviour) ? rounds : Rounds::Skipped, type, variant.rounding(type));
  };
  return {.accumulator = variant.is(kFastAccumulation) ? Accumulator::Fast
                         : variant.is(kPromoted)       ? Accumulator::Promoted
                                                       : Accumulator::Fp32,
          .tf32 = variant.is(kTf32),
          .flushes_f16 = variant.is(kFlushSubnormals),
          .dequantised = point(kDequantise, Rounds::Blind, y == DType::F16 ? y : DType::BF16),
          .partial_sums = point(kRoundedPartials, Rounds::Blind, y),
          .before_bias = point(kRoundThenBias, Rounds::Either, y),
          .store = Rounder(y, variant.rounding(y))};
}

// A block is a tile of y whose rows have one expert.
class Tiles {
 public:
  explicit Tiles(const Scene<Taps>& scene)
      : problem_(scene.problem),
        taps_(scene.taps),
        arithmetic_(arithmetic_of(scene.variant, problem_.dtype("y"))),
        stored_(scene.variant.is(kFastAccumulation) && scene.outputs.contains("y") ? &scene.outputs.at("y")
                                                                                   : nullptr),
        n_(problem_.dim("n")),
        k_(problem_.dim("k")),
        offsets_(row_offsets(problem_)),
        // With few rows, reading b is most of the work, and a narrow tile keeps it in the cache.
        width_(offsets_.back() <= kFewRows ? kNarrow : kWide) {
    for (std::size_t expert = 0; expert + 1 < offsets_.size(); ++expert)
      first_band_.push_back(first_band_.back() + ceil_div(offsets_[expert + 1] - offsets_[expert], kHeight));
    has_corner_ = blocks() > 0 && offsets_[expert_of(0) + 1] > kFewRows;
  }

  // The top rows of the first tile are a block of their own, so that a wrong convention is soon left.
  [[nodiscard]] Index blocks() const {
    return first_band_.back() * ceil_div(n_, width_) + Index{has_corner_};
  }

  void expect(Index block, const Sink& sink) const {
    const Index tile = std::max<Index>(block - Index{has_corner_}, 0);
    const Index band = tile / ceil_div(n_, width_), column = tile % ceil_div(n_, width_) * width_;
    const Index expert = expert_of(band), top = offsets_[expert] + (band - first_band_[expert]) * kHeight;
    const Index row = has_corner_ && block == 1 ? top + kCorner : top;
    const Index rows =
        std::min(top + (has_corner_ && block == 0 ? kCorner : kHeight), offsets_[expert + 1]) - row;
    const Index columns = std::min(width_, n_ - column);

    MatrixProduct product(rows_of_a(row, rows), rows_of_b(expert, column, columns), k_, arithmetic_);
    const std::vector<double> bias =
        problem_.has("bias") ? problem_.input("bias").values(column, columns) : std::vector<double>();
    std::vector<double> addend(bias.size());
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < std::ssize(bias); ++j) addend[j] = taps_.bias(bias[j], row + i, column + j);
      const Index first = (row + i) * n_ + column;
      yield(sink,
            product.row(i, addend,
                        stored_ != nullptr ? stored_->values(first, columns) : std::vector<double>()),
            {.output = "y", .first = first, .freedom = static_cast<double>(columns), .independent = true});
    }
  }

 private:
  static constexpr Index kHeight = 128, kWide = 256, kNarrow = 64, kFewRows = 32, kCorner = 8;

  [[nodiscard]] Index expert_of(Index band) const {
    return std::ranges::upper_bound(first_band_, band) - first_band_.begin() - 1;
  }

  [[nodiscard]] Factor codes_of(const char* name, Index first_row, Index rows) const {
    const Tensor& codes = problem_.input(name);
    // The processor does not foresee a read of the same chunk of the coming rows.
    const auto start = [&codes, first_row, rows, k = k_](Index row, Index first, std::size_t count) {
      constexpr Index kAhead = 2, kLine = 64;
      const Index at = (first_row + row) * k + first, width = bytes_of(codes.dtype());
      if (codes.data() == nullptr || row + kAhead >= rows) return at;
      for (Index byte = 0; byte < static_cast<Index>(count) * width; byte += kLine)
        __builtin_prefetch(codes.data() + (at + kAhead * k) * width + byte);
      return at;
    };
    Factor factor{rows, operand_type(problem_),
                  [&codes, start](Index row, Index first, std::span<double> values) {
                    codes.read(start(row, first, values.size()), values);
                  }};
    if (codes.dtype() == factor.type && is_fp8(factor.type)) {
      factor.fp8_bytes = [&codes, start](Index row, Index first, std::span<std::byte> bytes) {
        codes.read_bits(start(row, first, bytes.size()), std::ssize(bytes), bytes.data());
      };
    }
    return factor;
  }

  [[nodiscard]] Factor rows_of_a(Index first_row, Index rows) const {
    Factor a = codes_of("a", first_row, rows);
    if (!problem_.has("a_scale")) return a;
    const Index blocks = problem_.dim("a_blocks"), pitch = problem_.dim("a_rows") == 1 ? 0 : blocks;
    const double alpha = alpha_of(problem_);
    a.block = blocks > 1 ? problem_.parameters.integer("a_block_k") : 0;
    a.scales = [=, &scales = problem_.input("a_scale")](Index row, Index first, std::span<double> values) {
      scales.read((first_row + row) * pitch + first, values);
      for (double& scale : values) scale *= alpha;
    };
    return a;
  }

  [[nodiscard]] Factor rows_of_b(Index expert, Index first_row, Index rows) const {
    Factor b = codes_of("b", expert * n_ + first_row, rows);
    if (!problem_.has("b_scale")) return b;
    const Index blocks = problem_.dim("b_blocks"), before = expert * problem_.dim("b_rows");
    const Index height = problem_.dim("b_rows") > 1 ? problem_.parameters.integer("b_block_n") : n_;
    b.block = blocks > 1 ? problem_.parameters.integer("b_block_k") : 0;
    b.scales = [=, &scales = problem_.input("b_scale")](Index row, Index first, std::span<double> values) {
      scales.read((before + (first_row + row) / height) * blocks + first, values);
    };
    return b;
  }

  const Problem& problem_;
  const Taps& taps_;
  Arithmetic arithmetic_;
  const Tensor* stored_;  // the kernel's y, where the intervals depend on it
  Index n_, k_;
  std::vector<Index> offsets_;
  Index width_;
  std::vector<Index> first_band_{0};  // by expert
  bool has_corner_ = false;
};

}  // namespace

Oracle make_gemm_oracle(const Scene<Taps>& scene) { return oracle_of<Tiles>(scene); }

}  // namespace kassay::gemm
