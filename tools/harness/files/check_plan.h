// What `verify check` makes of its files: which holds what, and each case's id in the report.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kassay/harness/files/files.h"

namespace kassay {

// A file of cases, and the file of their outputs if that is another.
struct CheckedFiles {
  Source cases;
  std::optional<Source> outputs;
};

struct PlannedCase {
  std::string id;     // in its file
  std::string label;  // in the report: the id, after "FILE:" where another file has it too
  const Op* op;
};

// `announce` is told of each file before it is read.
using Announce = std::function<void(const std::string& files)>;

// A file that has cases which the command may mean.
struct NamedCases {
  Source source;
  Selection selection;                        // with only this file's cases, by their ids in it
  std::map<std::string, std::string> labels;  // by id
};
std::vector<NamedCases> name_cases(const std::vector<Source>& sources, const Selection& selection,
                                   const ReadOptions& reading, const Announce& announce);

// Only one file, or one pair, is open at a time, however many there are.
class CheckPlan {
 public:
  // Throws InputError for whatever is wrong that shows without judging.
  CheckPlan(const std::vector<Source>& sources, Selection selection, ReadOptions reading,
            CheckOptions options, Announce announce);

  // Of the first file.
  [[nodiscard]] std::uint64_t seed() const { return seed_; }
  [[nodiscard]] const Policy& policy() const { return policy_; }
  [[nodiscard]] std::vector<PlannedCase> cases() const;
  // The files that hold the outputs, for a report's heading.
  [[nodiscard]] std::string judged_files() const;

  void check(const std::function<void(const CheckedFiles&, const PlannedCase&, CaseResult)>& take) const;
  // The case at this index of cases() once more, for JudgeOptions::suspects.
  [[nodiscard]] CaseResult check_again(std::size_t index, const std::vector<std::string>& suspects) const;

 private:
  struct Part {
    CheckedFiles files;
    std::vector<PlannedCase> cases;
  };
  class OpenPart;

  [[nodiscard]] bool is_pair(const std::vector<Source>& sources) const;

  Selection selection_;
  ReadOptions reading_;
  CheckOptions options_;
  Announce announce_;
  std::vector<Part> parts_;
  std::uint64_t seed_ = 0;
  Policy policy_;
};

}  // namespace kassay
