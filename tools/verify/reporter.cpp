#include "kassay/verify/reporter.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "kassay/compare/report/html.h"
#include "kassay/compare/report/json.h"
#include "kassay/compare/report/junit.h"
#include "kassay/compare/report/markdown.h"
#include "kassay/compare/report_text.h"
#include "kassay/harness/files/text_file.h"
#include "kassay/reference/support/text.h"

namespace kassay::cli {
namespace {

constexpr const char* kClearLine = "\r\x1b[K";
constexpr Index kFailuresPerOp = 3;

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::vector<std::string> report_paths(const Arguments& arguments) {
  return {arguments.json, arguments.html, arguments.junit, arguments.markdown};
}

}  // namespace

void check_report_paths(const Arguments& arguments) {
  for (const std::string& path : report_paths(arguments)) {
    if (!path.empty()) check_writable(path);
  }
}

Reporter::Reporter(const Arguments& arguments, Report heading, const std::vector<std::string>& ops)
    : arguments_(arguments),
      gate_(arguments),
      report_(std::move(heading)),
      total_(ops.size()),
      out_(contains(report_paths(arguments), "-") ? stderr : stdout),
      live_(isatty(STDERR_FILENO) != 0) {
  for (const std::string& op : ops) ++remaining_[op];
  if (report_.selection.empty()) report_.selection = describe_selection(arguments, report_.device.is_gpu());
  print(format_header(report_));
  save_progress();
}

// A run that is killed outright then leaves incomplete reports, and not those of an earlier run that passed.
void Reporter::save_progress() {
  namespace fs = std::filesystem;
  if (arguments_.command == Command::Merge) return;
  const auto is_replaceable = [&](const std::string& path) {
    if (path.empty() || path == "-" || path.starts_with("/dev/")) return false;
    return !fs::exists(path) || (fs::is_regular_file(path) &&
                                 !(arguments_.baseline && fs::equivalent(path, *arguments_.baseline)));
  };
  report_.complete = false;
  write_files(is_replaceable);
  last_saved_ = std::chrono::steady_clock::now();
}

void Reporter::write_files(const std::function<bool(const std::string& path)>& wanted) const {
  if (wanted(arguments_.json)) write_text_file(arguments_.json, to_json(report_));
  if (wanted(arguments_.html)) write_text_file(arguments_.html, to_html(report_));
  if (wanted(arguments_.junit)) write_text_file(arguments_.junit, to_junit(report_, arguments_.max_skipped));
  if (wanted(arguments_.markdown))
    write_text_file(arguments_.markdown, to_markdown(report_, arguments_.max_skipped));
}

void Reporter::print(const std::string& text) {
  if (live_) std::fputs(kClearLine, stderr);
  fmt::print(out_, "{}", text);
  std::fflush(out_);
  last_output_ = std::chrono::steady_clock::now();
}

void Reporter::begin_case(const std::string& id) {
  const std::string progress = fmt::format("[{}/{}] {}", report_.cases.size() + 1, total_, printable(id));
  if (live_) {
    fmt::print(stderr, "{}{}", kClearLine, progress.substr(0, terminal_width() - 1));
  } else if (const auto now = std::chrono::steady_clock::now();
             now - last_output_ > std::chrono::seconds(10)) {
    fmt::print(stderr, "{}\n", progress);
    last_output_ = now;
  }
}

void Reporter::add(CaseResult result) {
  const CaseResult& added = report_.cases.emplace_back(std::move(result));
  const bool bench = arguments_.command == Command::Bench;
  if (arguments_.verbose || bench) print(format_case(added));
  if (--remaining_[added.op] == 0 && !bench) print(format_op(report_, added.op));
  if (std::chrono::steady_clock::now() - last_saved_ > std::chrono::seconds(30)) save_progress();
}

int Reporter::finish() {
  report_.complete = report_.cases.size() == total_;
  gate_.apply(report_);
  if (total_ == 0) print("No case matches the selection.\n");
  print(format_summary(report_, arguments_.verbose ? std::ssize(report_.cases) : kFailuresPerOp));
  if (arguments_.max_skipped && report_.summary().skipped > *arguments_.max_skipped) {
    print(fmt::format("More cases were skipped than --max-skipped {} allows.\n", *arguments_.max_skipped));
  }
  write_files([](const std::string& path) { return !path.empty(); });
  return exit_status(report_, arguments_.max_skipped);
}

}  // namespace kassay::cli
