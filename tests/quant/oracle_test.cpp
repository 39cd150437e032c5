#include <doctest/doctest.h>

#include <algorithm>

#include "kassay/reference/catalogue.h"
#include "kassay/reference/quant/layout.h"
#include "support/errors.h"
#include "support/oracles.h"
#include "support/real.h"

namespace kassay::test {
namespace {

std::vector<double> first_half(const Problem& problem) {
  const Index n = problem.dim("n");
  const std::vector<double> x = problem.input("x").values();
  std::vector<double> z;
  for (Index row = 0; row < problem.dim("m"); ++row) {
    const auto v = [&](Index i) {
      return Real(x[row * n + i]) + (problem.has("residual") ? problem.input("residual").at(row * n + i) : 0);
    };
    Real squares;
    for (Index i = 0; i < n; ++i) squares += v(i) * v(i);
    for (Index i = 0; i < n; ++i) {
      Real value = v(i);
      if (problem.has("weight")) {
        const Real root = sqrt(squares / static_cast<double>(n) + problem.parameters.real("eps"));
        value = value / root * (problem.input("weight").at(i) + problem.parameters.real("weight_offset"));
      } else if (problem.has("global_scale")) {
        value = value * problem.input("global_scale").at(row);
      } else if (problem.op->name == "silu_and_mul_quant_group") {
        const Real gate = x[2 * row * n + i];
        value = gate / (1 + exp(-gate)) * x[2 * row * n + n + i];
      }
      z.push_back(value.to_double());
    }
  }
  return z;
}

bool are_close(const std::vector<double>& a, const std::vector<double>& b) {
  return std::ranges::equal(a, b,
                            [](double p, double q) { return std::fabs(p - q) <= 1e-12 * std::fabs(q); });
}

Tensor ones(DType dtype, const Shape& shape, double value = 1) {
  return Tensor::from_values({dtype, shape}, std::vector<double>(element_count(shape), value));
}

Problem posed(const Shape& x, DType q, const TensorType& scale, const Values& parameters = {}) {
  return make_problem(find_op("quant_group"),
                      {{{"x", ones(DType::BF16, x)}}, parameters, {{"q", {q, x}}, {"scale", scale}}});
}

}  // namespace

TEST_CASE("the quantisers by groups agree with MPFR") {
  for (const char* id : {"quant_group/f16-e5m2-f32/m=3,n=100,group=24,amax_floor=0.7",
                         "quant_group/bf16-e2m1-e8m0/m=3,n=70", "quant_nvfp4/bf16-e2m1/m=3,n=48,per_token=1",
                         "silu_and_mul_quant_group/bf16-e4m3fn-f32/m=2,n=130,qmax=240",
                         "rmsnorm_quant_group/f16-i8-f32/m=2,n=99,group=32,weight_offset=1,with=residual"}) {
    CAPTURE(id);
    const Problem problem = problem_of(id);
    const auto parameter = [&](const char* name, double otherwise) {
      return problem.parameters.has(name) ? problem.parameters.real(name) : otherwise;
    };
    const Index n = problem.dim("n"), group = static_cast<Index>(parameter("group", 16));
    const double qmax = parameter("qmax", 6);
    std::vector<double> codes = first_half(problem), scales;
    for (Index at = 0; at < std::ssize(codes); at += std::min(group, n - at % n)) {
      const std::span<double> z(&codes[at], std::min(group, n - at % n));
      double largest = parameter("amax_floor", 0);
      for (const double value : z) largest = std::max(largest, std::fabs(value));
      const DType type = problem.dtype("scale");
      scales.push_back(type == DType::E8M0 ? std::exp2(std::floor(std::log2(largest)) - 2) : largest / qmax);
      for (double& value : z) value = std::clamp(value / round_to(type, scales.back()), -qmax, qmax);
    }
    OutputValues exact = exact_outputs(problem);
    CHECK(are_close(exact["scale"], scales));
    CHECK(are_close(exact["q"], codes));
    CHECK(judge_values(problem, {{"q", codes}, {"scale", scales}}).ok());
  }
}

TEST_CASE("rmsnorm_staticquant agrees with MPFR, and saturates") {
  const Problem problem =
      problem_of("rmsnorm_staticquant/bf16-e4m3fnuz/m=3,n=300,qmax=224,with=residual+residual_out");
  std::vector<double> codes = first_half(problem);
  for (double& value : codes) value = std::clamp(value / problem.input("scale").at(0), -224.0, 224.0);
  CHECK(std::ranges::count(codes, 224) > 0);
  CHECK(are_close(exact_outputs(problem)["q"], codes));
}

TEST_CASE("each layout gives every scale and all its padding a place of their own") {
  for (const std::string& name : quant::ScaleLayout::names()) {
    const quant::ScaleLayout layout(name, 131, 9);
    std::vector<int> uses(element_count(layout.shape()));
    for (Index row = 0; row < layout.padded_rows(); ++row) {
      for (Index group = 0; group < layout.padded_groups(); ++group) ++uses.at(layout.position(row, group));
    }
    CHECK_MESSAGE(std::ranges::count(uses, 1) == std::ssize(uses), name);
  }
  const quant::ScaleLayout swizzled("128x4", 200, 9);
  CHECK(swizzled.shape() == Shape{256, 12});
  CHECK(swizzled.position(128 + 64 + 5, 6) == 512 * (3 + 1) + 16 * 5 + 4 * 2 + 2);
}

TEST_CASE("the group and the rule follow from the scale") {
  const auto chosen = [](const Shape& x, DType scale, const Shape& shape) {
    const Values parameters = posed(x, DType::E4M3FN, {scale, shape}).parameters;
    return parameters.word("group") + " " + parameters.word("scale_rule");
  };
  CHECK(chosen({4, 2880}, DType::F32, {4, 23}) == "128 exact");
  CHECK(chosen({2, 3, 512}, DType::F32, {2, 3, 8, 1}) == "64 exact");
  CHECK(chosen({4, 960}, DType::F32, {4, 10}) == "96 exact");
  CHECK(chosen({4, 1000}, DType::F32, {4}) == "1000 exact");
  CHECK(chosen({4, 512}, DType::E8M0, {4, 16}) == "32 floor");
  CHECK(chosen({4, 512}, DType::E8M0, {4, 4}) == "128 round-up");
  CHECK(chosen({0, 512}, DType::F32, {0, 4}) == "128 exact");
  CHECK_MENTIONS(refusal_of([&] { chosen({4, 384}, DType::F32, {4, 2}); }), "fits groups of 256 and of 192");
}

TEST_CASE("bad input names the tensor and the rule") {
  const auto refusal = [](const Shape& x, DType q, const TensorType& scale, const Values& parameters = {}) {
    return refusal_of([&] { posed(x, q, scale, parameters); });
  };
  CHECK_MENTIONS(refusal({5, 512}, DType::E4M3FN, {DType::F32, {5, 3}}),
                 "scale must have shape [5, 4], not [5, 3]");
  CHECK_MENTIONS(refusal({5, 512}, DType::E4M3FN, {DType::F32, {4, 5}}),
                 "the shape for scale_layout=column-major");
  CHECK_MENTIONS(refusal({5, 512}, DType::E4M3FN, {DType::F32, {5, 4}}, {{"scale_layout", "column-major"}}),
                 "read through its strides");
  CHECK_MENTIONS(refusal({5, 512}, DType::E2M1, {DType::E8M0, {5, 16}}, {{"scale_layout", "128x4"}}),
                 "scale must have shape [128, 16]");
  CHECK_MENTIONS(refusal({5, 64}, DType::E2M1, {DType::E8M0, {5, 2}}, {{"scale_rule", "exact"}}),
                 "only powers of two");
  CHECK_MENTIONS(refusal({5, 66}, DType::E2M1, {DType::E8M0, {5, 2}}, {{"group", "33"}}), "it must be even");
  CHECK_MENTIONS(refusal({5, 33}, DType::E2M1, {DType::E8M0, {5, 2}}), "last extent must be even");
  CHECK_MENTIONS(refusal({5, 64}, DType::E2M1, {DType::E8M0, {5, 2}}, {{"qmax", "7"}}), "e2m1 ends at 6");
  CHECK_MENTIONS(refusal({5, 64}, DType::E4M3FN, {DType::BF16, {5, 2}}), "scale must be f32 or e8m0");

  const Tensor x = ones(DType::BF16, {3, 32});
  const auto nvfp4 = [&](const Tensor& global) {
    return refusal_of([&] { make_problem(find_op("quant_nvfp4"), {{{"x", x}, {"global_scale", global}}}); });
  };
  CHECK_MENTIONS(nvfp4(ones(DType::F32, {2})), "global_scale has 2 elements");
  CHECK_MENTIONS(nvfp4(ones(DType::F32, {1}, kInfinity)), "global_scale holds inf");
  const auto with_scale = [&](double scale, const TensorTypeMap& outputs) {
    const TensorMap inputs{
        {"x", x}, {"weight", ones(DType::BF16, {32})}, {"scale", ones(DType::F32, {1}, scale)}};
    return refusal_of([&] {
      make_problem(find_op("rmsnorm_staticquant"), {inputs, {{"eps", "0"}}, outputs});
    });
  };
  CHECK_MENTIONS(with_scale(0, {}), "scale is 0");
  CHECK_MENTIONS(with_scale(1, {{"residual_out", x.type()}}), "needs the input residual");
}

}  // namespace kassay::test
