// What --golden and --save-failures add to a run.
#pragma once

#include <list>

#include "kassay/harness/files/check_plan.h"
#include "kassay/harness/files/failures.h"
#include "kassay/verify/arguments.h"

namespace kassay::cli {

// Those of `verify check` or --golden.
struct GivenFiles {
  std::vector<Source> sources;
  ReadOptions reading;
};
// Throws InputError.
GivenFiles given_files(const Arguments& arguments);

class RunFiles {
 public:
  // Also checks the selection, which may name the file's cases. Throws InputError.
  explicit RunFiles(Arguments given);

  // With the seed, the convention and the allowances of a replayed file.
  [[nodiscard]] const Arguments& arguments() const { return arguments_; }
  void set_seed(std::uint64_t seed) { arguments_.selection.seed = seed; }
  // The ids in a file need not name an op, so here their ops stand in their place.
  [[nodiscard]] Selection selection_for_kernel() const;
  // The file's cases, or else those of select_jobs().
  [[nodiscard]] std::vector<Job> jobs(const TargetInfo& target, const std::string& rerun) const;
  void inspect_with(RunOptions& options) const;
  // Once no more jobs will run. False, with a message, if the failures could not be saved.
  bool finish(const std::vector<Job>& jobs, const Report& report) const;

 private:
  struct Replayed {
    NamedCases named;
    CaseFile file;
  };

  [[nodiscard]] std::list<Replayed> open_replayed(const GivenFiles& given, const Announce& announce) const;

  Arguments arguments_;
  std::list<Replayed> replayed_;
  std::optional<FailureFile> failures_;
};

// Its paths for a command, each with a space before it.
std::string file_words(const Source& source);
// The flags that say how a file's case of this op is read, each with a space before it.
std::string reading_flags(const Arguments& arguments, const Op& op);

}  // namespace kassay::cli
