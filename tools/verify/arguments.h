// The command line, parsed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kassay/golden/format.h"
#include "kassay/harness/plan/selection.h"
#include "kassay/verify/program.h"

namespace kassay::cli {

enum class Command : std::uint8_t { Run, Bench, List, Golden, Check, Merge };

struct Arguments {
  Command command = Command::Run;
  Selection selection;
  std::string ops_file;
  std::string model_file;
  Index tensor_parallelism = 1;
  bool names_ops = false;  // --op was given
  JudgeOptions judging;

  std::string device = "auto";
  std::optional<Index> local_rank;  // under MPI, among the ranks of this machine
  std::string plugin;
  std::string kernel;
  OpenKernel open_kernel;
  std::optional<double> timeout;
  bool in_process = false;
  double shrink_seconds = 5;

  std::string json;
  std::string html;
  std::optional<Index> max_skipped;
  bool verbose = false;

  std::string junit, markdown;
  std::optional<std::string> baseline;
  std::string known_failures, accept;
  bool bitwise = false;
  std::optional<double> max_slowdown;  // relative

  Index shard_index = 1, shard_count = 1;
  bool sharded = false, no_mpi = false;
  std::vector<std::string> reports;  // to merge

  std::string listed = "ops";
  bool manual = false;

  std::string cases_file;               // what is checked or replayed
  std::vector<std::string> more_files;  // more cases, or the outputs of the first
  Values names;
  ConvertFile convert;
  std::string failures_file, out;
  double max_size = kDefaultMaxTensorBytes;
  bool partial = false, audit = false;
};

// Nothing if it has printed the help or the version. Throws InputError.
std::optional<Arguments> parse_arguments(const std::vector<std::string>& words);

// The flags that say what outputs are judged against, and how, each with a space before it.
std::string judging_flags(const Arguments& arguments);

}  // namespace kassay::cli
