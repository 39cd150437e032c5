#include "kassay/verify/program.h"

#include <fmt/core.h>

#include "kassay/compare/report_text.h"
#include "kassay/harness/process/rank_process.h"
#include "kassay/harness/process/worker.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"
#include "kassay/verify/commands/commands.h"
#include "kassay/verify/report_files.h"
#include "kassay/verify/reporter.h"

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

std::optional<Arguments> parse_and_claim(const std::vector<std::string>& words) {
  std::optional<Arguments> arguments;
  try {
    arguments = parse_arguments(words);
  } catch (const std::exception&) {
    invalidate_reports_named_in(words);
    throw;
  }
  if (arguments) claim_outputs(*arguments);
  return arguments;
}

void bring_own_ops(Arguments& arguments, const DeclareOps& declare_ops) {
  if (!declare_ops)
    throw InputError(
        "--ops comes with the Python package: pip install it, and use the verify that it brings");
  const bool runs = arguments.command == Command::Run || arguments.command == Command::Bench;
  if (runs && arguments.plugin.empty() && arguments.kernel.empty())
    throw InputError("there are no built-in kernels for the ops of --ops: give --kernel or --plugin");
  declare_ops(arguments);
  // In a run the kernels say which ops are meant, and in a check the file does.
  if (!arguments.names_ops && (arguments.command == Command::List || arguments.command == Command::Golden))
    arguments.selection.ops = {kOwnFamily};
}

void bring_model(Arguments& arguments) {
  // As a server's --dtype does, this one says what the model runs in.
  std::vector<DType> types;
  for (const std::string& wanted : arguments.selection.dtypes) {
    const DType first = parse_dtype(wanted.substr(0, wanted.find('-')));
    if (first == DType::BF16 || first == DType::F16 || first == DType::F32) types.push_back(first);
  }
  const Model& model = arguments.selection.model.emplace(
      read_model(arguments.model_file, arguments.tensor_parallelism, types));
  // These two have no report, and scripts read what a list prints.
  if (arguments.command == Command::List || arguments.command == Command::Golden)
    print_to(stderr, format_model(model.title, model.lacks));
}

int complain(const std::exception& error, int status) {
  std::fflush(stdout);
  for (const std::string& line : split(error.what(), '\n'))
    print_to(stderr, fmt::format("verify: {}\n", printable(line)));
  return status;
}

}  // namespace

int run_program(const std::vector<std::string>& words, const OpenKernel& open_kernel,
                const DeclareOps& declare_ops, const ConvertFile& convert) {
  try {
    std::optional<Arguments> arguments = parse_and_claim(words);
    if (!arguments) return kPassed;
    arguments->open_kernel = open_kernel;
    arguments->convert = convert;
    if (!arguments->ops_file.empty()) bring_own_ops(*arguments, declare_ops);
    if (!arguments->model_file.empty()) bring_model(*arguments);
    return dispatch(*arguments);
  } catch (const device::NoSuchDevice& error) {
    return complain(error, kNothingVerified);
  } catch (const RankLost& error) {
    return complain(error, error.exit_status());
  } catch (const Interrupted& error) {
    return complain(error, kInterrupted);
  } catch (const std::exception& error) {
    return complain(error, kBadUsage);
  }
}

}  // namespace kassay::cli
