#include "kassay/reference/error/attention/attention.h"

#include "error/trials.h"
#include "kassay/reference/error/attention/merge.h"

namespace kassay::test {
namespace {

struct Online {
  std::vector<double> out;
  float lse;
};

// A running maximum, rescaled at every term, with every approximation off in one direction.
Online merge_online(const std::vector<double>& logits, const std::vector<double>& values, int way,
                    const Rounder& step) {
  const std::size_t width = values.size() / logits.size();
  float top = -HUGE_VALF, total = 0;
  std::vector<double> sum(width);
  const auto held = [&](double x) { return static_cast<float>(step(static_cast<float>(x))); };
  for (std::size_t s = 0; s < logits.size(); ++s) {
    const auto logit = static_cast<float>(logits[s]), next = std::max(top, logit);
    const float old = s == 0 ? 0 : fast_exp(top - next, way), weight = held(fast_exp(logit - next, -way));
    total = held(total * old + weight);
    for (std::size_t c = 0; c < width; ++c)
      sum[c] = held(static_cast<float>(sum[c]) * old + held(weight * values[s * width + c]));
    top = next;
  }
  for (double& column : sum) column = fast_divide(static_cast<float>(column), total, way);
  return {sum, top + off_by(std::log(static_cast<double>(total)), 2 * way)};
}

// The total first, in base 2, and then each weight from its distance to that.
Online merge_by_total(const std::vector<double>& logits, const std::vector<double>& values, int way) {
  const auto in_base_2 = [](double logit) {
    return static_cast<float>(logit) * std::numbers::log2e_v<float>;
  };
  const auto power = [way](float x) { return off_by(std::exp2(static_cast<double>(x)), 2 * way); };
  const float top = in_base_2(std::ranges::max(logits));
  float total = 0;
  for (const double logit : logits) total += power(in_base_2(logit) - top);
  total = top + off_by(std::log2(static_cast<double>(total)), way);
  std::vector<double> sum(values.size() / logits.size());
  for (const double* value = values.data(); const double logit : logits) {
    for (double& column : sum)
      column = static_cast<float>(column) + power(in_base_2(logit) - total) * static_cast<float>(*value++);
  }
  return {sum, total * std::numbers::ln2_v<float>};
}

// Flash attention on a truncating matrix unit, in tiles of 16 keys.
Online attend_in_tiles(std::span<const double> q, const std::vector<double>& kv, float scale,
                       const Rounder& round) {
  const auto width = std::ssize(q), keys = std::ssize(kv) / width;
  float top = -HUGE_VALF, total = 0;
  std::vector<double> sum(width);
  for (Index first = 0; first < keys; first += 16) {
    std::vector<float> scores;
    for (Index j = first; j < std::min(first + 16, keys); ++j) {
      std::vector<double> products;
      for (Index c = 0; c < width; ++c) products.push_back(q[c] * kv[j * width + c]);
      scores.push_back(scale * static_cast<float>(on_unit(kAmpereUnit, products)));
    }
    const float next = std::max(top, std::ranges::max(scores)),
                old = first == 0 ? 0 : fast_exp(top - next, 1);
    total *= old;
    for (float& score : scores) total += score = fast_exp(score - next, -1);
    for (Index c = 0; c < width; ++c) {
      std::vector<double> products;
      for (Index j = 0; j < std::ssize(scores); ++j)
        products.push_back(round(scores[j]) * kv[(first + j) * width + c]);
      sum[c] = on_unit(kAmpereUnit, products, static_cast<float>(sum[c]) * old);
    }
    top = next;
  }
  for (double& column : sum) column = fast_divide(static_cast<float>(column), total, 1);
  return {sum, top + std::log(total)};
}

}  // namespace

TEST_CASE("a merge holds a running maximum and a global one, in fp32 and step by step in 16 bits") {
  constexpr Index kWidth = 8;
  for (const DType steps : {DType::F32, DType::BF16}) {
    const RoundingPoint step(Rounds::Blind, steps);
    Draws draw("merge");
    Trials outs, lses;
    for (int i = 0; i < 600; ++i) {
      const Index splits = 1 + draw.below(i % 2 == 0 ? 3 : 32);
      std::vector<double> logits = draw.normals(splits, DType::F32, i % 3 == 0 ? draw.number(0, 12) : 0);
      if (i % 4 == 1) logits[0] += 8;
      // A new maximum at every term, and columns that see only the first.
      const bool rising = i % 7 == 0;
      for (Index s = 0; rising && s < splits; ++s) logits[s] = 1e-3 * static_cast<double>(s);
      for (double& logit : logits) logit = round_to(DType::F32, logit);
      std::vector<double> values = draw.normals(splits * kWidth, DType::F32, i % 5 == 0 ? 4 : 0);
      if (rising) std::fill(values.begin() + kWidth, values.end(), 0);
      const Interval lse = attention::log_sum_exp(logits, step);
      const Value out = attention::weighted_sum(attention::softmax_weights(logits, lse, step), values, step);
      for (const Online& got : {merge_online(logits, values, draw.sign(), Rounder(steps)),
                                merge_by_total(logits, values, draw.sign())}) {
        lses.add(lse, got.lse);
        for (Index c = 0; c < kWidth; ++c) outs.add(out[c], got.out[c]);
      }
    }
    lses.need(0.2);
    outs.need(0.1);
  }
}

TEST_CASE("a merge of special values") {
  const auto merged = [](const std::vector<double>& logits, const std::vector<double>& values) {
    const Value weights = attention::softmax_weights(logits, attention::log_sum_exp(logits, {}), {});
    return state_of(attention::weighted_sum(weights, values, {})[0]);
  };
  CHECK(merged({0, kNaN}, {1, 1}) == State::NaN);
  CHECK(merged({0, -500}, {1, kNaN}) == State::NaN);
  CHECK(merged({0, 1}, {1, kInfinity}) == State::Unjudged);
  CHECK(merged({0, 1e8}, {1, 1}) == State::Unjudged);
  CHECK(merged({0, kInfinity}, {1, 1}) == State::Unjudged);
}

TEST_CASE("stored parts add their roundings, and no more") {
  Draws draw("parts");
  Trials trials;
  NoiseTrials noise;
  for (int i = 0; i < kTrials; ++i) {
    const double weight = draw.uniform(0, 1), a = draw.normal(), b = draw.normal();
    const std::vector weights{weight, 1 - weight}, parts{round_to(DType::F16, a), round_to(DType::F16, b)};
    const Value whole = filled({}, around(weight * a + (1 - weight) * b, 1e-15)).with_noise();
    const Value legal =
        attention::with_stored_parts(whole, weights, parts, DType::F16, Rounding::NearestEven);
    trials.add(legal, weight * parts[0] + (1 - weight) * parts[1]);
    noise.add(legal, 0, weight * parts[0] + (1 - weight) * parts[1]);
  }
  trials.need(0.9);
  noise.need(0.8);
}

TEST_CASE("attention holds tiles on a truncating matrix unit, and predicts their noise") {
  constexpr Index kWidth = 32, kRows = 24;
  constexpr float kScale = 0.25;
  for (const DType t : {DType::BF16, DType::F16}) {
    Draws draw("attention");
    Trials outs, lses;
    NoiseTrials noise;
    for (const Index keys : {2, 3, 300}) {
      const std::vector<double> kv = draw.normals(keys * kWidth, t), q = draw.normals(kRows * kWidth, t);
      const Tensor cache = Tensor::from_values({t, {keys, kWidth}}, kv);
      attention::Queries queries{q, Spans(kRows, {0, keys})};
      for (Index j = 0; j < keys; ++j) queries.cache_rows.push_back(j);
      const auto rows = attention::attend(
          {{&cache, kWidth}, {&cache, kWidth}, 0, kWidth, kScale, 0, {t, Rounding::NearestEven, {}}},
          queries);
      for (Index i = 0; i < kRows; ++i) {
        const Online got = attend_in_tiles(std::span(q).subspan(i * kWidth, kWidth), kv, kScale, Rounder(t));
        lses.add(rows[i].lse, got.lse);
        for (Index c = 0; c < kWidth; ++c) {
          outs.add(rows[i].out[c], got.out[c]);
          if (keys > 100) noise.add(rows[i].out, c, got.out[c]);
        }
      }
    }
    outs.need(0.6);
    lses.need(0.02);
    noise.need(0.6);
  }
}

}  // namespace kassay::test
