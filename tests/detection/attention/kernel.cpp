#include "kernel.h"

#include <vector>

namespace kassay::detection::attention {
namespace {

float parameter_or_zero(const kassay_call* call, const char* name) {
  return kassay_find_parameter(call, name) != nullptr ? parameter(call, name) : 0;
}

Array first_of(const kassay_call* call, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const Array found(call, name); found) return found;
  }
  return {call, ""};
}

// One head of one sequence's cache, gathered.
struct Keys {
  Index count;
  std::vector<float> k, v;  // [D, keys] and [keys, Dv]
  float k_scale, v_scale;   // yet to be applied
};

// Attention over some of a row's keys.
struct Partial {
  std::vector<float> out;
  float lse = -INFINITY;
};

class Attention {
 public:
  Attention(const Kernel& kernel, const kassay_call* call)
      : kernel_(kernel),
        call_(call),
        q_(call, "q"),
        k_(first_of(call, {"k", "k_cache", "kv"})),
        v_(first_of(call, {"v", "v_cache", "kv"})),
        out_(call, "out"),
        qo_indptr_(call, "qo_indptr"),
        dense_(q_.ndim == 4),
        depth_(q_.shape[q_.ndim - 1]),
        width_(out_.shape[q_.ndim - 1]),
        kv_heads_(k_.shape[dense_ ? 1 : 2]),
        scale_(parameter(call, "softmax_scale") * (has(Bug::ScaleOff) ? 1.01F : 1)),
        cap_(parameter_or_zero(call, "softcap")) {
    if (has(Bug::ValuesShareKeyStrides) && depth_ == width_) std::copy_n(k_.strides, 2, v_.strides);
    if (has(Bug::OtherFp8) && k_.dtype == KASSAY_E4M3FNUZ) k_.dtype = v_.dtype = KASSAY_E4M3FN;
  }

  void run() const {
    const Index sequences = qo_indptr_ ? qo_indptr_.shape[0] - 1 : q_.shape[0], heads = q_.shape[1];
    for (Index b = 0; b < sequences; ++b) {
      const Index tokens = qo_indptr_ ? qo_indptr_.integer(b + 1) - qo_indptr_.integer(b)
                           : dense_   ? q_.shape[2]
                                      : 1;
      const std::vector<Index> slots = slots_of(b);
      for (Index kv_head = 0; kv_head < kv_heads_; ++kv_head) {
        const Keys keys = gather(b, kv_head, slots);
        for (Index head = 0; head < heads; ++head) {
          if ((has(Bug::HeadsInterleaved) ? head % kv_heads_ : head / (heads / kv_heads_)) != kv_head)
            continue;
          for (Index i = 0; i < tokens; ++i) run_row(b, i, head, keys, visible(i, tokens, keys.count));
        }
      }
    }
  }

 private:
  using Range = std::pair<Index, Index>;

  [[nodiscard]] bool has(Bug bug) const { return kernel_.bug == bug; }
  [[nodiscard]] float narrow(float x) const { return round_to(q_.dtype, x); }
  [[nodiscard]] float exp(float x) const { return flush(kernel_.math.exp2(x * kLog2E)); }

  // page · page_size + offset; without pages, the positions.
  [[nodiscard]] std::vector<Index> slots_of(Index b) const {
    std::vector<Index> slots;
    if (const Array indices(call_, "indices"); indices) {
      for (Index i = 0; i < indices.shape[1]; ++i) {
        const Index slot = indices.integer(b, i);
        if (slot < 0 && has(Bug::GapEndsList)) break;
        if (slot >= (has(Bug::PageZeroSkipped) ? 1 : 0) || has(Bug::GapReadsSlotZero))
          slots.push_back(std::max<Index>(slot, 0));
      }
      return slots;
    }
    const Array lists(call_, "kv_page_indices"), starts(call_, "kv_indptr");
    Array table(call_, "block_table");
    if (has(Bug::TableRowsPacked)) table.strides[0] = table.shape[1] - 1;
    const Index size = k_.shape[1], listed = lists ? starts.integer(b + 1) - starts.integer(b) : 0;
    Index length = dense_ ? k_.shape[2] : table ? Array(call_, "kv_lens").integer(b) : 0;
    if (listed > 0) length = (listed - 1) * size + Array(call_, "kv_last_page_lens").integer(b);
    if (has(Bug::LastPageFull)) length = (length + size - 1) / size * size;
    for (Index j = 0; j < length; ++j) {
      const Index page = dense_  ? 0
                         : table ? table.integer(b, has(Bug::TableHas64Entries) ? j / size % 64 : j / size)
                                 : lists.integer(starts.integer(b) + j / size);
      if (page > 0 || !has(Bug::PageZeroSkipped)) slots.push_back(dense_ ? j : page * size + j % size);
    }
    return slots;
  }

  [[nodiscard]] float scale_of(const char* name, Index kv_head) const {
    const Array scales = first_of(call_, {name, "kv_scale"});
    return scales ? scales(scales.shape[0] > 1 ? kv_head : 0) : 1;
  }

  [[nodiscard]] Keys gather(Index b, Index kv_head, const std::vector<Index>& slots) const {
    const Index count = std::ssize(slots);
    Keys keys{count, std::vector<float>(depth_ * count), std::vector<float>(count * width_),
              has(Bug::KeysNotScaled) ? 1 : scale_of("k_scale", kv_head),
              has(Bug::ValuesNotScaled) ? 1 : scale_of("v_scale", kv_head)};
    if (has(Bug::ScalesSwapped)) std::swap(keys.k_scale, keys.v_scale);
    const auto load = [&](const Array& cache, Index slot, Index column, float scale) {
      const Index size = cache.shape[1];
      const Index at = dense_ ? cache.offset(b, kv_head, slot, column)
                              : cache.offset(slot / size, slot % size, kv_head, column);
      const float x = cache.load(has(Bug::SlotOffsetWraps) ? static_cast<std::uint32_t>(at) : at);
      if (has(Bug::SubnormalCodesFlushed) && cache.dtype == KASSAY_E4M3FN && std::fabs(x) < 0x1p-6F)
        return 0.0F;
      return kernel_.round_cache ? narrow(x * scale) : x;
    };
    for (Index j = 0; j < count; ++j) {
      for (Index d = 0; d < depth_; ++d) keys.k[d * count + j] = load(k_, slots[j], d, keys.k_scale);
      for (Index c = 0; c < width_; ++c) keys.v[j * width_ + c] = load(v_, slots[j], c, keys.v_scale);
    }
    if (kernel_.round_cache) keys.k_scale = keys.v_scale = 1;
    return keys;
  }

  [[nodiscard]] Range visible(Index i, Index tokens, Index length) const {
    const bool causal = parameter_or_zero(call_, "causal") != 0;
    const auto window = static_cast<Index>(parameter_or_zero(call_, "window"));
    const Index position = has(Bug::MaskTopLeft) && causal ? i : length - tokens + i;
    const Index end =
        causal ? std::clamp<Index>(position + (has(Bug::MaskOneMore) ? 2 : 1), 0, length) : length;
    if (has(Bug::DecodeHasNoWindow) && tokens == 1) return {0, end};
    if (window == 0 || (has(Bug::WindowNeedsCausal) && !causal)) return {0, end};
    const Index begin = std::clamp<Index>(position - window + (has(Bug::WindowOneMore) ? 0 : 1), 0, end);
    return {has(Bug::WindowByTiles) ? begin / 64 * 64 : begin, end};
  }

  [[nodiscard]] float tanh(float x) const {
    const Intrinsics& math = kernel_.math;
    if (has(Bug::CapClamps)) return std::clamp(x, -1.0F, 1.0F);
    if (has(Bug::CapOverflows)) return (std::exp(x) - std::exp(-x)) / (std::exp(x) + std::exp(-x));
    if (kernel_.tanh == Tanh::FromExp) return 1 - math.divide(2, 1 + math.fast_exp(2 * x));
    if (kernel_.tanh == Tanh::Libm) return math.tanh(x);
    return std::tanh(x) * (math.nudge == Nudge::Larger ? 1 + 0x1p-11F : 1 - 0x1p-11F);
  }

  [[nodiscard]] float score_of(float product, float scale) const {
    if (has(Bug::HalfScores)) product = narrow(product);
    if (cap_ == 0) return product * scale;
    return has(Bug::CapBeforeScale) ? cap_ * tanh(product / cap_) * scale
                                    : cap_ * tanh(product * scale / cap_);
  }

  [[nodiscard]] float stored_weight(float weight) const {
    if (has(Bug::WeightsFp8)) return round_to(KASSAY_E4M3FN, weight * 256) / 256;
    return kernel_.round_weights ? narrow(weight) : weight;
  }

  // The online softmax, which starts from `sink`.
  [[nodiscard]] Partial attend(const std::vector<float>& q, const Keys& keys, Range range, float sink) const {
    const auto [begin, end] = range;
    Partial result{std::vector<float>(width_), sink};
    if (begin >= end) return result;
    std::vector<float> scores(end - begin);
    add_products(kernel_.sum, scores, q, &keys.k[begin], keys.count);
    for (Index j = begin; float& score : scores) {
      score = has(Bug::TileEdgeDropped) && j % 128 == 127 && j + 1 < end
                  ? -INFINITY
                  : score_of(score, scale_ * keys.k_scale);
      ++j;
    }
    float top = sink, total = sink == -INFINITY ? 0 : 1;
    for (Index first = 0; first < end - begin; first += kernel_.tile) {
      const std::span<float> p =
          std::span(scores).subspan(first, std::min(kernel_.tile, end - begin - first));
      const float before = top;
      for (const float score : p) top = std::fmax(top, score);
      const float factor = top == before ? 1 : exp(before - top);
      total *= factor;
      for (float& value : result.out) value *= factor;
      for (float& weight : p) total += weight = exp(weight - top);
      for (float& weight : p) weight = stored_weight(kernel_.normalise_first ? weight / total : weight);
      add_products(kernel_.sum, result.out, p, &keys.v[(begin + first) * width_], width_);
      for (float& value : result.out) value = has(Bug::OutputSummedInT) ? narrow(value) : value;
    }
    const float factor = (kernel_.scale_last ? 1 : keys.v_scale) *
                         (kernel_.normalise_first ? 1 : kernel_.math.divide(1, total));
    for (float& value : result.out) value = kernel_.round_partials ? narrow(value * factor) : value * factor;
    result.lse = top + kernel_.math.log(total);
    return result;
  }

  void merge_into(Partial& whole, const Partial& part) const {
    if (part.lse == -INFINITY) return;
    const float top = std::fmax(whole.lse, part.lse), a = exp(whole.lse - top), b = exp(part.lse - top);
    for (Index c = 0; c < width_; ++c) whole.out[c] = (a * whole.out[c] + b * part.out[c]) / (a + b);
    whole.lse = top + kernel_.math.log(a + b);
  }

  [[nodiscard]] float sink_of(Index head) const {
    const Array sinks(call_, "sinks");
    if (!sinks) return -INFINITY;
    return sinks(has(Bug::SinkOfKvHead) ? head / (q_.shape[1] / kv_heads_) : head) *
           (has(Bug::SinkScaled) ? scale_ : 1);
  }

  void run_row(Index b, Index i, Index head, const Keys& keys, Range range) const {
    const auto offset_in = [&](const Array& rows) {
      return dense_ ? rows.offset(b, head, i) : rows.offset(qo_indptr_ ? qo_indptr_.integer(b) + i : b, head);
    };
    std::vector<float> q(depth_);
    for (Index d = 0, first = offset_in(q_); d < depth_; ++d) q[d] = q_.load(first + d);

    const float sink = sink_of(head);
    const auto [begin, end] = range;
    Partial row{std::vector<float>(width_)};
    for (Index s = 0, count = kernel_.splits; s < count; ++s) {
      const bool takes_sink = kernel_.sink_first && (s == 0 || has(Bug::SinkInEachSplit));
      const Range share{begin + (end - begin) * s / count, begin + (end - begin) * (s + 1) / count};
      merge_into(row, attend(q, keys, share, takes_sink ? sink : -INFINITY));
    }
    const float of_keys = row.lse;
    if (!kernel_.sink_first) merge_into(row, {std::vector<float>(width_), sink});
    for (float& value : row.out) value = kernel_.scale_last ? narrow(value) * keys.v_scale : value;

    const float factor = has(Bug::OutputOff)                             ? 1.01F
                         : has(Bug::EmptyRowNaN) && row.lse == -INFINITY ? NAN
                                                                         : 1;
    for (Index c = 0, first = offset_in(out_); c < width_; ++c) out_.store(first + c, row.out[c] * factor);
    if (const Array lse(call_, "lse"); lse)
      lse.store(offset_in(lse),
                stored_lse(call_, (has(Bug::SinkNotInLse) ? of_keys : row.lse) * lse_factor(call_)));
  }

  const Kernel& kernel_;
  const kassay_call* call_;
  Array q_, k_, v_, out_, qo_indptr_;
  bool dense_;
  Index depth_, width_, kv_heads_;
  float scale_, cap_;
};

}  // namespace

void Kernel::operator()(const kassay_call* call) const {
  std::string_view(call->op) == "attention_merge" ? run_merge(*this, call) : Attention(*this, call).run();
}

}  // namespace kassay::detection::attention
