// The rules for a soft cap, a sink and an interpolated merge, against fp32 code at its worst.
#include "error/trials.h"
#include "kassay/reference/error/attention/attention.h"
#include "kassay/reference/error/attention/merge.h"

namespace kassay::test {
namespace {

// One head of width 1, whose query is 1: its scores are its keys.
attention::AttendedRow attend_to(const std::vector<double>& scores, double cap, bool fast_tanh,
                                 const std::vector<double>& sinks) {
  const Tensor cache = Tensor::from_values({DType::F32, {std::ssize(scores), 1}}, scores);
  attention::Queries queries{{1}, {{0, std::ssize(scores)}}, {}, sinks};
  for (Index j = 0; j < std::ssize(scores); ++j) queries.cache_rows.push_back(j);
  const attention::Arithmetic arithmetic(DType::F32, Rounding::NearestEven, {.fast_tanh = fast_tanh});
  return attention::attend({{&cache, 1}, {&cache, 1}, 0, 1, 1, cap, arithmetic}, queries).front();
}

TEST_CASE("the soft cap holds tanh from exp, and with its allowance tanh.approx") {
  constexpr float kCap = 50;
  Draws draw("cap");
  Trials from_exp, approximate;
  int refused = 0;
  for (int i = 0; i < 400; ++i) {
    // The LSE of one key is its score.
    const float score = draw.number(-8, 9);
    const int side = draw.sign();
    const Interval strict = attend_to({score}, kCap, false, {}).lse;
    from_exp.add(strict, kCap * (1 - fast_divide(2, 1 + fast_exp(2 * score / kCap, side), -side)));
    const double cheap = kCap * std::tanh(score / kCap) * (1 + side * kFastTanhError);
    approximate.add(attend_to({score}, kCap, true, {}).lse, cheap);
    refused += cheap < strict.lo || cheap > strict.hi ? 1 : 0;
  }
  from_exp.need(0.3);
  approximate.need(0.9);
  CHECK(refused > 200);
}

TEST_CASE("a sink holds a sigmoid of the LSE") {
  Draws draw("sink");
  Trials outs;
  for (int i = 0; i < 400; ++i) {
    const float score = draw.number(-2, 5), sink = score + draw.number(-3, 4);
    const int side = draw.sign();
    outs.add(attend_to({score}, 0, false, {sink}).out[0],
             score * fast_divide(1, 1 + fast_exp(sink - score, side), -side));
  }
  outs.need(0.05);
}

TEST_CASE("an interpolation needs more than a weighted sum, and its rule holds it") {
  Draws draw("interpolation");
  Trials outs, lses;
  int refused = 0;
  for (int i = 0; i < 400; ++i) {
    const float lse_a = draw.number(0, 9), lse_b = draw.number(-1, 3), a = draw.number(-8, 8),
                b = draw.number(-8, 8);
    const std::vector<double> logits{lse_a, lse_b}, values{a, b};
    const Interval total = attention::log_sum_exp(logits, {});
    const Value weights = attention::softmax_weights(logits, total, {});
    const Value sum = attention::weighted_sum(weights, values, {});
    const float gap = lse_a - lse_b,
                got = a + fast_divide(1, 1 + fast_exp(std::min(gap, 80.0F), 1), draw.sign()) * (b - a);
    outs.add(attention::as_interpolation(sum, weights, values)[0], got);
    lses.add(attention::as_interpolation(total, logits),
             lse_a - (std::min(gap, 0.0F) - std::log1p(std::exp(-std::fabs(gap)))));
    refused += got < sum[0].lo || got > sum[0].hi ? 1 : 0;
  }
  outs.need(0.02);
  lses.need(0.1);
  CHECK(refused > 0);
}

}  // namespace
}  // namespace kassay::test
