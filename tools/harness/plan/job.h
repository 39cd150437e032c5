// One case to run, wherever its inputs come from.
#pragma once

#include <functional>
#include <optional>

#include "kassay/compare/report/report.h"
#include "kassay/harness/call/workset.h"
#include "kassay/reference/cases/case.h"

namespace kassay {

class Overlap;

struct Job {
  std::string id;
  const Op* op = nullptr;
  std::vector<std::string> tags;
  std::string repro;
  // Set if the inputs are generated. Then each call number gives other data in the same shapes.
  std::optional<Case> source;
  std::function<Problem(Index call)> problem;
  std::function<Placement(const Problem&)> placement;
  // The user asked for this very case, so if it is invalid or too large that is an error and not a skip.
  bool named = false;
  std::string run_settings;           // of a file's case, as in a case id
  std::vector<std::string> suspects;  // for JudgeOptions::suspects

  // The user asked for this very case, or brought its tensors.
  [[nodiscard]] bool is_users_own() const { return named || !source; }
  // With its names filled in.
  [[nodiscard]] CaseResult blank_result() const {
    return {.id = id, .op = op->name, .tags = tags, .repro = repro, .named = is_users_own()};
  }
};

// `parameters` override the case's, and are written into its id where that has them.
Job make_job(Case c, std::uint64_t seed, const Values& parameters = {});

// The call whose verdict a case has: one that failed, or else the first on the case's own data.
struct JudgedCall {
  const Job& job;
  const Problem& problem;
  const Placement& placement;
  const Observed& observed;
  const JudgeOptions& judging;  // with the convention that the kernel is held to
};

struct RunOptions {
  JudgeOptions judging;  // For a listed case, Sampling::Never becomes PastAMinute.
  Values parameters;     // from --set
  bool timed = false;    // a benchmark
  // Called while the tensors are still at hand, for those who need more than the verdict.
  std::vector<std::function<void(const JudgedCall&, CaseResult&)>> inspectors;
  // If set, a collective has one process for each rank. All of them run the job and get the same result;
  // only rank 0 calls the inspectors. Other ops ignore it.
  Ranks* ranks = nullptr;
  // If set, a case's first run is judged while its second is on the device.
  Overlap* overlap = nullptr;
};

// The user's convention if that says anything about this op; else the one that its kernel declares.
Policy effective_policy(Policy policy, const std::string& declared, const Op& op,
                        const std::vector<DType>& dtypes);

}  // namespace kassay
