// Shows a run as it goes, and at its end writes every report that was asked for.
#pragma once

#include <chrono>

#include "kassay/verify/gate.h"

namespace kassay::cli {

// Throws InputError if a report could not be written where the arguments say.
void check_report_paths(const Arguments& arguments);

class Reporter {
 public:
  // `heading` has everything but the cases. `ops` is the op of each case to come.
  Reporter(const Arguments& arguments, Report heading, const std::vector<std::string>& ops);

  void begin_case(const std::string& id);
  void add(CaseResult result);
  [[nodiscard]] Report& report() { return report_; }
  [[nodiscard]] Gate& gate() { return gate_; }
  // Gives the exit status. The report is incomplete if cases are still to come.
  int finish();

 private:
  void print(const std::string& text);
  void write_files(const std::function<bool(const std::string& path)>& wanted) const;
  void save_progress();

  const Arguments& arguments_;
  Gate gate_;
  Report report_;
  std::size_t total_;
  std::map<std::string, Index> remaining_;
  std::FILE* out_;
  bool live_;  // Progress goes to a terminal, and rewrites one line.
  std::chrono::steady_clock::time_point last_output_, last_saved_;
};

}  // namespace kassay::cli
