// The checks that need no tolerance, each tripped by a host kernel that is otherwise right.
#include "kassay/harness/run_job.h"

#include <doctest/doctest.h>

#include "kassay/compare/report/json.h"
#include "kassay/harness/overlap.h"
#include "kassay/harness/shrink.h"
#include "silu_kernels.h"
#include "support/errors.h"

namespace kassay::test {
namespace {

TEST_CASE("a right kernel passes in every placement") {
  for (const char* settings :
       {"", ",pad=3", ",offset=1", ",inplace=1", ",calls=4,delay=10", ",graph=1", ",stride.y=1073741832"}) {
    const CaseResult result = run(settings, right, {.flags = KASSAY_MAY_ALIAS | KASSAY_CAPTURABLE});
    INFO(settings, " ", result.reason());
    CHECK(result.status == Status::Pass);
  }
  CHECK(run(",pad=3", right, {.inplace = {{"y", "x"}}}).status == Status::Pass);
}

TEST_CASE("a kernel gets only the calls that it declares") {
  CHECK_MENTIONS(run(",inplace=1", right).skip_reason, "in place");
  CHECK_MENTIONS(run(",graph=1", right).skip_reason, "capturable");
  const auto decline = [](const kassay_call& call, kassay_plan&) {
    return kassay_refuse(&call, KASSAY_DECLINED, "n is odd");
  };
  CHECK(run("", right, {.plan = decline}).skip_reason == "the kernel declined: n is odd");
}

TEST_CASE("stray writes are placed") {
  const auto reason = [](const char* settings, const Body& more) {
    return run(settings, and_then(more)).reason();
  };
  CHECK_MENTIONS(reason("", [](auto&, auto& y) { y(4, 41) = 1; }),
                 "guard: the kernel wrote 16 bytes past the end of y");
  CHECK_MENTIONS(reason("", [](auto&, auto& y) { y(0, -1) = 1; }),
                 "guard: the kernel wrote 4 bytes before the start of y");
  CHECK_MENTIONS(reason(",pad=3", [](auto& x, auto& y) { y(2, 37) = x(2, 37); }), "the gap after y[2, 36]");
  CHECK_MENTIONS(reason("", [](auto& x, auto&) { x(1, 2) = 0; }),
                 "input: the kernel overwrote its input x[1, 2]");
}

TEST_CASE("unwritten elements are told from wrong ones") {
  const CaseResult result = run("", [](auto& x, auto& y) { silu(x, y, x.rows - 1); });
  CHECK(result.reason() == "unwritten: y[4, 0] was never written; 37 of 185 elements were not");
}

TEST_CASE("reading unused memory fails, even through a factor of zero") {
  CHECK(run(",pad=1", and_then([](auto& x, auto& y) { y(1, 0) += 0 * x(1, 37); }))
            .verdict.findings.at(0)
            .test == "poison");
}

TEST_CASE("bits may differ between runs only if the kernel says so") {
  int runs = 0;
  const Body wobbly =
      and_then([&runs](auto&, auto& y) { y(0, 0) *= 1 + static_cast<float>(runs++ % 3 - 1) * 0x1p-23F; });
  CHECK(run("", wobbly).verdict.findings.at(0).test == "repeat");
  CHECK(run("", wobbly, {.flags = KASSAY_NONDETERMINISTIC}).status == Status::Pass);
  runs = 0;
  const Body wrong_last = and_then([&runs](auto&, auto& y) { y(0, 0) += ++runs == 3 ? 1 : 0; });
  CHECK(run("", wrong_last, {.flags = KASSAY_NONDETERMINISTIC}).status == Status::Fail);
}

Body caching() {
  return [cache = std::make_shared<std::vector<float>>()](const Matrix& x, const Matrix& y) {
    silu(x, y, x.rows);
    if (cache->empty()) cache->assign(y.data, y.data + y.rows * y.columns);
    std::ranges::copy(*cache, y.data);
  };
}

TEST_CASE("a cached result fails") {
  for (const char* settings : {"", ",calls=3", ",graph=1"})
    CHECK(run(settings, caching(), {.flags = KASSAY_CAPTURABLE}).status == Status::Fail);
  Job named = large_job();
  named.named = true;
  Target verified = target_of(caching()), timed = target_of(caching());
  CHECK(run_job(verified, named).status == Status::Fail);
  CHECK(run_job(timed, large_job(), {.timed = true}).status == Status::Fail);
}

TEST_CASE("a kernel whose bits change only once is told so") {
  int runs = 0;
  const Body tuning = and_then([&runs](auto&, auto& y) { y(0, 0) *= ++runs > 2 ? 1 + 0x1p-23F : 1; });
  CHECK_MENTIONS(run("", tuning).reason(), "Later runs gave the bits of the second");
}

TEST_CASE("a race with two results is not taken for a read of unused memory, nor for tuning") {
  // A bit for each run after the decoy, from the right.
  const auto finding = [](unsigned results) {
    int runs = 0;
    const Body racing = and_then([&](auto&, auto& y) {
      if ((results << 1 >> runs++ & 1) != 0) y(0, 0) *= 1 + 0x1p-23F;
    });
    return run("", racing).verdict.findings.at(0);
  };
  for (const unsigned results : {0b10U, 0b1010U, 0b110U, 0b11110U}) {
    CAPTURE(results);
    CHECK(finding(results).test == "repeat");
    CHECK(finding(results).message.ends_with("1 elements differ"));
  }
  const Body reading = and_then([](auto& x, auto& y) { y(0, 0) *= std::isnan(x(0, 37)) ? 1 : 1 + 0x1p-23F; });
  CHECK(run(",pad=1", reading).verdict.findings.at(0).test == "poison");
}

TEST_CASE("a setting is blamed for differing runs only if they go on differing with it") {
  const auto diagnosis = [](int failing_runs) {
    const Case c = parse_case("silu/f32/m=5,n=37,pad=8");
    const RunCase rerun = [&](const Case& tried, double, const Suspects&) {
      const bool races = tried.id() == c.id() && failing_runs-- > 0;
      int runs = 0;
      Target target = target_of(and_then([&](auto&, auto& y) {
        if (races) y(0, 0) *= 1 + static_cast<float>(runs++ % 3 - 1) * 0x1p-23F;
      }));
      return run_job(target, make_job(tried, 0));
    };
    CaseResult failure = rerun(c, 0, {});
    blame_run_settings(c, failure, rerun, 60);
    return failure.verdict.diagnosis;
  };
  CHECK_MENTIONS(diagnosis(100), "the failure needs strides");
  CHECK(diagnosis(3).empty());
}

TEST_CASE("overlap changes no result") {
  const std::vector<Body> kernels{right, [](auto& x, auto& y) { silu(x, y, x.rows - 1); },
                                  and_then([](auto&, auto& y) { y(7, 7) *= 2; }),
                                  and_then([](auto&, auto& y) { y(0, -1) = 1; })};
  Overlap overlap;
  for (const Body& body : kernels) {
    Target target = target_of(body);
    overlap.generate_ahead(large_job());
    const Job ready = overlap.with_inputs(large_job());
    CHECK(ready.problem(0).input("x").data() != nullptr);
    CHECK(to_json(run_job(target, ready, {.overlap = &overlap})) == to_json(run_job(target, large_job())));
  }
  overlap.generate_ahead(large_job());
  CHECK(overlap.with_inputs(make_job(parse_case("silu/f32/m=301,n=512"), 0)).problem(0).dim("m") == 301);
}

TEST_CASE("a fault in the second run is reported although the first was right") {
  int runs = 0;
  Target target = target_of(and_then([&runs](auto&, auto&) {
    if (++runs == 2) throw device::DeviceError("an illegal address");
  }));
  Overlap overlap;
  CHECK(lost_device(run_job(target, large_job(), {.overlap = &overlap})));
}

TEST_CASE("a benchmark judges what it timed") {
  const Job job = make_job(parse_case("silu/f32/m=64,n=512"), 0);
  Target good = target_of(right), bad = target_of([](auto&x, auto&y) { silu(x, y, x.rows / 2); });
  const CaseResult result = run_job(good, job, {.timed = true});
  CHECK(result.status == Status::Pass);
  CHECK(result.timing.value_or(Timing()).bytes == 64 * 512 * 8);
  CHECK(run_job(bad, job, {.timed = true}).status == Status::Fail);
}

}  // namespace
}  // namespace kassay::test
