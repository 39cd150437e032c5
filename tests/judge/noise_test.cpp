// The statistics on an op of known noise, whose interval is too wide to catch anything.
#include <doctest/doctest.h>

#include "kassay/reference/cases/random.h"
#include "support/oracles.h"

namespace kassay::test {
namespace {

constexpr Index kRows = 96, kColumns = 512;
constexpr double kSigma = 0.01;

struct Noisy {
  Op op{.name = "noisy"};
  Problem problem;
  Expected model;  // what every row has besides its values
  std::vector<double> drift, shifts;

  Noisy(double freedom, Generator x) {
    op.slots = {{"T", {DType::BF16}}};
    op.inputs = {{"x", {"f32"}, {"m", "n"}}};
    op.outputs = {{"y", {"T"}, {"m", "n"}}};
    op.conventions = {{"round-once"}};
    op.oracle = [this, freedom](const Problem& given, const Variant&, const TensorMap&) -> Oracle {
      return {kRows, [this, &given, freedom](Index row, const Sink& sink) {
                const std::vector<double> exact = given.input("x").values(row * kColumns, kColumns);
                const std::vector<double> sigma(kColumns, kSigma);
                IntervalRow y(kColumns);
                y.fill([&](Index i) { return around(exact[i], 1); });
                Expected expected = y.as("y", row * kColumns);
                expected.sigma = sigma;
                expected.freedom = freedom;
                expected.independent = model.independent;
                expected.kinship = model.kinship;
                expected.drift = drift;
                expected.shifts = shifts;
                sink(expected);
              }};
    };
    problem = make_problem(
        op, {{{"x", Tensor::generated({DType::F32, {kRows, kColumns}}, std::move(x)).materialised()}}});
  }

  // The names of the tests that fail when error(i, exact), in units of σ, is added.
  template <class Error>
  std::string failures(Error error, bool statistics = true) const {
    std::vector<double> y = problem.input("x").values();
    for (Index i = 0; i < std::ssize(y); ++i) y[i] += kSigma * error(i, y[i]);
    std::string tests;
    for (const Finding& finding :
         judge_values(problem, {{"y", y}}, {.statistics = statistics, .diagnose = false}).findings)
      tests += finding.test;
    return tests;
  }
};

TEST_CASE("predicted noise passes, however its errors are shared") {
  const Noisy independent(kColumns, normal_values(Random(0)));
  const Noisy shared(1, normal_values(Random(0)));
  const Noisy constant(kColumns, each([](Index) { return 1.0038; }));
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    const Random random(seed);
    CHECK(independent.failures([&](Index i, double) { return random.normal(i); }).empty());
    CHECK(
        shared.failures([&](Index i, double y) { return std::copysign(1, y) * random.normal(i / kColumns); })
            .empty());
    // The oracle claims more freedom than there is, and the judge notices the equal values itself.
    CHECK(constant.failures([&](Index, double) { return random.normal(0); }).empty());
  }
}

TEST_CASE("excess noise, one bad row and a bias each fail by name") {
  const Noisy noisy(kColumns, normal_values(Random(0)));
  const Random random(1);
  CHECK(noisy.failures([&](Index i, double) { return 1.7 * random.normal(i); }) == "noise");
  CHECK(noisy.failures([&](Index i, double) { return (i / kColumns == 40 ? 4 : 1) * random.normal(i); }) ==
        "noise");
  CHECK(noisy.failures([&](Index i, double y) { return random.normal(i) - std::copysign(0.7, y); }) ==
        "bias");
  CHECK(noisy.failures([&](Index i, double) { return 9 * random.normal(i); }, false).empty());
}

TEST_CASE("one element far outside its noise fails, though no mean shows it") {
  const Noisy noisy(kColumns, normal_values(Random(0)));
  const Random random(1);
  CHECK(noisy.failures([&](Index i, double) { return i == 4321 ? 20 : random.normal(i); }) == "outlier");
}

TEST_CASE("the bias that shows shrinks with the number of independent errors, down to the drift") {
  Noisy noisy(kColumns, normal_values(Random(0)));
  const auto biased = [random = Random(1)](Index i, double y) {
    return random.normal(i) + std::copysign(0.12, y);
  };
  CHECK(noisy.failures(biased).empty());
  noisy.model.independent = true;
  CHECK(noisy.failures(biased) == "bias");
  noisy.drift.assign(kColumns, 0.1 * kSigma);
  CHECK(noisy.failures(biased).empty());
}

TEST_CASE("rows of one kinship, and equal values in any rows, count as one error") {
  const auto lined_up = [random = Random(1)](Index i, double y) {
    return 0.5 * random.normal(i) + std::copysign(0.6, y);
  };
  Noisy kin(kColumns, normal_values(Random(0)));
  CHECK(kin.failures(lined_up) == "bias");
  kin.model.kinship = 7;
  CHECK(kin.failures(lined_up).empty());

  Noisy few_values(kColumns,
                   each([](Index i) { return 1 + static_cast<double>(Random(2).below(i, 40)) / 64; }));
  few_values.model.independent = true;
  CHECK(few_values.failures(lined_up).empty());
}

TEST_CASE("a listed shift is no bias, and one beyond all of them is") {
  Noisy noisy(kColumns, normal_values(Random(0)));
  noisy.model.independent = true;
  noisy.shifts = {0, 0.004};
  const auto shifted = [random = Random(1)](double by) {
    return [=](Index i, double y) { return 0.5 * random.normal(i) + by * y / kSigma; };
  };
  CHECK(noisy.failures(shifted(0.004)).empty());
  CHECK(noisy.failures(shifted(-0.004)) == "bias");
}

}  // namespace
}  // namespace kassay::test
