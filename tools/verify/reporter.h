// Shows a run as it goes, and at its end writes every report that was asked for.
#pragma once

#include <chrono>
#include <cstdio>

#include "kassay/verify/gate.h"
#include "kassay/verify/report_files.h"

namespace kassay::cli {

// At once. It does not throw if the stream is full, so that the results that go elsewhere are not lost.
void print_to(std::FILE* stream, const std::string& text);
std::vector<std::string> ops_of(const std::vector<CaseResult>& cases);

class Reporter {
 public:
  // `heading` has everything but the cases. `ops` is the op of each case to come.
  Reporter(const Arguments& arguments, Report heading, const std::vector<std::string>& ops);

  void begin_case(const std::string& id);
  void add(CaseResult result);
  // An op's line comes after its last listed case. If it is held, unlisted cases may follow until it is
  // released, or until the run ends.
  void hold(const std::string& op);
  void release(const std::string& op);
  [[nodiscard]] Report& report() { return report_; }
  [[nodiscard]] Gate& gate() { return gate_; }
  // Gives the exit status. The report is incomplete if cases are still to come. One that cannot be
  // written costs no other, and turns any status but a failure into kBadUsage.
  int finish();
  // For a run that Ctrl-C or an error has stopped: its reports are incomplete, whatever it had judged.
  int abandon();

 private:
  void print(const std::string& text);
  int conclude(bool complete);
  [[nodiscard]] bool write(const ReportFile& file) const;
  void save_progress();

  const Arguments& arguments_;
  std::vector<ReportFile> files_;
  Gate gate_;
  Report report_;
  std::size_t total_, listed_ = 0;
  std::map<std::string, Index> remaining_;
  std::vector<std::string> held_;
  std::FILE* out_;
  bool live_;  // Progress goes to a terminal, and rewrites one line.
  std::chrono::steady_clock::time_point last_output_, last_saved_;
};

}  // namespace kassay::cli
