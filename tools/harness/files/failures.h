// A run's failing cases to a file. Their outputs exist only in the worker, which may die at any time: it
// leaves each case in a file of its own, and the parent joins these once the run is over.
#pragma once

#include <filesystem>

#include "kassay/golden/format.h"
#include "kassay/harness/plan/job.h"

namespace kassay {

class CaseWriter;

class FailureFile {
 public:
  // Throws InputError if the file cannot be written. Cases with a tensor past the limit are left out.
  FailureFile(std::string path, FileHeader header, double max_tensor_bytes);
  FailureFile(const FailureFile&) = delete;
  FailureFile& operator=(const FailureFile&) = delete;
  ~FailureFile();

  // In the worker, as an inspector.
  void keep_outputs(const JudgedCall& call, const CaseResult& result) const;
  // In the parent, when it will fork no more. Says what it did, a line each. With no failures it writes
  // nothing.
  [[nodiscard]] std::vector<std::string> write(const std::vector<Job>& jobs, const Report& report) const;

 private:
  [[nodiscard]] std::filesystem::path part_path(const std::string& id) const;
  [[nodiscard]] bool fits(const Problem& problem) const;
  void write_case(CaseWriter& writer, const Job& job, const CaseResult& result, Problem problem) const;

  std::string path_;
  FileHeader header_;
  double max_tensor_bytes_;
  std::filesystem::path parts_;
};

}  // namespace kassay
