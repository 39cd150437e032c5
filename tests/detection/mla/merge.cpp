#include "kernel.h"

namespace kassay::detection::mla {

void Kernel::operator()(const kassay_call* call) const {
  std::string_view(call->op) == "mla_merge" ? run_merge(call) : run_attention(call);
}

float Kernel::exponential(float x) const {
  if (exp == Exp::Libm) return math.exp(x);
  return exp == Exp::Fast ? math.fast_exp(x) : flush(math.exp2(x * kLog2E));
}

Partial Kernel::merge(const std::vector<Partial>& partials, Index width) const {
  Partial merged{std::vector<float>(width), -INFINITY};
  const auto is_empty = [](const Partial& partial) { return partial.lse == -INFINITY; };
  if (std::ranges::all_of(partials, is_empty)) {
    if (bug == Bug::EmptyRowNaN) merged = {std::vector<float>(width, NAN), NAN};
    return merged;
  }
  float top = -INFINITY, total = 0;
  if (!running_merge) {
    for (const Partial& partial : partials) top = std::fmax(top, partial.lse);
  }
  if (bug == Bug::NoMaximum) top = 0;
  if (merge_by_total) {
    for (const Partial& partial : partials) total += exponential(partial.lse - top);
    merged.lse = top += math.log(total);
  }
  float weights = 0;
  for (const Partial& partial : partials) {
    if (is_empty(partial) && bug != Bug::EmptySplitMultiplied) continue;
    if (running_merge && partial.lse > top) {
      const float factor = exponential(top - partial.lse);
      for (float& value : merged.out) value *= factor;
      total *= factor;
      weights *= factor;
      top = partial.lse;
    }
    const float weight = bug == Bug::SplitsAveraged ? 1 : exponential(partial.lse - top);
    total += exponential(partial.lse - top);
    weights += weight;
    add_products(sum == Sum::Serial ? sum : Sum::Fused, merged.out, {&weight, 1}, partial.out.data(), 0);
  }
  if (merge_by_total) return merged;
  const float reciprocal = math.rcp(weights);
  for (float& value : merged.out) value *= reciprocal;
  merged.lse = top + math.log(total);
  return merged;
}

void Kernel::store_row(const kassay_call* call, Index token, Index head, const Partial& row) const {
  const Array out(call, "out"), lse(call, "lse");
  for (Index c = 0; c < out.shape[2]; ++c) out.store(out.offset(token, head, c), row.out[c], round);
  if (!lse || (row.lse == -INFINITY && word(call, "empty_row") == "unwritten")) return;
  float value = word(call, "lse_base") == "2" && bug != Bug::LseBaseIgnored ? row.lse * kLog2E : row.lse;
  if (bug == Bug::HalfLse) value = round_to(out.dtype, value);
  lse.store(lse.offset(token, head),
            row.lse == -INFINITY && word(call, "empty_row") == "inf" ? INFINITY : value);
}

void Kernel::run_merge(const kassay_call* call) const {
  const Array values(call, "split_out"), lses(call, "split_lse"), valid(call, "valid_splits");
  const float to_natural = word(call, "split_lse_base") == "2" && bug != Bug::SplitBaseIgnored ? kLn2 : 1;
  const bool infinity_is_empty = word(call, "empty_split") == "inf" && bug != Bug::InfinityNotEmpty;
  const Index width = values.shape[3];
  for (Index token = 0; token < values.shape[0]; ++token) {
    Index count = valid && bug != Bug::ValidSplitsIgnored ? valid.integer(token) : values.shape[1];
    if (bug == Bug::LastSplitDropped && count > 1) --count;
    for (Index head = 0; head < values.shape[2]; ++head) {
      std::vector<Partial> partials(count, {std::vector<float>(width)});
      for (Index s = 0; s < count; ++s) {
        const float lse = lses(token, s, head);
        partials[s].lse = lse == INFINITY && infinity_is_empty ? -INFINITY : lse * to_natural;
        for (Index c = 0; c < width; ++c) partials[s].out[c] = values(token, s, head, c);
      }
      store_row(call, token, head, merge(partials, width));
    }
  }
}

}  // namespace kassay::detection::mla
