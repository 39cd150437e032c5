// Each command gives its exit status, and throws InputError for bad usage or a bad file.
#pragma once

#include "kassay/verify/arguments.h"

namespace kassay::cli {

inline constexpr int kInterrupted = 130;

// `verify` and `verify bench`.
int run_command(const Arguments& given);
int list_command(const Arguments& arguments);
int golden_command(const Arguments& arguments);
int check_command(const Arguments& arguments);
int merge_command(const Arguments& arguments);
// run_command as one of the processes of mpirun or srun.
int ranks_command(Arguments given);

// A run's report before its first case. `ops` is the op of each case to come.
Report heading(const Arguments& arguments, const TargetInfo& target, const std::vector<std::string>& ops);

}  // namespace kassay::cli
