#include "kassay/verify/reporter.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "kassay/compare/diagnosis/cross_examination.h"
#include "kassay/compare/report/unlisted.h"
#include "kassay/compare/report_text.h"
#include "kassay/harness/files/paths.h"
#include "kassay/harness/files/text_file.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::cli {
namespace {

constexpr const char* kClearLine = "\r\x1b[K";
constexpr Index kFailuresPerOp = 3;

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void print_to(std::FILE* stream, const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

std::vector<std::string> ops_of(const std::vector<CaseResult>& cases) {
  std::vector<std::string> ops(cases.size());
  std::ranges::transform(cases, ops.begin(), &CaseResult::op);
  return ops;
}

Reporter::Reporter(const Arguments& arguments, Report heading, const std::vector<std::string>& ops)
    : arguments_(arguments),
      files_(report_files(arguments)),
      gate_(arguments),
      report_(std::move(heading)),
      total_(ops.size()),
      out_(std::ranges::count(files_, "-", &ReportFile::path) > 0 ? stderr : stdout),
      live_(isatty(STDERR_FILENO) != 0) {
  for (const std::string& op : ops) ++remaining_[op];
  if (report_.selection.empty()) report_.selection = describe_selection(arguments, report_.device.is_gpu());
  print(format_header(report_));
  save_progress();
}

// A run that is killed outright then leaves what it had judged.
void Reporter::save_progress() {
  for (const ReportFile& file : files_) {
    if (!file.is_baseline && !is_stream(file.path)) write_incomplete(file, report_);
  }
  last_saved_ = std::chrono::steady_clock::now();
}

bool Reporter::write(const ReportFile& file) const {
  try {
    write_text_file(file.path, file.format(report_, arguments_.max_skipped));
    return true;
  } catch (const InputError& error) {
    print_to(stderr, fmt::format("verify: {}\n", printable(error.what())));
    return false;
  }
}

void Reporter::print(const std::string& text) {
  if (live_) print_to(stderr, kClearLine);
  print_to(out_, text);
  last_output_ = std::chrono::steady_clock::now();
}

void Reporter::begin_case(const std::string& id) {
  const std::string progress = listed_ < total_
                                   ? fmt::format("[{}/{}] {}", listed_ + 1, total_, printable(id))
                                   : fmt::format("[{}] {}", report_.cases.size() + 1, printable(id));
  if (live_) {
    print_to(stderr, kClearLine + progress.substr(0, terminal_width() - 1));
  } else if (const auto now = std::chrono::steady_clock::now();
             now - last_output_ > std::chrono::seconds(10)) {
    print_to(stderr, progress + "\n");
    last_output_ = now;
  }
}

void Reporter::add(CaseResult result) {
  if (!arguments_.cases_file.empty()) result.named = true;
  const CaseResult& added = report_.cases.emplace_back(std::move(result));
  const bool bench = arguments_.command == Command::Bench;
  if (arguments_.verbose || bench) print(format_case(added));
  if (!is_unlisted(added) || arguments_.command == Command::Merge) {
    ++listed_;
    if (--remaining_[added.op] == 0 && !bench && !contains(held_, added.op))
      print(format_op(report_, added.op));
  }
  if (std::chrono::steady_clock::now() - last_saved_ > std::chrono::seconds(30)) save_progress();
}

void Reporter::hold(const std::string& op) {
  if (!contains(held_, op)) held_.push_back(op);
}

void Reporter::release(const std::string& op) {
  if (std::erase(held_, op) > 0 && std::ranges::count(report_.cases, op, &CaseResult::op) > 0)
    print(format_op(report_, op));
}

int Reporter::finish() { return conclude(listed_ == total_); }

int Reporter::abandon() { return conclude(false); }

int Reporter::conclude(bool complete) {
  report_.complete = complete;
  if (!complete) cross_examine(report_);  // The run stopped before it could.
  gate_.apply(report_);
  // Before the summary, since a closed pipe ends the program.
  bool written = true;
  for (const ReportFile& file : files_) written = (file.is_baseline || write(file)) && written;

  for (const std::string& op : std::vector(held_)) release(op);
  if (total_ == 0 && report_.cases.empty()) print("No case matches the selection.\n");
  print(format_summary(report_, arguments_.verbose ? std::ssize(report_.cases) : kFailuresPerOp));
  if (arguments_.max_skipped && report_.summary().skipped > *arguments_.max_skipped) {
    print(fmt::format("More cases were skipped than --max-skipped {} allows.\n", *arguments_.max_skipped));
  }
  const ExitStatus verdict = exit_status(report_, arguments_.max_skipped);
  if (const auto baseline = std::ranges::find_if(files_, &ReportFile::is_baseline);
      baseline != files_.end()) {
    if (verdict == kPassed && written && gate_.can_replace_baseline(report_)) {
      written = write(*baseline);
    } else {
      print(
          fmt::format("The baseline {} stays as it was: only a run that judges all of it as strictly, and "
                      "passes, replaces it.\n",
                      printable(baseline->path)));
    }
  }
  return verdict == kFailed || (written && std::ferror(out_) == 0) ? verdict : kBadUsage;
}

}  // namespace kassay::cli
