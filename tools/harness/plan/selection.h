// Which cases a command asks for.
#pragma once

#include "kassay/harness/models/model.h"
#include "kassay/harness/plan/job.h"
#include "kassay/harness/plan/target.h"

namespace kassay {

struct Selection {
  std::vector<std::string> ops{"all"};  // names, families and globs
  std::vector<std::string> cases;       // ids, in place of a suite
  std::optional<Suite> suite;           // by default standard on a GPU, else smoke
  std::vector<std::string> dtypes;      // "bf16", "e4m3fn" or "bf16-e4m3fn": cases that have any of these
  std::vector<std::string> skip;        // tags
  std::uint64_t seed = 0;
  Values parameters;   // each goes to the ops that have it
  bool bench = false;  // With no suite named: the ops' benchmark cases on a GPU, else their typical ones.
  int processes = 0;  // If each rank is a process: how many. Collective cases are rewritten to so many ranks.
  std::optional<Model> model;  // Its cases stand in for the listed ones.
  double explore = 0;          // Seconds of random cases: after a suite or a model that is named, else alone.

  [[nodiscard]] bool only_explores() const { return explore > 0 && !suite && !model; }
};

// Throws InputError for a name in either that is wrong whatever the device.
void check_selection(const Selection& selection, const Policy& policy);

std::vector<const Op*> selected_ops(const Selection& selection);
Suite selected_suite(const Selection& selection, bool gpu);
// Whether --dtype and --skip keep the case.
bool is_wanted(const Selection& selection, const Case& c);
std::vector<Case> select_cases(const Selection& selection, bool gpu);
// What --set and a preset give this case.
Values selected_parameters(const Selection& selection, const Policy& policy, const Case& c);

// Ops that the target has no kernel for are left out, unless they were named. `rerun` is the command, less
// its --case, that runs a case again.
std::vector<Job> select_jobs(const Selection& selection, const Policy& policy, const TargetInfo& target,
                             const std::string& rerun = "");

// What the user asked for by name, and so must verify something. `ops` is the op of each selected case.
std::vector<NamedOps> named_ops(const Selection& selection, const std::vector<std::string>& ops);

// What a library's preset sets for one op; empty if nothing.
std::string describe_rules(const Op& op, const std::string& library);
// What a library's preset sets, a line for each op; nothing for another convention.
std::vector<std::string> describe_preset(const Policy& policy, const std::vector<const Op*>& ops);

// As one word of a POSIX shell command.
std::string shell_word(const std::string& text);

}  // namespace kassay
