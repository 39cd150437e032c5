// What --golden and --save-failures add to a run.
#pragma once

#include "kassay/harness/files/files.h"
#include "kassay/harness/files/failures.h"
#include "kassay/verify/arguments.h"
#include "kassay/verify/damage_guard.h"

namespace kassay::cli {

class RunFiles {
 public:
  // Also checks the selection, which may name the file's cases. Throws InputError.
  explicit RunFiles(Arguments given);

  // With the seed, the convention and the allowances of a replayed file.
  [[nodiscard]] const Arguments& arguments() const { return arguments_; }
  // The file's cases, or else those of select_jobs().
  [[nodiscard]] std::vector<Job> jobs(const TargetInfo& target, const std::string& rerun) const;
  void inspect_with(RunOptions& options) const;
  CaseResult noted(const Job& job, CaseResult result);
  // Once no job is left to run.
  void finish() const;

 private:
  Arguments arguments_;
  std::optional<DamageGuard> guard_;
  std::optional<CaseFile> replayed_;
  std::optional<FailureFile> failures_;
};

// The flags that say how a file's case of this op is read, each with a space before it.
std::string reading_flags(const Arguments& arguments, const Op& op);

}  // namespace kassay::cli
