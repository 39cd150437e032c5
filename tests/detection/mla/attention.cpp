#include "kernel.h"

namespace kassay::detection::mla {
namespace {

// The keys of one split, gathered from their pages.
struct Keys {
  std::vector<Index> positions;
  std::vector<float> rows, columns;  // [keys, D] and [D, keys]
};

class Attention {
 public:
  Attention(const Kernel& kernel, const kassay_call* call)
      : k_(kernel),
        call_(call),
        q_(call, "q"),
        kv_(call, "kv"),
        split_out_(call, "split_out"),
        depth_(q_.shape[2]),
        width_(static_cast<Index>(parameter(call, "v_dim"))),
        scale_(parameter(call, "softmax_scale")) {
    if (has(Bug::ScaleOff)) scale_ *= 1.01F;
    if (has(Bug::ScaleFromWidth)) scale_ = 1 / std::sqrt(static_cast<float>(depth_));
    if (has(Bug::Exp2WithoutLog2E)) scale_ *= kLn2;
    if (has(Bug::HeadStrideIgnored)) q_.strides[1] = depth_;
    if (has(Bug::PageStrideIgnored)) kv_.strides[0] = kv_.shape[1] * kv_.strides[1];
    if (has(Bug::CacheAlignedDown)) {
      kv_.data = static_cast<char*>(kv_.data) - reinterpret_cast<std::uintptr_t>(kv_.data) % 16;
    }
  }

  void run_sequence(Index b) const {
    const Array qo_indptr(call_, "qo_indptr");
    const Index first = qo_indptr.integer(b), end = qo_indptr.integer(b + 1), length = length_of(b);
    const std::vector<Keys> splits = gather(b, length);
    const Index heads = has(Bug::OddHeadsDropped) && q_.shape[1] > 16 ? q_.shape[1] / 16 * 16 : q_.shape[1];
    for (Index token = first; token < (has(Bug::TokensWrap) ? std::min<Index>(end, 65535) : end); ++token) {
      const Index tokens = has(Bug::EqualQueryLengths) ? qo_indptr.integer(1) : end - first;
      const Index limit = visible(token - first, tokens, length);
      for (Index head = 0; head < heads; ++head) {
        std::vector<float> q(has(Bug::RopeIgnored) ? width_ : depth_);
        for (Index d = 0; d < std::ssize(q); ++d) q[d] = q_(token, head, d);
        std::vector<Partial> partials;
        for (const Keys& keys : splits) partials.push_back(attend(q, keys, limit));
        if (split_out_) {
          for (Index s = 0; s < std::ssize(splits); ++s) store_split(token, s, head, partials[s], splits[s]);
        } else {
          k_.store_row(
              call_, token, head,
              partials.size() == 1 && !has(Bug::EmptyRowNaN) ? partials[0] : k_.merge(partials, width_));
        }
      }
    }
  }

 private:
  [[nodiscard]] bool has(Bug bug) const { return k_.bug == bug; }
  [[nodiscard]] float narrow(float x) const { return round_to(q_.dtype, x, k_.round); }

  [[nodiscard]] Index length_of(Index b) const {
    const Array indptr(call_, "kv_indptr");
    const Index pages = indptr.integer(b + 1) - indptr.integer(b), page = kv_.shape[1];
    if (pages == 0 || has(Bug::LastPageFull)) return pages * page;
    return (pages - 1) * page + Array(call_, "kv_last_page_lens").integer(b);
  }

  [[nodiscard]] Index visible(Index i, Index tokens, Index length) const {
    Index limit = length - tokens + i + 1;
    if (has(Bug::MaskTopLeft)) limit = i + 1;
    if (has(Bug::MaskOneMore)) ++limit;
    if (has(Bug::MaskOneLess)) --limit;
    if (parameter(call_, "causal") == 0 || has(Bug::NoMask)) limit = length;
    if (has(Bug::LastKeyDropped)) --length;
    if (has(Bug::PartialPageDropped)) length -= length % kv_.shape[1];
    return std::min(limit, length);
  }

  [[nodiscard]] Index offset_of(Index b, Index position) const {
    const Array pages(call_, "kv_page_indices");
    const Index first = Array(call_, "kv_indptr").integer(b);
    const Index size = has(Bug::PageSizeRounded) ? std::bit_ceil<std::uint64_t>(kv_.shape[1]) : kv_.shape[1];
    const Index page = has(Bug::PagesInOrder) ? (pages.integer(first) + position / size) % kv_.shape[0]
                                              : pages.integer(first + position / size);
    const Index offset =
        std::min(kv_.offset(page, position % size), kv_.offset(kv_.shape[0] - 1, kv_.shape[1] - 1));
    return has(Bug::PageOffsetWraps) ? static_cast<std::uint32_t>(offset) : offset;
  }

  [[nodiscard]] std::vector<Keys> gather(Index b, Index length) const {
    const bool pinned = split_out_ && word(call_, "partition") != "any";
    const Index count = split_out_ ? split_out_.shape[1] : k_.splits;
    const Index tile = pinned ? static_cast<Index>(parameter(call_, "tile")) : std::min<Index>(k_.tile, 64);
    const bool interleaved =
        pinned && !has(Bug::PartitionIgnored) ? word(call_, "partition") == "interleaved" : k_.interleaved;
    const Index share = ((length + tile - 1) / tile + count - 1) / count * tile;
    std::vector<Keys> splits(count);
    const Index page = kv_.shape[1],
                read = has(Bug::MaskedByZero) ? (length + page - 1) / page * page : length;
    for (Index t = has(Bug::FirstKeyDropped) ? 1 : 0; t < read; ++t) {
      const Index s = interleaved ? t / tile % count : std::min(t / share, count - 1);
      if (has(Bug::TileEdgeDropped) && t % 64 == 63 && t + 1 < length) continue;
      if (has(Bug::SecondPageDropped) && t / page == 1) continue;
      splits[s].positions.push_back(t);
      if (has(Bug::SplitsOverlap) && s > 0 && t % share == 0) splits[s - 1].positions.push_back(t);
    }
    for (Keys& keys : splits) {
      const Index size = std::ssize(keys.positions);
      keys.rows.resize(size * depth_);
      keys.columns.resize(size * depth_);
      for (Index j = 0; j < size; ++j) {
        const Index offset = offset_of(b, keys.positions[j]);
        for (Index d = 0; d < depth_; ++d)
          keys.columns[d * size + j] = keys.rows[j * depth_ + d] = kv_.load(offset + d);
      }
    }
    return splits;
  }

  // exp(scale · (score - top))
  [[nodiscard]] float weight_of(float score, float top) const {
    const float scale_log2 = scale_ * kLog2E;
    if (k_.exp == Exp::FusedBase2)
      return flush(k_.math.exp2(std::fma(score, scale_log2, -(top * scale_log2))));
    if (k_.exp == Exp::Base2) return flush(k_.math.exp2(score * scale_log2 - top * scale_log2));
    return k_.exponential(score * scale_ - top * scale_);
  }

  [[nodiscard]] float stored_weight(float weight) const {
    if (has(Bug::WeightsTruncated)) return round_to(q_.dtype, weight, Round::Truncate);
    if (has(Bug::WeightsFp8)) return round_to(KASSAY_E4M3FN, weight * 256) / 256;
    return k_.round_weights ? narrow(weight) : weight;
  }

  [[nodiscard]] Partial attend(const std::vector<float>& q, const Keys& keys, Index limit) const {
    const Index size = std::ssize(keys.positions);
    const Index seen = std::ranges::lower_bound(keys.positions, limit) - keys.positions.begin();
    Partial result{std::vector<float>(width_), -INFINITY};
    if (seen == 0) return result;
    std::vector<float> scores(seen);
    add_products(k_.sum, scores, q, keys.columns.data(), size);
    if (has(Bug::HalfScores))
      std::ranges::transform(scores, scores.begin(), [&](float s) { return narrow(s); });

    float top = has(Bug::FiniteMaximum) ? -5e4F : -INFINITY, total = 0;
    const float* values = keys.rows.data() + (has(Bug::ValuesLast) ? depth_ - width_ : 0);
    for (Index first = 0; first < seen; first += k_.tile) {
      const std::span<float> p = std::span(scores).subspan(first, std::min(k_.tile, seen - first));
      const float before = top;
      for (const float score : p) top = std::fmax(top, score);
      const float factor = top == before               ? 1
                           : k_.exp == Exp::FusedBase2 ? k_.exponential((before - top) * scale_)
                                                       : weight_of(before, top);
      total *= factor;
      for (float& value : result.out) value *= has(Bug::NoRescale) ? 1 : factor;
      for (float& weight : p) {
        weight = weight_of(weight, top);
        total += k_.sum_rounded ? stored_weight(weight) : weight;
      }
      for (float& weight : p) weight = stored_weight(k_.normalise_first ? weight / total : weight);
      add_products(k_.sum, result.out, p, values + first * depth_, depth_);
      if (has(Bug::HalfAccumulator))
        std::ranges::transform(result.out, result.out.begin(), [&](float x) { return narrow(x); });
    }
    if (has(Bug::MaskedByZero))
      add_products(k_.sum, result.out, std::vector<float>(size - seen), values + seen * depth_, depth_);

    const float reciprocal = k_.normalise_first || has(Bug::NotNormalised) ? 1 : k_.math.divide(1, total);
    for (float& value : result.out)
      value = k_.round_partials && !split_out_ ? narrow(value * reciprocal) : value * reciprocal;
    result.lse = top * scale_ + (has(Bug::LseWithoutSum) ? 0 : k_.math.log(total));
    return result;
  }

  void store_split(Index token, Index split, Index head, const Partial& partial, const Keys& keys) const {
    const Array lse(call_, "split_lse");
    const std::string_view mark = word(call_, "empty_split");
    if (keys.positions.empty() && (mark == "unwritten" || has(Bug::EmptySplitUnwritten))) return;
    if (partial.lse == -INFINITY) {
      lse.store(lse.offset(token, split, head), has(Bug::EmptySplitLseZero) ? 0
                                                : mark == "inf"             ? INFINITY
                                                                            : -INFINITY);
    } else {
      lse.store(lse.offset(token, split, head), partial.lse * (word(call_, "lse_base") == "2" ? kLog2E : 1));
    }
    for (Index c = 0; c < width_; ++c)
      split_out_.store(split_out_.offset(token, split, head, c), partial.out[c], k_.round);
  }

  const Kernel& k_;
  const kassay_call* call_;
  Array q_, kv_, split_out_;
  Index depth_, width_;
  float scale_;
};

}  // namespace

void Kernel::run_attention(const kassay_call* call) const {
  const Attention attention(*this, call);
  for (Index b = 0; b < Array(call, "kv_last_page_lens").shape[0]; ++b) attention.run_sequence(b);
}

}  // namespace kassay::detection::mla
