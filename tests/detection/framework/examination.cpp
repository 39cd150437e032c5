#include "framework/examination.h"

#include <fmt/core.h>

#include <algorithm>

#include "kassay/device/discovery.h"
#include "kassay/harness/process/worker.h"
#include "kassay/harness/shrink.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/text.h"

namespace kassay::detection {
namespace {

constexpr double kTimeout = 60;

// aiter's default, and vLLM's tolerance for the scan. Both allow int8 codes to differ by one.
Tolerance upstream_tolerance(const Op& op, DType output) {
  if (output == DType::I8) return {.atol = 1};
  return op.family == "ssm" ? Tolerance{5e-2, 5e-2} : Tolerance{1e-2, 1e-2};
}

// Such a test has no guard zones and makes one call, but it does see a crash.
void judge_by_allclose(const JudgedCall& call, CaseResult& result) {
  Verdict verdict{.outputs = result.verdict.outputs};
  for (const auto& [name, type] : call.problem.outputs) {
    const JudgeOptions options{.tolerance = upstream_tolerance(*call.problem.op, type.dtype)};
    for (const Finding& finding : judge(call.problem, {call.observed.outputs}, options).findings) {
      const bool derived = !call.problem.outputs.contains(finding.tensor);
      if ((finding.tensor == name || derived) && finding.test != "ranks") verdict.findings.push_back(finding);
    }
  }
  result.conclude(verdict);
}

bool is_ordinary(const Case& c) {
  return contains(c.tags, "typical") && c.pattern == c.op->patterns.front().name;
}

// One kernel in one worker.
class Bench {
 public:
  Bench(const std::string& device, const std::vector<const Op*>& ops, const Run& run,
        const Declaration& declaration, double timeout, std::uint64_t seed, const RunOptions& options)
      : worker_({.open = [=] { return open(device, ops, run, declaration); },
                 .jobs = [](const TargetInfo&) { return std::vector<Job>(); },
                 .options = options,
                 .timeout = timeout,
                 .job_of = [seed](const Case& c, const TargetInfo&) { return make_job(c, seed); }}) {}

  CaseResult operator()(const Case& c, double seconds = kInfinity, const Suspects& suspects = {}) {
    return worker_.run(c, seconds, suspects);
  }

 private:
  static Target open(const std::string& device, const std::vector<const Op*>& ops, const Run& run,
                     const Declaration& declaration) {
    Kernel kernel{.run = [run](const kassay_call& call) { return run(&call); },
                  .convention = declaration.convention,
                  .flags = declaration.flags};
    if (declaration.plan) {
      kernel.plan = [declaration](const kassay_call& call, kassay_plan& plan) {
        declaration.plan(&call, &plan);
        return KASSAY_OK;
      };
    }
    Target target{device::open_device(device)};
    for (const Op* op : ops) target.kernels.by_op[op->name] = kernel;
    return target;
  }

  Worker worker_;
};

bool fails_allclose(const std::string& device, const std::vector<const Op*>& ops, const Run& run,
                    const Declaration& declaration, double timeout, std::uint64_t seed) {
  const RunOptions options{.judging = {.tolerance = Tolerance()}, .inspectors = {judge_by_allclose}};
  Bench bench(device, ops, run, declaration, timeout, seed, options);
  for (const Op* op : ops) {
    std::vector<Case> cases = list_cases(*op, Suite::Smoke);
    std::erase_if(cases, [](const Case& c) { return !is_ordinary(c); });
    if (cases.empty()) throw std::logic_error(op->name + " has no typical smoke case");
    for (const Case& c : cases) {
      if (bench(c).status == Status::Fail) return true;
    }
  }
  return false;
}

std::string message_of(const CaseResult& result) {
  return fmt::format("{}\n{}\n{}", result.id, result.reason(), result.verdict.diagnosis);
}

bool holds(const std::string& text, const std::string& words) {
  return !words.empty() && text.find(words) != std::string::npos;
}

bool names_another_cause(const Fault& fault, const std::string& diagnosis) {
  std::string causes;
  for (const std::string& line : split(diagnosis, '\n')) {
    if (line.starts_with("Matches")) causes += line + "\n";
  }
  const auto is_said = [&](const std::string& words) { return holds(causes, words); };
  return !causes.empty() && !is_said(fault.says) && std::ranges::none_of(fault.also, is_said);
}

std::vector<Case> cases_for(const Fault& fault) {
  std::vector<Case> cases = list_cases(find_op(fault.op), fault.huge ? Suite::Full : Suite::Smoke);
  const auto rest =
      std::ranges::stable_partition(cases, [&](const Case& c) { return holds(c.id(), fault.first); });
  if (fault.huge) cases.erase(rest.begin(), rest.end());
  return cases;
}

bool says_it(const Fault& fault, const CaseResult& result) {
  return holds(result.reason() + "\n" + result.verdict.diagnosis, fault.says);
}

// Unless it is thorough, it stops at the first failure that names the fault.
Report run_cases(const Fault& fault, Bench& bench, const Terms& terms) {
  Report report;
  bool named = false;
  for (const Case& c : cases_for(fault)) {
    CaseResult& result = report.cases.emplace_back(bench(c));
    if (result.status != Status::Fail) continue;
    if (!named && !holds(message_of(result), fault.says))
      blame_run_settings(c, result, std::ref(bench), kInfinity);
    named = named || says_it(fault, result);
    const bool hangs = result.verdict.findings.front().test == "timeout";
    if ((named || fault.says.empty()) && (!terms.thorough || hangs)) break;
  }
  return report;
}

void examine_on_seed(const Fault& fault, const std::string& device, const Terms& terms, int seed,
                     FaultResult& found) {
  const std::vector<const Op*> ops{&find_op(fault.op)};
  Bench bench(device, ops, fault.run, fault.declaration, fault.timeout, seed,
              {.judging = {.all_conventions = false, .sampling = Sampling::Large}});
  Report report = run_cases(fault, bench, terms);
  // One case alone must name no wrong cause either, since `check` may have no other.
  for (const CaseResult& result : report.cases) {
    if (names_another_cause(fault, result.verdict.diagnosis)) found.wrong_cause = message_of(result);
  }
  const auto fresh = [&](const Case& c, const Suspects& suspects) { return bench(c, kInfinity, suspects); };
  const auto again = [&](std::size_t i, const Suspects& suspects) {
    return fresh(parse_case(report.cases[i].id), suspects);
  };
  const auto naming =
      std::ranges::find_if(report.cases, [&](const CaseResult& r) { return says_it(fault, r); });
  cross_examine(report, {again, fresh});
  bool caught = false, named = false;
  for (const CaseResult& result : report.cases) {
    if (result.status != Status::Fail) continue;
    if (!caught || (says_it(fault, result) && !named)) found.message = message_of(result);
    if (names_another_cause(fault, result.verdict.diagnosis)) found.wrong_cause = message_of(result);
    caught = true;
    named = named || says_it(fault, result);
  }
  if (!named && naming != report.cases.end()) found.message = message_of(*naming);
  found.caught = found.caught && caught;
  found.named = found.named && named;
  if (terms.allclose && found.caught_by_allclose)
    found.caught_by_allclose = fails_allclose(device, ops, fault.run, fault.declaration, fault.timeout, seed);
}

}  // namespace

FaultResult examine(const Fault& fault, const std::string& device, const Terms& terms) {
  FaultResult found{&fault};
  for (int seed = 0; seed < terms.seeds; ++seed) examine_on_seed(fault, device, terms, seed, found);
  return found;
}

bool fails(const Run& run, const Declaration& declaration, const Case& c, std::uint64_t seed) {
  Bench bench("cpu", {c.op}, run, declaration, kTimeout, seed,
              {.judging = {.all_conventions = false, .diagnose = false}});
  return bench(c).status == Status::Fail;
}

RightResult examine(const Right& right, const std::string& device, const Terms& terms) {
  std::vector<const Op*> ops;
  for (const std::string& name : right.ops) {
    if (terms.op.empty() || name == terms.op) ops.push_back(&find_op(name));
  }
  RightResult found{&right};
  for (int seed = 0; seed < terms.seeds && found.rejection.empty(); ++seed) {
    if (terms.allclose && !found.rejected_by_allclose)
      found.rejected_by_allclose = fails_allclose(device, ops, right.run, right.declaration, kTimeout, seed);
    Bench bench(device, ops, right.run, right.declaration, kTimeout, seed,
                {.judging = {.all_conventions = false}});
    for (const Op* op : ops) {
      for (const Case& c : list_cases(*op, Suite::Smoke)) {
        const CaseResult result = bench(c);
        found.passed += result.status == Status::Pass ? 1 : 0;
        if (result.status == Status::Pass) found.ops_passed.insert(op->name);
        if (result.status == Status::Pass && result.verdict.weak()) found.weak_cases.insert(result.id);
        if (result.status != Status::Fail) continue;
        found.rejection = fmt::format("seed {}: {}", seed, message_of(result));
        return found;
      }
    }
  }
  return found;
}

}  // namespace kassay::detection
