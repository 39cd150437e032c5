// What is a skip, what is the kernel's failure, and what is not its fault.
#include <doctest/doctest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "kassay/harness/plan/plan.h"
#include "kassay/harness/process/worker.h"
#include "silu_kernels.h"
#include "support/errors.h"

namespace kassay::test {
namespace {

CaseResult run_with_plan(const std::function<kassay_status(const kassay_call&, kassay_plan&)>& plan) {
  return run("", right, {.plan = plan});
}

TEST_CASE("a decline needs a reason") {
  for (const char* reason : {"", " \n"}) {
    const CaseResult result = run_with_plan(
        [&](const kassay_call& call, kassay_plan&) { return kassay_refuse(&call, KASSAY_DECLINED, reason); });
    CHECK(result.status == Status::Fail);
  }
}

TEST_CASE("a kernel cannot decline what it has run") {
  Target target = target_of(right);
  Kernel& kernel = target.kernels.by_op.at("silu");
  kernel.run = [inner = kernel.run, calls = 0](const KernelCall& call) mutable {
    return ++calls == 1 ? inner(call) : kassay_refuse(&call, KASSAY_DECLINED, "no more");
  };
  CHECK_MENTIONS(run_job(target, large_job()).verdict.reason(), "and then declined them: no more");
}

TEST_CASE("an absurd request for memory is the kernel's failure") {
  for (const std::int64_t bytes : {std::int64_t{-1}, std::int64_t{-4096}, std::int64_t{1} << 45}) {
    for (const auto field : {&kassay_plan::workspace_bytes, &kassay_plan::peer_bytes}) {
      const CaseResult result = run_with_plan([&](const kassay_call&, kassay_plan& needs) {
        needs.*field = bytes;
        return KASSAY_OK;
      });
      CHECK_MENTIONS(result.verdict.reason(), "its plan asks for");
    }
  }
}

TEST_CASE("a kernel with no code for the card fails no case, and passes none") {
  const CaseResult result = run_with_plan([](const kassay_call& call, kassay_plan&) {
    return kassay_refuse(&call, KASSAY_FAILED, "no kernel image is available for execution on the device");
  });
  CHECK_MENTIONS(result.skip_reason, "rebuild it");
  CHECK(exit_status(Report{.cases = {run("", right), result}}) == kNothingVerified);
  CHECK(outcome_of({Mishap::Kind::DeviceError, "launching a kernel: invalid device function", Stage::Kernel})
            .status == Status::Skip);
}

TEST_CASE("flushed subnormals are no fault of a kernel on gfx90a, and only there") {
  for (const std::string architecture : {"gfx90a", "gfx942"}) {
    Target target = target_of(right);
    const_cast<device::DeviceInfo&>(target.device->info()).architecture = architecture;
    RankGroup group(nullptr);
    const Job job = large_job();
    CHECK(make_plan(job, target, group, {}).judging.policy.allow ==
          (architecture == "gfx90a" ? std::vector<std::string>{"flush-subnormals"}
                                    : std::vector<std::string>{}));
  }
}

TEST_CASE("a worker leaves no core files") {
  rlimit limit{};
  getrlimit(RLIMIT_CORE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  setrlimit(RLIMIT_CORE, &raised);
  Job job = large_job();
  job.problem = [](Index) -> Problem {
    rlimit own{};
    getrlimit(RLIMIT_CORE, &own);
    throw Skipped(std::to_string(own.rlim_cur));
  };
  Worker worker(
      {.open = [] { return target_of(right); }, .jobs = [&](const TargetInfo&) { return std::vector{job}; }});
  CHECK(worker.run(0).skip_reason == "0");
  setrlimit(RLIMIT_CORE, &limit);
}

void check_blamed_on_kassay(const CaseResult& result) {
  CHECK(result.blame == "kassay");
  CHECK_MENTIONS(result.skip_reason, "a bug in kassay, not in the kernel");
  const Report report{.cases = {run("", right), result}};
  CHECK(exit_status(report) == kNothingVerified);
}

TEST_CASE("an exception in kassay's own work is no failure of the kernel, and no pass") {
  Target target = target_of(right);
  const auto inspect = [](const JudgedCall&, CaseResult&) { throw std::logic_error("planted"); };
  check_blamed_on_kassay(run_job(target, large_job(), {.inspectors = {inspect}}));
}

// The child uses no OpenMP, which would not have survived the fork.
TEST_CASE("a crash or a hang in kassay's own work costs one case, and says whose it is") {
  const auto job_that = [](void (*go_wrong)()) {
    Job job = large_job();
    job.problem = [go_wrong](Index) -> Problem {
      go_wrong();
      throw Skipped("it came through");
    };
    return job;
  };
  const auto jobs = [&](const TargetInfo&) {
    return std::vector{job_that([] {
                         std::signal(SIGABRT, SIG_DFL);  // doctest's handler would report it.
                         std::abort();
                       }),
                       job_that([] { pause(); }), job_that([] { raise(SIGKILL); }), job_that([] {})};
  };
  Worker worker({.open = [] { return target_of(right); }, .jobs = jobs, .patience = 3});
  const CaseResult crash = worker.run(0), hang = worker.run(1);
  check_blamed_on_kassay(crash);
  check_blamed_on_kassay(hang);
  CHECK_MENTIONS(crash.skip_reason, "while preparing the inputs");
  CHECK(worker.run(2).blame == "machine");
  CHECK(worker.run(3).skip_reason == "it came through");
}

TEST_CASE("a crash is the kernel's in its own stage or thread") {
  const auto outcome = [](Stage stage, Thread thread) {
    return outcome_of({Mishap::Kind::Crash, "signal 11", stage, thread});
  };
  CHECK(outcome(Stage::Kernel, Thread::Main).status == Status::Fail);
  CHECK(outcome(Stage::Judging, Thread::Stranger).status == Status::Fail);
  check_blamed_on_kassay(outcome(Stage::Judging, Thread::Main));
  check_blamed_on_kassay(outcome(Stage::Kernel, Thread::Kassay));
}

}  // namespace
}  // namespace kassay::test
