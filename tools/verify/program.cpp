#include "kassay/verify/program.h"

#include <fmt/core.h>

#include "kassay/compare/report_text.h"
#include "kassay/harness/process/rank_process.h"
#include "kassay/harness/process/worker.h"
#include "kassay/reference/support/text.h"
#include "kassay/verify/commands/commands.h"

namespace kassay::cli {
namespace {

int dispatch(const Arguments& arguments) {
  switch (arguments.command) {
    case Command::List:
      return list_command(arguments);
    case Command::Golden:
      return golden_command(arguments);
    case Command::Check:
      return check_command(arguments);
    case Command::Merge:
      return merge_command(arguments);
    case Command::Run:
    case Command::Bench:
      break;
  }
  return !arguments.no_mpi && launched_processes() > 1 ? ranks_command(arguments) : run_command(arguments);
}

int complain(const std::exception& error, int status) {
  std::fflush(stdout);
  for (const std::string& line : split(error.what(), '\n'))
    fmt::print(stderr, "verify: {}\n", printable(line));
  return status;
}

}  // namespace

int run_program(const std::vector<std::string>& words, const OpenKernel& open_kernel) {
  try {
    std::optional<Arguments> arguments = parse_arguments(words);
    if (!arguments) return kPassed;
    arguments->open_kernel = open_kernel;
    return dispatch(*arguments);
  } catch (const device::NoSuchDevice& error) {
    return complain(error, kNothingVerified);
  } catch (const RankLost& error) {
    return complain(error, kFailed);
  } catch (const Interrupted& error) {
    return complain(error, kInterrupted);
  } catch (const std::exception& error) {
    return complain(error, kBadUsage);
  }
}

}  // namespace kassay::cli
