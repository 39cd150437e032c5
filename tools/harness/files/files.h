// Cases from a file: which of them a command means, and their verdicts.
#pragma once

#include "kassay/golden/expectation.h"
#include "kassay/golden/reader.h"
#include "kassay/harness/plan/selection.h"

namespace kassay {

// What a golden file's bounds and σ must hold for under this policy.
Acceptance acceptance_of(const Problem& problem, const Policy& policy);

// With the op and the parameters that the command gives.
ReadOptions with_selection(ReadOptions options, const Selection& selection);
// Throws InputError for a --set that none of the ops has.
void check_overrides(const Values& overrides, const std::vector<const Op*>& ops);

// Throws InputError for a --name that the cases read so far have not used.
void require_names_used(const ReadOptions& options);

// A file of cases as a command sees it. Errors are InputErrors that name the file and the case.
class CaseFile {
 public:
  // --op, --case, --dtype and --skip choose among the cases; --set wins over the file.
  CaseFile(const Source& source, Selection selection, ReadOptions options);

  struct Entry {
    std::string id;
    const Op* op;
  };
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] const CaseReader& reader() const { return reader_; }

  // The command's policy, with the file's own convention and allowances where it gives none.
  [[nodiscard]] Policy policy(Policy given) const;
  // The types of the outputs that a golden case expects; none for a capture.
  [[nodiscard]] TensorTypeMap golden_outputs(const StoredCase& stored) const;
  // The case with outputs of these types.
  [[nodiscard]] Problem problem(const StoredCase& stored, const TensorTypeMap& outputs,
                                const Policy& policy) const;

 private:
  [[nodiscard]] bool is_selected(const std::string& id, const std::vector<const Op*>& ops) const;

  Selection selection_;
  CaseReader reader_;
  std::vector<Entry> entries_;
};

struct CheckOptions {
  JudgeOptions judging;                 // as the command gave them
  const CaseReader* outputs = nullptr;  // where the outputs are, if not with the inputs
  bool partial = false;                 // A case with no outputs is skipped, and does not fail.
  bool audit = false;                   // Judges the stored expectations, and not the outputs.
};

// Throws for whatever is wrong with the case that shows without judging it.
void validate_case(const CaseFile& file, const std::string& id, const CheckOptions& options);
CaseResult check_case(const CaseFile& file, const std::string& id, const CheckOptions& options);

// Throws for whatever is wrong with the file as one to replay.
void validate_replay(const CaseFile& file, const Selection& selection, const Policy& policy);
// Jobs that run the file's inputs in its layouts. The file outlives them. Runs no oracle.
std::vector<Job> replay_jobs(const CaseFile& file, const Selection& selection, const Policy& policy,
                             const TargetInfo& target);

}  // namespace kassay
