#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "kassay/compare/report_text.h"
#include "kassay/harness/files/golden.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"
#include "kassay/verify/byte_progress.h"
#include "kassay/verify/commands/commands.h"

namespace kassay::cli {
namespace {

void say(const std::string& line) {
  fmt::print("{}\n", printable(line));
  std::fflush(stdout);
}

}  // namespace

int golden_command(const Arguments& arguments) {
  using std::chrono_literals::operator""ms;
  const Policy& policy = arguments.judging.policy;
  // A flat file is copied from an HDF5 one.
  const int copies = format_to_write(arguments.out) == FileFormat::Hdf5 ? 1 : 2;
  check_selection(arguments.selection, policy);
  const GoldenPlan plan = plan_golden(arguments.selection, policy);
  for (const std::string& why : plan.left_out) say("Left out " + why);
  if (plan.jobs.empty()) {
    say("No case matches the selection.");
    return kNothingVerified;
  }
  say(fmt::format("{} case{}, at most {} before compression", plan.jobs.size(),
                  plan.jobs.size() == 1 ? "" : "s", format_bytes(plan.bytes)));

  catch_interrupts();
  std::size_t number = 0;
  const bool live = isatty(STDERR_FILENO) != 0;
  ByteProgress progress(live ? 250ms : 5000ms, [&](double bytes) {
    fmt::print(stderr, "[{}/{}] {} of {}{}", number, plan.jobs.size(), format_bytes(bytes),
               format_bytes(plan.bytes), live ? "\x1b[K\r" : "\n");
  });
  CaseWriter writer(arguments.out, file_header(arguments.selection.seed, policy),
                    [&](double bytes) { progress.add(bytes); });
  if (const double available = writer.file().available_bytes(); copies * plan.bytes > available) {
    throw InputError(fmt::format("cannot write {}: it may need {}, and the disk has {} free", arguments.out,
                                 format_bytes(copies * plan.bytes), format_bytes(available)));
  }
  for (const Job& job : plan.jobs) {
    ++number;
    write_golden_case(writer, job, policy);
  }
  writer.commit();
  if (live) std::fputs("\x1b[K", stderr);
  say(fmt::format("Wrote {}: {}", arguments.out,
                  format_bytes(static_cast<double>(std::filesystem::file_size(arguments.out)))));
  return kPassed;
}

}  // namespace kassay::cli
