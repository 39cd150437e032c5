#include "kassay/harness/files/golden.h"

#include <set>

#include "kassay/harness/files/files.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// Each variant reads the inputs again, and generating them costs more than most oracles.
Problem with_small_inputs_in_memory(Problem problem) {
  Index room = Index{256} << 20;
  TensorMap inputs;
  for (const auto& [name, input] : problem.inputs) {
    const Index bytes = input.size() * bytes_of(input.dtype());
    inputs[name] = bytes <= room ? input.materialised() : input;
    if (bytes <= room) room -= bytes;
  }
  problem.inputs = std::move(inputs);
  return problem;
}

std::string run_settings_of(const Case& c) {
  std::vector<std::string> settings;
  for (const auto& [name, text] : c.settings) {
    if (find_named(run_settings(), name) != nullptr || name.starts_with("offset.") ||
        name.starts_with("stride."))
      settings.push_back(name + "=" + text);
  }
  return join(settings, ",");
}

}  // namespace

GoldenPlan plan_golden(Selection selection, const Policy& policy) {
  selection.skip.emplace_back("huge");
  GoldenPlan plan;
  std::set<std::string> ids;
  for (const Case& c : select_cases(selection, false)) {
    Job job = make_job(c, selection.seed, selected_parameters(selection, policy, c));
    if (!ids.insert(job.id).second) continue;
    try {
      const Problem problem = pinned_for_golden(job.problem(0));
      job.placement(problem);
      plan.bytes += golden_bytes(problem);
      plan.jobs.push_back(std::move(job));
    } catch (const InputError& error) {
      plan.left_out.push_back(job.id + ": " + error.what());
      if (!selection.cases.empty()) throw InputError(plan.left_out.back());
    }
  }
  return plan;
}

void write_golden_case(CaseWriter& writer, const Job& job, const Policy& policy) {
  const Problem problem = with_small_inputs_in_memory(pinned_for_golden(job.problem(0)));
  writer.add_case(job.id, problem, job_notes(job));
  writer.add_expectations(job.id, problem, acceptance_of(problem, policy));
}

FileHeader file_header(std::uint64_t seed, const Policy& policy) {
  return {true, seed, kOracleVersion, policy.convention, policy.allow};
}

Values job_notes(const Job& job) {
  return {{"tags", join(job.tags, ",")},
          {"run_settings", job.source ? run_settings_of(*job.source) : job.run_settings}};
}

}  // namespace kassay
