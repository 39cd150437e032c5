// No call and no byte of a case goes unseen.
#include <doctest/doctest.h>

#include "silu_kernels.h"
#include "support/errors.h"

namespace kassay::test {
namespace {

// A right kernel that does something more the first time, as one does that tunes itself.
Body at_first(const Body& more) {
  return and_then([more, called = std::make_shared<bool>(false)](const Matrix& x, const Matrix& y) {
    if (!std::exchange(*called, true)) more(x, y);
  });
}

const std::vector<Body> kSlips{[](auto&, auto& y) { y(1, 1) *= 2; }, [](auto&, auto& y) { y(0, -1) = 1; },
                               [](auto& x, auto&) { x(1, 2) = 0; }};

TEST_CASE("the first call is judged, with its guard zones and its inputs") {
  for (const Body& slip : kSlips) {
    for (const char* settings : {"", ",calls=3", ",graph=1", ",delay=10"}) {
      INFO(std::string(settings));
      CHECK_MENTIONS(run(settings, at_first(slip), {.flags = KASSAY_CAPTURABLE}).reason(), "first call");
    }
    for (const bool timed : {false, true}) {
      for (const std::uint32_t flags : {0U, std::uint32_t{KASSAY_NONDETERMINISTIC}}) {
        Target target = target_of(at_first(slip), {.flags = flags});
        CHECK_MENTIONS(run_job(target, large_job(), {.timed = timed}).reason(), "first call");
      }
    }
  }
}

TEST_CASE("a cause that a later, right call rules out is not named") {
  const Body quick_gelu = [](const Matrix& x, const Matrix& y) {
    for (Index i = 0; i < x.rows; ++i) {
      for (Index j = 0; j < x.columns; ++j) y(i, j) = x(i, j) / (1 + std::exp(-1.702F * x(i, j)));
    }
  };
  CHECK_MENTIONS(run("", quick_gelu).verdict.diagnosis, "Matches");
  const std::string once = run("", at_first(quick_gelu)).verdict.diagnosis;
  CHECK(once.find("a later call rules it out") != std::string::npos);
  CHECK(once.find("Matches") == std::string::npos);
}

TEST_CASE("declining later undoes no wrong call") {
  Target target = target_of(and_then(kSlips.front()));
  Kernel& kernel = target.kernels.by_op.at("silu");
  kernel.run = [wrong = kernel.run, calls = 0](const KernelCall& call) mutable {
    return ++calls == 1 ? wrong(call) : kassay_refuse(&call, KASSAY_DECLINED, "no more");
  };
  CHECK(run_job(target, make_job(parse_case("silu/f32/m=5,n=37"), 0)).status == Status::Fail);
}

constexpr Index kLongStride = Index{1} << 25;

CaseResult run_sparse(const Body& body, const RunOptions& options, const std::string& more = "") {
  Target target = target_of(body, {.flags = KASSAY_CAPTURABLE});
  const std::string id = "silu/f32/m=2,n=37,stride.y=" + std::to_string(kLongStride) + more;
  return run_job(target, make_job(parse_case(id), 0), options);
}

TEST_CASE("a write in the middle of a long gap fails, unless the result says that gaps were sampled") {
  const Body stray = [](auto&, auto& y) { y(0, kLongStride / 3) = 0; };
  for (const bool timed : {false, true}) {
    for (const Body& body : {and_then(stray), at_first(stray)})
      CHECK_MENTIONS(run_sparse(body, {.timed = timed}).reason(), "the gap after y[0, 36]");
    const CaseResult whole = run_sparse(right, {.timed = timed});
    CHECK(whole.status == Status::Pass);
    CHECK_FALSE(whole.verdict.gaps_sampled);
    const RunOptions sampled{.judging = {.sampling = Sampling::Large}, .timed = timed};
    CHECK(run_sparse(right, sampled).verdict.gaps_sampled);
    CHECK(run_sparse(and_then([](auto&, auto& y) { y(1, -1) = 0; }), sampled).status == Status::Fail);
  }
  for (const char* queued : {",calls=2", ",graph=1"})
    CHECK(run_sparse(and_then(stray), {}, queued).status == Status::Fail);
}

}  // namespace
}  // namespace kassay::test
