#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

#include <cmath>
#include <vector>

#include "kassay/compare/judge.h"
#include "kassay/compare/report_text.h"
#include "kassay/reference/catalogue.h"

namespace {

kassay::Verdict judge_silu(float (*function)(float)) {
  constexpr int kRows = 4, kColumns = 256;
  std::vector<float> x, y;
  for (int i = 0; i < kRows * kColumns; ++i) {
    x.push_back(static_cast<float>(i - 512) / 37);
    y.push_back(function(x.back()));
  }
  const kassay::TensorType type{kassay::DType::F32, {kRows, kColumns}};
  return kassay::check(kassay::find_op("silu"), {{"x", kassay::Tensor::view(type, x.data())}},
                       {{"y", kassay::Tensor::view(type, y.data())}});
}

}  // namespace

TEST_CASE("my silu is right") {
  const kassay::Verdict verdict = judge_silu([](float x) { return x / (1 + std::exp(-x)); });
  INFO(kassay::format_verdict(verdict));
  CHECK(verdict.ok());
}

TEST_CASE("a silu with a short log2(e) is not") {
  CHECK_FALSE(judge_silu([](float x) { return x / (1 + std::exp2(-1.4427F * x)); }).ok());
}
