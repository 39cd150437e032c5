#include "kassay/harness/run_job.h"

#include <algorithm>

#include "kassay/device/discovery.h"
#include "kassay/harness/judgement.h"
#include "kassay/harness/mishap.h"
#include "kassay/reference/formats/float_mode.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

CaseResult report(const Plan& plan, Judgement judgement, std::optional<Timing> timing,
                  const RunOptions& options) {
  enter(Stage::Reporting);
  CaseResult result = plan.job.blank_result();
  result.conclude(std::move(judgement.verdict));
  if (!plan.job.source) result.note_dtypes(judgement.call.problem.slots);
  result.timing = std::move(timing);
  const IeeeMode ieee;
  for (const auto& inspect : options.inspectors)
    inspect({plan.job, judgement.call.problem, plan.placement, judgement.call.observed, plan.judging},
            result);
  return result;
}

// It overrules whatever the kernel made of the error code that it got.
CaseResult outcome_of(const isa::Trouble& trouble, CaseResult result) {
  if (trouble.kind == isa::Trouble::Kind::kDamaged) throw InputError(trouble.what());
  if (trouble.kind == isa::Trouble::Kind::kFault)
    return outcome_of({Mishap::Kind::DeviceError, trouble.what(), Stage::Kernel}, std::move(result));
  result.blame = "emulator";
  result.skip(trouble.what());
  return result;
}

}  // namespace

CaseResult run_job(Target& target, const Job& job, const RunOptions& options) {
  CaseResult result = job.blank_result();
  RankGroup group(job.op->collective ? options.ranks : nullptr);
  try {
    enter(Stage::Planning);
    const Plan plan = make_plan(job, target, group, options);
    const auto series = options.timed ? timed_calls(plan) : checking_calls(plan, options.overlap);
    Judgement judgement = judge_calls(plan, *series);
    result = report(plan, std::move(judgement), series->timing(), options);
  } catch (const CaseEnded&) {
    result.skip("another rank ended the case");
  } catch (const std::exception&) {
    const Mishap mishap = current_mishap();
    if (mishap.kind == Mishap::Kind::Invalid && job.named && !group.is_distributed())
      throw InputError(job.id + ": " + mishap.message);
    result = outcome_of(mishap, job.blank_result());
  }
  if (const auto trouble = device::take_isa_trouble()) result = outcome_of(*trouble, job.blank_result());
  return group.agree(result);
}

bool lost_device(const CaseResult& result) {
  return result.blame == "machine" || result.blame == "emulator" ||
         std::ranges::find(result.verdict.findings, "fault", &Finding::test) != result.verdict.findings.end();
}

}  // namespace kassay
