// The `verify` program.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace kassay {
struct Target;
}

namespace kassay::cli {

struct Arguments;

// Opens the target for --kernel. It is called in the worker process.
using OpenKernel = std::function<Target(const Arguments&)>;

// `words` are the arguments after the program's name. Gives the exit status.
int run_program(const std::vector<std::string>& words, const OpenKernel& open_kernel = {});

}  // namespace kassay::cli
