#include <doctest/doctest.h>

#include <algorithm>

#include "../error/trials.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/error/moments/centred.h"
#include "support/errors.h"
#include "support/oracles.h"
#include "support/real.h"

namespace kassay::test {
namespace {

// One group of either op, from its formula.
std::vector<double> group_of(const Problem& p, Index first, Index width) {
  const bool is_gated = p.has("z"), norm_first = is_gated && p.parameters.flag("norm_before_gate");
  const auto gate = [&](Index i) {
    const Real z = p.input("z").at(first + i);
    return (p.parameters.word("activation") == "silu" ? z : Real(1)) / (1 + exp(-z));
  };
  Real mean, squares;
  for (Index i = 0; i < width && !is_gated; ++i)
    mean += Real(p.input("x").at(first + i)) / static_cast<double>(width);
  std::vector<Real> v;
  for (Index i = 0; i < width; ++i) {
    v.push_back((p.input("x").at(first + i) - mean) * (is_gated && !norm_first ? gate(i) : Real(1)));
    squares += v.back() * v.back();
  }
  const Real root = sqrt(squares / static_cast<double>(width) + p.parameters.real("eps"));
  std::vector<double> y;
  for (Index i = 0; i < width; ++i) {
    const Index column = (first + i) % p.dim("n");
    const Real weighted = v[i] / root * (p.has("weight") ? p.input("weight").at(column) : 1);
    y.push_back(
        (norm_first ? weighted * gate(i) : weighted + (p.has("bias") ? p.input("bias").at(column) : 0))
            .to_double());
  }
  return y;
}

TEST_CASE("layernorm and gated_rmsnorm agree with MPFR") {
  for (const char* id :
       {"layernorm/bf16/m=3,n=67", "layernorm/f32/m=14,n=40/large-mean",
        "layernorm/f16/m=7,n=48,without=weight+bias/near-eps", "gated_rmsnorm/bf16/m=3,n=67",
        "gated_rmsnorm/f32/m=5,n=72,group=24,norm_before_gate=1/gates",
        "gated_rmsnorm/f16/m=3,n=72,group=36,activation=sigmoid,without=weight,dtype.x=f32"}) {
    const Problem p = problem_of(id);
    const Index group = p.has("z") ? p.parameters.integer("group") : 0,
                width = group > 0 ? group : p.dim("n");
    const std::vector<Interval> y = expectations(p)["y"];
    for (Index first = 0; first < std::ssize(y); first += width) {
      const std::vector<double> truth = group_of(p, first, width);
      for (Index i = 0; i < width; ++i) {
        INFO(id, " ", first + i);
        REQUIRE(std::fabs(y[first + i].exact - truth[i]) <= 1e-10 * (1 + std::fabs(truth[i])));
        REQUIRE((y[first + i].lo <= truth[i] && truth[i] <= y[first + i].hi));
      }
    }
  }
}

TEST_CASE("their correctly rounded results pass every smoke case, conclusively") {
  for (const Op* op : select_ops({"layernorm", "gated_rmsnorm"})) {
    for (const Case& c : list_cases(*op, Suite::Smoke)) {
      const Problem problem = instantiate(c, 1);
      const Verdict verdict = judge_values(problem, exact_outputs(problem), {.all_conventions = false});
      INFO(c.id(), " ", verdict.reason());
      REQUIRE(verdict.ok());
      if (c.pattern == "normal") CHECK(verdict.outputs.front().outside_domain == 0);
    }
  }
}

TEST_CASE("a group must divide the row, and a bias must fit it") {
  CHECK_MENTIONS(refusal_of([] { problem_of("gated_rmsnorm/n=100,group=64"); }), "group = 64 must divide");
  const Problem p = problem_of("layernorm/m=2,n=8");
  CHECK_MENTIONS(refusal_of([&] {
                   make_problem(*p.op, {{{"x", p.input("x")}, {"bias", p.input("x")}}});
                 }),
                 "bias must have shape [n]");
}

// In one chain for each of `lanes`, which are then added without error.
float mean_in_lanes(const std::vector<double>& x, std::size_t lanes, bool running) {
  double total = 0;
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    float held = 0, count = 0;
    for (std::size_t i = lane; i < x.size(); i += lanes) {
      ++count;
      held += running ? (static_cast<float>(x[i]) - held) / count : static_cast<float>(x[i]);
    }
    total += running ? double{held} * count : held;
  }
  return static_cast<float>(total) / static_cast<float>(x.size());
}

TEST_CASE("centred holds sums and running means, of varied and of equal values") {
  Draws draws("centred");
  Trials varied, equal;
  for (int trial = 0; trial < 300; ++trial) {
    const auto n = static_cast<Index>(draws.size(0, 13));
    const std::vector<double> x = draws.normals(n, DType::F32, draws.number(-2, 12)), same(n, x[0]);
    const Value d = centred(row_of(x), Depth::parallel(n)), zero = centred(row_of(same), Depth::parallel(n));
    for (const std::size_t lanes : {1, 4, 32}) {
      for (const bool running : {false, true}) {
        varied.add(d, static_cast<float>(x[0]) - mean_in_lanes(x, lanes, running));
        equal.add(zero, static_cast<float>(x[0]) - mean_in_lanes(same, lanes, running));
      }
    }
  }
  varied.need(0.2);
  equal.need(0.3);
}

TEST_CASE("centred gives NaN for a row that is not finite, and gives up where squares may overflow") {
  CHECK(state_of(centred(row_of({1, kInfinity}), Depth::parallel(2))[0]) == State::NaN);
  CHECK(state_of(centred(row_of({1, 1e19}), Depth::parallel(2))[0]) == State::Unjudged);
  CHECK(magnitude(centred(row_of({0, 0}), Depth::parallel(2))[0]) == 0);
}

}  // namespace
}  // namespace kassay::test
