#include "kassay/verify/reporter.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "kassay/compare/report_html.h"
#include "kassay/compare/report_json.h"
#include "kassay/compare/report_text.h"
#include "kassay/harness/text_file.h"

namespace kassay::cli {
namespace {

constexpr const char* kClearLine = "\r\x1b[K";
constexpr Index kFailuresPerOp = 3;

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void check_report_paths(const Arguments& arguments) {
  if (!arguments.json.empty()) check_writable(arguments.json);
  if (!arguments.html.empty()) check_writable(arguments.html);
}

Reporter::Reporter(const Arguments& arguments, Report heading, const std::vector<std::string>& ops)
    : arguments_(arguments),
      report_(std::move(heading)),
      total_(ops.size()),
      out_(arguments.json == "-" || arguments.html == "-" ? stderr : stdout),
      live_(isatty(STDERR_FILENO) != 0) {
  for (const std::string& op : ops) ++remaining_[op];
  print(format_header(report_));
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
}

int Reporter::finish() {
  report_.complete = report_.cases.size() == total_;
  if (total_ == 0) print("No case matches the selection.\n");
  print(format_summary(report_, arguments_.verbose ? std::ssize(report_.cases) : kFailuresPerOp));
  if (arguments_.max_skipped && report_.summary().skipped > *arguments_.max_skipped) {
    print(fmt::format("More cases were skipped than --max-skipped {} allows.\n", *arguments_.max_skipped));
  }
  if (!arguments_.json.empty()) write_text_file(arguments_.json, to_json(report_));
  if (!arguments_.html.empty()) write_text_file(arguments_.html, to_html(report_));
  return exit_status(report_, arguments_.max_skipped);
}

}  // namespace kassay::cli
