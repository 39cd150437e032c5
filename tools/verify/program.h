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

// Adds the ops of --ops to the catalogue, and runs none of the user's code in this process.
using DeclareOps = std::function<void(const Arguments&)>;

// See ReadOptions::convert.
using ConvertFile = std::function<std::string(const std::string& path, double max_tensor_bytes)>;

// `words` are the arguments after the program's name. Gives the exit status.
int run_program(const std::vector<std::string>& words, const OpenKernel& open_kernel = {},
                const DeclareOps& declare_ops = {}, const ConvertFile& convert = {});

}  // namespace kassay::cli
