#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "kassay/reference/catalogue.h"
#include "support/errors.h"
#include "support/oracles.h"
#include "support/real.h"

namespace kassay::test {
namespace {

void check_close(const std::vector<double>& got, const std::vector<Real>& wanted) {
  REQUIRE(got.size() == wanted.size());
  double worst = 0;
  for (std::size_t i = 0; i < got.size(); ++i)
    worst = std::max(worst, std::fabs((wanted[i] - got[i]).to_double()) / (1 + std::fabs(got[i])));
  CHECK(worst < 1e-14);
}

Tensor tensor_of(DType dtype, const Shape& shape, std::vector<double> values = {}) {
  values.resize(element_count(shape));
  return Tensor::from_values({dtype, shape}, values);
}

// The refusal of a case's inputs, once some of them and of its parameters are replaced.
std::string refusal_with(const char* id, const TensorMap& changes, const Values& parameters = {}) {
  const Problem problem = problem_of(id);
  ProblemRequest request{changes, problem.parameters};
  request.inputs.insert(problem.inputs.begin(), problem.inputs.end());
  request.parameters.update(parameters);
  return refusal_of([&] { make_problem(*problem.op, request); });
}

Verdict route(const std::vector<double>& logits, const std::vector<double>& ids,
              const Values& parameters = {}) {
  std::vector<double> weights;
  for (const double id : ids)
    weights.push_back(1 / (1 + std::exp(-logits[static_cast<Index>(id) % logits.size()])));
  Values all{{"scoring", "sigmoid"}};
  all.update(parameters);
  return check(find_op("moe_route"), {{"logits", tensor_of(DType::F32, {1, std::ssize(logits)}, logits)}},
               {{"ids", tensor_of(DType::I64, {1, std::ssize(ids)}, ids)},
                {"weights", tensor_of(DType::F32, {1, std::ssize(ids)}, weights)}},
               all);
}

TEST_CASE("rope agrees with MPFR") {
  for (const bool interleaved : {false, true}) {
    const Problem problem = problem_of(std::string("rope/f32/tokens=70,heads=3,d=14,r=10,interleaved=") +
                                       (interleaved ? "1" : "0"));
    const std::vector<double> x = problem.input("x").values(), table = problem.input("cos_sin").values();
    const std::vector<Index> positions = problem.input("positions").integers();
    std::vector<Real> y(x.begin(), x.end());
    for (Index row = 0; row < 70 * 3; ++row) {
      for (Index i = 0; i < 5; ++i) {
        const Index a = row * 14 + (interleaved ? 2 * i : i), b = a + (interleaved ? 1 : 5);
        const Real cos = table[positions[row / 3] * 10 + i], sin = table[positions[row / 3] * 10 + 5 + i];
        y[a] = cos * x[a] - sin * x[b];
        y[b] = cos * x[b] + sin * x[a];
      }
    }
    check_close(exact_outputs(problem)["y"], y);
  }
}

TEST_CASE("each convention of rope knows its output to the bit, and explains no other's") {
  const Problem problem = problem_of("rope/bf16/tokens=8,heads=4,d=64,dtype.cos_sin=bf16");
  for (const Behaviour& convention : problem.op->conventions) {
    const Verdict verdict = judge_values(problem, exact_outputs(problem, {convention.name}));
    CHECK(verdict.conventions == std::vector{convention.name});
    CHECK(verdict.outputs.front().single_legal > 0.999 * 8 * 4 * 64);
    CHECK(verdict.cost.empty() == (convention.name == "round-once"));
  }
}

TEST_CASE("in a fused multiply-add in 16 bits, a term too small for f64 breaks a tie") {
  // 1.625 · 0.390625 is halfway between these two, and the lower is even.
  constexpr double kBelow = 0.6328125, kAbove = 0.63671875;
  // The second pair shows that ties go to even.
  const auto passes = [](double partner, double first) {
    const TensorMap inputs{{"x", tensor_of(DType::BF16, {1, 1, 4}, {1.625, 1.625, partner, 0})},
                           {"cos_sin", tensor_of(DType::BF16, {1, 4}, {0.390625, 0.390625, 0.5, 0.5})},
                           {"positions", tensor_of(DType::I32, {1})}};
    const Tensor y = tensor_of(DType::BF16, {1, 1, 4}, {first, kBelow, 0.8125, 0.8125});
    return check(find_op("rope"), inputs, {{"y", y}}, {}).ok();
  };
  CHECK(passes(-0x1p-100, kAbove));
  CHECK(passes(-0x1p-100, kBelow));
  CHECK_FALSE(passes(0x1p-100, kAbove));
  CHECK_FALSE(passes(0, kAbove));
}

TEST_CASE("causal_conv1d agrees with MPFR on each sequence alone") {
  const Problem problem = problem_of("causal_conv1d/f32/len=2+0+700+1+5,channels=5,activation=silu");
  const Tensor &x = problem.input("x"), &weight = problem.input("weight");
  const std::vector<Index> bounds = problem.input("cu_seqlens").integers();
  std::vector<Real> y(x.size());
  std::vector<double> states;
  for (Index b = 0; b < 5; ++b) {
    for (Index c = 0; c < 5; ++c) {
      std::vector<double> line = problem.input("initial_state").values((b * 5 + c) * 3, 3);
      for (Index token = bounds[b]; token < bounds[b + 1]; ++token) {
        line.push_back(x.at(token * 5 + c));
        Real sum = problem.input("bias").at(c);
        for (Index j = 0; j < 4; ++j) sum += Real(weight.at(c * 4 + j)) * line[line.size() - 4 + j];
        y[token * 5 + c] = sum / (1 + exp(-sum));
      }
      states.insert(states.end(), line.end() - 3, line.end());
    }
  }
  OutputValues exact = exact_outputs(problem);
  check_close(exact["y"], y);
  CHECK(exact["final_state"] == states);
}

TEST_CASE("moe_route agrees with MPFR") {
  for (const std::string scoring : {"softmax", "sigmoid", "sqrt-softplus"}) {
    const Problem problem = problem_of(
        "moe_route/f32/"
        "tokens=50,experts=24,k=5,groups=4,top_groups=2,renormalise=1,factor=2.5,with=bias,scoring=" +
        scoring);
    std::vector<double> ids;
    std::vector<Real> weights;
    for (Index token = 0; token < 50; ++token) {
      std::vector<Real> scores;
      Real total, chosen;
      const std::vector<double> logits = problem.input("logits").values(token * 24, 24);
      for (const Real x : logits) total += exp(x);
      for (const Real x : logits)
        scores.push_back(scoring == "softmax"   ? exp(x) / total
                         : scoring == "sigmoid" ? 1 / (1 + exp(-x))
                                                : sqrt(log1p(exp(x))));
      const auto key = [&](Index e) { return scores[e].to_double() + problem.input("bias").at(e); };
      std::vector<Index> order(24), groups{0, 1, 2, 3};
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, std::greater(), key);
      std::vector<double> merits(4), counted(4);
      for (const Index e : order) merits[e / 6] += ++counted[e / 6] <= 2 ? key(e) : 0;
      std::ranges::sort(groups, std::greater(), [&](Index g) { return merits[g]; });
      std::erase_if(order, [&](Index e) { return e / 6 != groups[0] && e / 6 != groups[1]; });
      order.resize(5);
      for (const Index e : order) chosen += scores[e];
      for (const Index e : order) weights.push_back(scores[e] / chosen * 2.5);
      ids.insert(ids.end(), order.begin(), order.end());
    }
    OutputValues exact = exact_outputs(problem);
    CHECK(exact["ids"] == ids);
    check_close(exact["weights"], weights);
  }
}

TEST_CASE("any order and either side of a tie are right, and a wrong choice says why") {
  const std::vector<double> logits{1, 3, 0, 1, -2, 2.5, 1, 1.00001};
  CHECK(route(logits, {5, 7, 1}).ok());
  for (const double tied : {0, 3, 6}) CHECK(route(logits, {tied, 7, 1, 5}).ok());
  CHECK_MENTIONS(route(logits, {5, 3, 1}).diagnosis, "should have expert 7 in place of expert 3");
  CHECK_MENTIONS(route(logits, {5, 3, 1}).diagnosis, "2e-06 more");
  CHECK_MENTIONS(route(logits, {1, 5, 1}).diagnosis, "takes expert 1 twice");
  CHECK_MENTIONS(route(logits, {1, 5, 0x1p32 + 7}).diagnosis, "the id 4294967303, which is out of range");

  const Values three_of_four{{"groups", "4"}, {"top_groups", "3"}};
  CHECK(route(logits, {1, 5, 7, 0}, three_of_four).ok());
  CHECK_MENTIONS(route(logits, {1, 5, 7, 3}, three_of_four).diagnosis, "from 4 groups");
  CHECK_MENTIONS(route(logits, {1, 5, 3, 0}, three_of_four).diagnosis,
                 "group 1, which should have been dropped");
}

TEST_CASE("a group that only may have been kept does not count against a choice") {
  const Values two_of_three{{"groups", "3"}, {"top_groups", "2"}};
  const std::vector<double> logits{5, -1, 2, 1.5, 2, 0};
  CHECK(route(logits, {0, 2, 3}, two_of_three).ok());
  CHECK(route(logits, {0, 4, 5}, two_of_three).ok());
  CHECK(route(logits, {0, 4, 1}, two_of_three).failed());
  CHECK(route(logits, {0, 2, 4}, two_of_three).failed());
}

TEST_CASE("bad inputs are refused, with the tensor and the rule") {
  const char *rope = "rope/tokens=2,d=8,context=5", *convolution = "causal_conv1d/len=2+3,channels=6",
             *routing = "moe_route/experts=12,k=4";
  const auto positions = [&](double last) {
    return refusal_with(rope, {{"positions", tensor_of(DType::I64, {2}, {0, last})}});
  };
  CHECK(positions(4) == "(accepted)");
  CHECK_MENTIONS(positions(5), "positions[1] = 5 is out of range: cos_sin [5, 8] has 5 rows");
  CHECK_MENTIONS(positions(-1), "positions[1] = -1 is out of range");
  CHECK_MENTIONS(positions(0x1p32), "positions[1] = 4294967296 is out of range");
  for (const Index columns : {7, 16})
    CHECK_MENTIONS(refusal_with(rope, {{"cos_sin", tensor_of(DType::F32, {5, columns})}}), "R must be even");

  const auto bounds = [&](const std::vector<double>& values) {
    return refusal_with(convolution, {{"cu_seqlens", tensor_of(DType::I32, {3}, values)}});
  };
  CHECK_MENTIONS(bounds({0, 4, 3}), "must not decrease, but cu_seqlens[2] = 3 follows 4");
  CHECK_MENTIONS(bounds({1, 2, 5}), "cu_seqlens must begin with 0");
  CHECK_MENTIONS(bounds({0, 2, 6}), "cu_seqlens ends at 6, past the 5 tokens");
  for (const Shape& shape : {Shape{2, 6, 2}, Shape{2, 3, 5}}) {
    CHECK_MENTIONS(refusal_with(convolution, {{"initial_state", tensor_of(DType::BF16, shape)}}),
                   "initial_state " + format_shape(shape) + " must be [batch, C, S]");
  }

  CHECK_MENTIONS(refusal_with(routing, {}, {{"groups", "5"}}), "groups = 5 must divide the 12 experts");
  CHECK_MENTIONS(refusal_with(routing, {}, {{"top_groups", "2"}}), "must not exceed groups = 1");
  CHECK_MENTIONS(refusal_with(routing, {}, {{"groups", "4"}}), "k is 4, but ids must hold from 1 to 3");
  CHECK_MENTIONS(refusal_of([] {
                   make_problem(find_op("moe_route"), {{{"logits", tensor_of(DType::F32, {2, 4})}}});
                 }),
                 "needs the parameter k");
}

TEST_CASE("every listed case can be built") {
  for (const Op* op : select_ops({"layer"})) {
    for (const Case& c : list_cases(*op, Suite::Full)) {
      INFO(c.id());
      CHECK(instantiate(c, 0).bytes() > 0);
    }
  }
}

}  // namespace
}  // namespace kassay::test
