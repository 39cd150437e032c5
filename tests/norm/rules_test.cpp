// What is legal at the edges, what is refused, and what the presets set.
#include <doctest/doctest.h>

#include <algorithm>

#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "support/oracles.h"

namespace kassay::test {
namespace {

using Row = std::vector<double>;

Tensor vector_of(const Row& values, DType dtype = DType::BF16) {
  return Tensor::from_values({dtype, {std::ssize(values)}}, values);
}

// One row, with unit weights.
Problem row_problem(const char* op, const Row& x, const char* eps = "1e-5", const DTypeMap& dtypes = {}) {
  const TensorMap inputs{{"x", vector_of(x)}, {"weight", vector_of(Row(x.size(), 1))}};
  return make_problem(find_op(op), {.inputs = inputs, .parameters = {{"eps", eps}}, .dtypes = dtypes});
}

bool passes(const Problem& problem, const OutputValues& outputs) {
  return judge_values(problem, outputs, {.diagnose = false}).ok();
}

std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

TEST_CASE("non-finite rows") {
  const Problem nan = row_problem("rmsnorm", {1, kNaN});
  CHECK(passes(nan, {{"y", {kNaN, kNaN}}}));
  CHECK_FALSE(passes(nan, {{"y", {0, kNaN}}}));

  const Problem infinite = row_problem("rmsnorm", {1, kInfinity});
  CHECK(passes(infinite, {{"y", {0, kNaN}}}));
  CHECK(passes(infinite, {{"y", {kNaN, kNaN}}}));
  CHECK_FALSE(passes(infinite, {{"y", {0, kInfinity}}}));

  const Problem fp8 = row_problem("rmsnorm_dynamicquant", {1, kNaN}, "1e-5", {{"Q", DType::E4M3FN}});
  CHECK(passes(fp8, {{"q", {kNaN, kNaN}}, {"yscale", {0}}}));
  // Beside a NaN scale any code is right, which leaves nothing to judge.
  CHECK(judge_values(fp8, {{"q", {0, 0}}, {"yscale", {kNaN}}}).status() == "inconclusive");
  CHECK_FALSE(passes(fp8, {{"q", {448, 448}}, {"yscale", {0}}}));
}

TEST_CASE("squares that overflow fp32 are outside the domain") {
  const Problem problem = row_problem("rmsnorm", {1, 1e30});
  CHECK(judge_values(problem, {{"y", {0, 0}}}).outputs.front().outside_domain == 2);
}

TEST_CASE("a zero row gives zeros, and any finite scale") {
  CHECK_FALSE(passes(row_problem("rmsnorm", {0, 0}), {{"y", {kNaN, kNaN}}}));
  CHECK(passes(row_problem("rmsnorm", {0, 0}, "0"), {{"y", {kNaN, kNaN}}}));
  const Problem problem = row_problem("rmsnorm_dynamicquant", {0, 0}, "1e-5", {{"Q", DType::E4M3FN}});
  for (const double scale : {0.0, 1e-10, 1.0}) CHECK(passes(problem, {{"q", {0, 0}}, {"yscale", {scale}}}));
  CHECK_FALSE(passes(problem, {{"q", {0, 0}}, {"yscale", {kNaN}}}));
  CHECK_FALSE(passes(problem, {{"q", {kNaN, kNaN}}, {"yscale", {0}}}));
}

TEST_CASE("a 16-bit scale is applied as stored or unrounded, but in one way for a row") {
  const Problem problem = problem_of("rmsnorm_dynamicquant/bf16-i8/m=1,n=4096,dtype.yscale=bf16");
  const OutputValues unrounded = exact_outputs(problem);
  const double scale = unrounded.at("yscale").front();
  OutputValues stored = unrounded, both = unrounded;
  for (double& code : stored["q"]) code *= scale / round_to(DType::BF16, scale);
  std::copy_n(stored["q"].begin(), 2048, both["q"].begin());
  CHECK(passes(problem, unrounded));
  CHECK(passes(problem, stored));
  CHECK_FALSE(passes(problem, both));
}

TEST_CASE("mixed passes only when it is allowed") {
  const Problem problem = problem_of("add_rmsnorm/bf16/m=1,n=4096");
  OutputValues outputs = exact_outputs(problem);
  std::copy_n(exact_outputs(problem, {"round-norm"}).at("y").begin(), 2048, outputs["y"].begin());
  CHECK_FALSE(passes(problem, outputs));
  CHECK(judge_values(problem, outputs, {.policy = {"", {"mixed"}}}).ok());
  CHECK(judge_values(problem, outputs, {.policy = {"aiter-2026"}}).ok());
}

TEST_CASE("bad problems are refused with the tensor and the rule") {
  const auto of_case = [](const char* id) { return refusal([id] { problem_of(id); }); };
  CHECK(of_case("head_rmsnorm/bf16/n=100,head_dim=96") ==
        "x has rows of 100 elements, which head_dim = 96 must divide");
  CHECK(of_case("rmsnorm/bf16/m=1,n=2000000") ==
        "x has rows of 2000000 elements, but a norm takes from 1 to 1048576");
  CHECK(of_case("rmsnorm_dynamicquant/bf16-i8/qmax=128") == "qmax is 128, but i8 ends at 127");
  CHECK(refusal([] { row_problem("rmsnorm", {}); }) ==
        "x has rows of 0 elements, but a norm takes from 1 to 1048576");

  const TensorMap inputs{{"x", vector_of(Row(8, 1))}, {"weight", vector_of(Row(3, 1))}};
  CHECK(refusal([&] {
          make_problem(find_op("head_rmsnorm"), {inputs, {{"eps", "0"}, {"head_dim", "4"}}});
        }) == "weight has 3 elements, but needs one for each column of x (8) or of a head (4)");
  CHECK(refusal([&] { make_problem(find_op("rmsnorm"), {inputs}); }) == "rmsnorm needs the parameter eps");
}

TEST_CASE("no rows make no blocks") {
  const TensorMap inputs{{"x", Tensor::from_values({DType::BF16, {0, 2}}, {})},
                         {"weight", vector_of({1, 1})}};
  CHECK(expectations(make_problem(find_op("rmsnorm"), {inputs, {{"eps", "0"}}})).at("y").empty());
}

TEST_CASE("presets") {
  using Names = std::vector<std::string>;
  const auto rules = [](const char* library, const char* id) {
    return resolve_policy({library}, problem_of(id));
  };
  CHECK(rules("vllm", "add_rmsnorm/bf16").conventions == Names{"round-sum-norm", "round-sum"});
  CHECK(rules("vllm", "rmsnorm/bf16").conventions == Names{"round-norm", "round-once"});
  CHECK(rules("ck", "rmsnorm/bf16").allow == Names{"truncate"});
  CHECK(rules("ck", "rmsnorm/f16").allow.empty());
  CHECK(rules("aiter-2025", "rmsnorm_smoothquant/f16-i8").allow == Names{"truncate"});
  CHECK(rules("aiter-2026", "rmsnorm_smoothquant").parameters.flag("y_after_xscale"));

  const Rules vllm = rules("vllm", "add_rmsnorm_dynamicquant/bf16-e4m3fnuz");
  CHECK(vllm.conventions == Names{"round-norm-y"});
  CHECK(vllm.parameters.real("qmax") == 224);
  CHECK(vllm.parameters.real("scale_floor") == 1.0 / (512 * 224));
}

}  // namespace
}  // namespace kassay::test
