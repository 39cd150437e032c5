#include <doctest/doctest.h>

#include <algorithm>

#include "kassay/reference/catalogue.h"
#include "support/oracles.h"
#include "support/real.h"

namespace kassay::test {
namespace {

const std::vector<std::string> kRmsNorms{
    "rmsnorm",      "add_rmsnorm",          "add_rmsnorm_dynamicquant", "add_rmsnorm_smoothquant",
    "head_rmsnorm", "rmsnorm_dynamicquant", "rmsnorm_smoothquant"};

// Every output of the op, from its formula.
OutputValues witness(const Problem& p) {
  const Index n = p.dim("n"), size = p.input("x").size();
  const Index width = p.parameters.has("head_dim") ? p.parameters.integer("head_dim") : n;
  const Tensor& weight = p.input("weight");
  OutputValues truth;
  for (Index first = 0; first < size; first += width) {
    std::vector<Real> v;
    Real squares;
    for (Index i = first; i < first + width; ++i) {
      v.push_back(Real(p.input("x").at(i)) + (p.has("residual") ? p.input("residual").at(i) : 0));
      squares += v.back() * v.back();
      truth["residual_out"].push_back(v.back().to_double());
    }
    const Real root = sqrt(squares / static_cast<double>(width) + p.parameters.real("eps"));
    Real largest;
    for (Index i = 0; i < width; ++i) {
      v[i] =
          v[i] / root * (Real(weight.at((first + i) % weight.size())) + p.parameters.real("weight_offset"));
      truth["y"].push_back(v[i].to_double());
      if (p.has("xscale")) v[i] = v[i] * p.input("xscale").at(i);
      largest = std::max(largest, abs(v[i]));
    }
    if (!p.has("q")) continue;
    const Real scale = std::max(largest / p.parameters.real("qmax"), Real(p.parameters.real("scale_floor")));
    truth["yscale"].push_back(scale.to_double());
    for (const Real& z : v) truth["q"].push_back((z / scale).to_double());
  }
  return truth;
}

void require_agreement(const std::string& id) {
  const Problem problem = problem_of(id);
  const OutputValues truth = witness(problem);
  for (const auto& [name, intervals] : expectations(problem)) {
    for (std::size_t i = 0; i < intervals.size(); ++i) {
      const double value = truth.at(name).at(i), slack = 1e-13 * std::fabs(value);
      INFO(id, " ", name, " ", i);
      REQUIRE(std::fabs(intervals[i].exact - value) <= slack);
      REQUIRE(intervals[i].lo <= value + slack);
      REQUIRE(intervals[i].hi >= value - slack);
    }
  }
}

TEST_CASE("every RMSNorm agrees with MPFR") {
  for (const Op* op : select_ops(kRmsNorms)) {
    std::string more = op->name == "head_rmsnorm" ? ",head_dim=24" : "";
    if (op->find_tensor("q") != nullptr) more = ",with=y,qmax=100,scale_floor=0.01";
    require_agreement(op->name + "/bf16/m=3,n=72" + more + "/normal");
    require_agreement(op->name + "/f16/m=7,n=48,weight_offset=1,dtype.weight=f32" + more + "/near-eps");
  }
  require_agreement("add_rmsnorm/f32/m=3,n=1100/outliers");
  require_agreement("head_rmsnorm/f32/m=3,n=240,head_dim=80,shared_weight=1/normal");
  require_agreement("add_rmsnorm_smoothquant/bf16-e4m3fnuz/m=3,n=67/dominant");
}

TEST_CASE("the correctly rounded result passes every smoke case, and few others would") {
  for (const Op* op : select_ops(kRmsNorms)) {
    for (const Case& c : list_cases(*op, Suite::Smoke)) {
      const Problem problem = instantiate(c, 1);
      const Verdict verdict = judge_values(problem, exact_outputs(problem), {.all_conventions = false});
      INFO(c.id(), " ", verdict.reason());
      REQUIRE(verdict.ok());
      for (const OutputFigures& output : verdict.outputs) {
        CHECK_FALSE(output.weak());
        if (c.pattern != "normal") continue;
        CHECK(output.outside_domain == 0);
        if (c.dtypes.front() == DType::BF16 && output.judged > 1000 && problem.dim("n") <= 16384)
          CHECK(output.single_legal > 0.98 * static_cast<double>(output.judged));
      }
    }
  }
}

TEST_CASE("the exact value lies in its interval under every convention and allowance") {
  const Op& op = find_op("add_rmsnorm_smoothquant");
  for (const char* rest :
       {"bf16-i8/m=210,n=8,with=y/magnitudes", "f16-e4m3fn/m=16,n=24,dtype.yscale=f16/zeros"}) {
    const Problem problem = instantiate(parse_case(op, rest), 2);
    for (const Behaviour& convention : op.conventions) {
      for (const char* allowance : {"", "mixed", "stepwise"}) {
        for (const auto& [name, intervals] : expectations(problem, {convention.name, {allowance}})) {
          INFO(rest, " ", convention.name, " ", allowance, " ", name);
          CHECK(
              std::ranges::all_of(intervals, [](Interval x) { return x.lo <= x.exact && x.exact <= x.hi; }));
        }
      }
    }
  }
}

TEST_CASE("each convention's result is explained by that convention alone") {
  const Problem problem = problem_of("add_rmsnorm_smoothquant/bf16-i8/m=8,n=1024/normal");
  REQUIRE(problem.op->conventions.size() == 9);
  for (const Behaviour& convention : problem.op->conventions) {
    const Verdict verdict = judge_values(problem, exact_outputs(problem, {convention.name}));
    CHECK(verdict.conventions == std::vector{convention.name});
  }
}

TEST_CASE("the bound exposes a divisor of n - 1 and a 16-bit mean square at production widths") {
  for (const char* id : {"rmsnorm/bf16/m=4,n=8192", "rmsnorm/f16/m=4,n=16384", "add_rmsnorm/f32/m=1,n=16384",
                         "add_rmsnorm_smoothquant/bf16-i8/m=1,n=8192"}) {
    const Problem problem = problem_of(id);
    for (const char* bug : {"divisor-n-minus-1", "mean-square-16-bit"}) {
      INFO(id, " ", bug);
      CHECK_FALSE(
          judge_values(problem, exact_outputs(problem, {"round-once", {bug}}), {.diagnose = false}).ok());
    }
  }
}

TEST_CASE("heads are normalised as rows are") {
  const Problem heads = problem_of("head_rmsnorm/bf16/m=5,n=288,head_dim=96,shared_weight=1");
  const TensorMap inputs{{"x", heads.input("x").viewed_as({DType::BF16, {15, 96}})},
                         {"weight", heads.input("weight")}};
  CHECK(exact_outputs(make_problem(find_op("rmsnorm"), {inputs, {{"eps", "1e-5"}}})) == exact_outputs(heads));
}

TEST_CASE("x of shape [tokens, heads, head_dim] takes a weight for each head") {
  const Problem flat = problem_of("head_rmsnorm/bf16/m=5,n=288,head_dim=96");
  const TensorMap inputs{{"x", flat.input("x").viewed_as({DType::BF16, {5, 3, 96}})},
                         {"weight", flat.input("weight").viewed_as({DType::BF16, {3, 96}})}};
  CHECK(exact_outputs(make_problem(*flat.op, {inputs, flat.parameters})) == exact_outputs(flat));
}

}  // namespace
}  // namespace kassay::test
