#include "gemm/kernel.h"

#include <utility>
#include <vector>

namespace kassay::detection::gemm {
namespace {

// A row of a or b, with the scale of each column.
struct Row {
  std::vector<float> codes, scales;
};

class Product {
 public:
  Product(const kassay_call* call, Style style, Flaw flaw)
      : call_(call),
        style_(style),
        flaw_(flaw),
        a_(call, "a"),
        b_(call, "b"),
        y_(call, "y"),
        bias_(call, "bias"),
        offsets_(call, "offsets"),
        n_(y_.shape[1]),
        k_(a_.shape[1]),
        a_width_(extent("a_block_k", k_)),
        b_width_(extent("b_block_k", k_)) {}

  void run() const {
    const Index experts = offsets_ ? b_.shape[0] : 1, m = y_.shape[0];
    for (Index expert = 0, busy = 0;
         expert < (is(Flaw::AtMost256Experts) ? std::min<Index>(experts, 256) : experts); ++expert) {
      Index first = offsets_ ? offsets_.integer(expert) : 0,
            end = offsets_ ? offsets_.integer(expert + 1) : m;
      if (first == end) continue;
      if (is(Flaw::AtMost128Rows)) end = std::min(end, first + 128);
      if (is(Flaw::LastTileOverruns)) end = std::min(first + (end - first + 15) / 16 * 16, m);
      if (is(Flaw::BoundaryRowEarly)) {
        first += first > 0 ? 1 : 0;
        end += end < offsets_.integer(experts) ? 1 : 0;
      }
      multiply(is(Flaw::EmptyExpertsSkipped) ? busy++ : expert, first, end);
    }
  }

 private:
  [[nodiscard]] bool is(Flaw flaw) const { return flaw_ == flaw; }
  [[nodiscard]] Index extent(const char* name, Index axis) const {
    const auto block =
        kassay_find_parameter(call_, name) == nullptr ? 0 : static_cast<Index>(parameter(call_, name));
    return block == 0 ? axis : block;
  }

  [[nodiscard]] float code(const Array& x, Index at) const {
    const float value = x.load(is(Flaw::OffsetIn32Bits) ? static_cast<std::uint32_t>(at) : at);
    if (is(Flaw::Tf32)) return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & ~0x1FFFU);
    if (is(Flaw::FnForFnuz) && x.dtype == KASSAY_E4M3FNUZ) return 2 * value;
    return is(Flaw::SubnormalCodesFlushed) && x.dtype == KASSAY_E4M3FN && std::fabs(value) < 0x1p-6F ? 0
                                                                                                     : value;
  }

  [[nodiscard]] Row finished(Row row) const {
    const kassay_dtype half = y_.dtype == KASSAY_F16 ? KASSAY_F16 : KASSAY_BF16;
    for (Index i = 0; i < k_; ++i) {
      if (is(Flaw::ScalesInT)) row.scales[i] = round_to(half, row.scales[i]);
      if (!style_.dequantises_first) continue;
      row.codes[i] *= std::exchange(row.scales[i], 1);
      if (is(Flaw::DequantisedToT)) row.codes[i] = round_to(half, row.codes[i]);
    }
    return row;
  }

  [[nodiscard]] Row row_of_a(Index row) const {
    const Array scales(call_, "a_scale");
    const bool takes_first =
        is(Flaw::FirstTokensScale) || (is(Flaw::SchemeOfAFromB) && parameter(call_, "b_block_n") == 0);
    Row x{std::vector<float>(k_), std::vector<float>(k_, 1)};
    for (Index i = 0; i < k_; ++i) {
      x.codes[i] = code(a_, a_.offset(row, i));
      if (is(Flaw::UnsignedCodes) && a_.dtype == KASSAY_I8 && x.codes[i] < 0) x.codes[i] += 256;
      if (!scales) continue;
      const Index line = scales.shape[0] == 1 || takes_first ? 0 : row;
      Index block = is(Flaw::AtMost32Blocks) ? i / a_width_ % 32 : i / a_width_;
      if (is(Flaw::PartialBlockUsesEarlierScale))
        block = std::min(block, std::max<Index>(k_ / a_width_, 1) - 1);
      const Index flat = block * scales.shape[0] + line;
      x.scales[i] = is(Flaw::AScaleTransposed) ? scales(flat / scales.shape[1], flat % scales.shape[1])
                                               : scales(line, block);
    }
    // What lies behind the row is masked by a product with zero.
    if (is(Flaw::ReadsPastK) && k_ % 8 != 0) x.codes[0] += 0 * a_(row, k_);
    return finished(x);
  }

  [[nodiscard]] Row row_of_b(Index expert, Index row) const {
    const Array scales(call_, "b_scale");
    const auto at = [&](const Array& x, Index which, Index line, Index column) {
      return x.ndim == 3 ? x.offset(which, line, column) : x.offset(line, column);
    };
    const Index line =
        (is(Flaw::BScaleBlockLate) ? std::max<Index>(row - 1, 0) : row) / extent("b_block_n", n_);
    Row x{std::vector<float>(k_), std::vector<float>(k_, 1)};
    for (Index i = 0; i < k_; ++i) {
      Index from = at(b_, expert, row, is(Flaw::NibblesSwapped) && b_.dtype == KASSAY_E2M1 ? i ^ 1 : i);
      if (is(Flaw::BTransposed)) from = at(b_, expert, (i * n_ + row) / k_, (i * n_ + row) % k_);
      if (is(Flaw::StrideOfBFromA)) from = row * std::min(a_.strides[0], b_.strides[0]) + i;
      x.codes[i] = code(b_, from);
      if (scales)
        x.scales[i] = scales.load(at(scales, is(Flaw::FirstExpertsScale) ? 0 : expert, line, i / b_width_));
    }
    return finished(x);
  }

  // Of the columns from `first` up to `end`, block by block.
  [[nodiscard]] float part(const Row& a, const Row& b, Index first, Index end, float total) const {
    const bool own_unit = style_.fp8_dot != nullptr && (a_.dtype == KASSAY_E4M3FN || a_.dtype == KASSAY_E5M2);
    const Dot dot = own_unit ? style_.fp8_dot : style_.dot;
    const int least = a_.dtype == KASSAY_E4M3FN                           ? -6
                      : a_.dtype == KASSAY_F16 || a_.dtype == KASSAY_E5M2 ? -14
                                                                          : -126;
    while (first < end) {
      Index count = style_.dequantises_first
                        ? end - first
                        : std::min({end - first, a_width_ - first % a_width_, b_width_ - first % b_width_});
      if (is(Flaw::SumInT)) count = std::min<Index>(count, 16);
      const Floats x = Floats(a.codes).subspan(first, count), y = Floats(b.codes).subspan(first, count);
      total = style_.dequantises_first ? dot(total, x, y, -126)
                                       : total + dot(0, x, y, least) * a.scales[first] * b.scales[first];
      if (is(Flaw::SumInT)) total = round_to(y_.dtype, total);
      first += count;
    }
    return total;
  }

  [[nodiscard]] float result(const Row& a, const Row& b, float alpha, float bias) const {
    const Index k = is(Flaw::TailOf32Dropped)                   ? k_ - k_ % 32
                    : is(Flaw::LastProductDropped) && k_ > 4096 ? k_ - 1
                                                                : k_;
    const Index each = ((k + style_.splits - 1) / style_.splits + 31) / 32 * 32;
    const bool early = style_.starts_from_bias && alpha == 1;
    float sum = 0;
    for (Index split = style_.splits; split-- > 0;) {
      const float own =
          part(a, b, split * each, std::min(k, (split + 1) * each), early && split == 0 ? bias : 0);
      sum += is(Flaw::PartialsInT) ? round_to(y_.dtype, own) : own;
    }
    sum *= is(Flaw::TenthOfAPercent) ? 0.999F * alpha : alpha;
    if (style_.rounds_before_bias) sum = round_to(y_.dtype, sum);
    if (is(Flaw::BiasForEachSplit)) bias *= static_cast<float>(style_.splits);
    if (is(Flaw::BiasScaled)) bias *= alpha * a.scales[0] * b.scales[0];
    if (is(Flaw::BiasTimesAlpha)) bias *= alpha;
    return early ? sum : sum + bias;
  }

  void multiply(Index expert, Index first, Index end) const {
    const Array alpha(call_, "alpha");
    const bool adds_bias = bias_ && !is(Flaw::BiasIgnored) && !(is(Flaw::OneRowHasNoBias) && end == 1);
    std::vector<Row> rows;
    for (Index i = first; i < end; ++i) rows.push_back(row_of_a(i));
    for (Index j = 0; j < (is(Flaw::LastColumnUnwritten) ? n_ - n_ % 2 : n_); ++j) {
      const Row b = row_of_b(expert, j);
      for (Index i = first; i < end; ++i) {
        const float value = result(rows[i - first], b, alpha && !is(Flaw::AlphaIgnored) ? alpha(0) : 1,
                                   adds_bias ? bias_(j) : 0);
        y_.store(y_.offset(i, j), value, is(Flaw::TruncatingStore) ? Round::Truncate : Round::Even);
      }
    }
  }

  const kassay_call* call_;
  Style style_;
  Flaw flaw_;
  Array a_, b_, y_, bias_, offsets_;
  Index n_, k_, a_width_, b_width_;
};

}  // namespace

Run kernel(Style style, Flaw flaw) {
  return [=](const kassay_call* call) { Product(call, style, flaw).run(); };
}

}  // namespace kassay::detection::gemm
