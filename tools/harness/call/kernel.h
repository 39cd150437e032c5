// Kernels as the harness sees them, from a C plugin or from anywhere else.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>

#include "kassay/device/plugin.h"

namespace kassay {

// The kernel reported a failure, or broke the rules of the call.
struct KernelFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct KernelCall : kassay_call {
  // The optional outputs that the kernel does not give. One that returns its outputs knows only once it has
  // run.
  std::set<std::string>* omitted = nullptr;
};

// The fields of kassay_kernel, and what only a Python kernel can say.
struct Kernel {
  std::function<kassay_status(const KernelCall&)> run;
  std::function<kassay_status(const kassay_call&, kassay_plan&)> plan;
  std::string convention;
  std::map<std::string, std::string> inplace;  // output → input
  std::uint32_t flags = 0;
  std::optional<std::set<std::string>> takes;  // the tensors and parameters that it looks at; by default all

  [[nodiscard]] bool has(kassay_kernel_flag flag) const { return (flags & flag) != 0; }
};

struct KernelSet {
  std::string name;
  kassay_platform platform = KASSAY_PLATFORM_HOST;
  std::map<std::string, Kernel> by_op;
};

// Both throw InputError that says what is wrong with the plugin. A library stays loaded.
KernelSet load_plugin(const std::filesystem::path& library);
KernelSet adopt_plugin(const kassay_plugin& plugin);
// Throws InputError if the kernel declares a convention or an alias that the op does not have.
void check_declaration(const std::string& op_name, const Kernel& kernel);

}  // namespace kassay
