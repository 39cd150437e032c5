// Kernels as the harness sees them, from a C plugin or from anywhere else.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "kassay/device/plugin.h"

namespace kassay {

// The fields of kassay_kernel.
struct Kernel {
  std::function<kassay_status(const kassay_call&)> run;
  std::function<kassay_status(const kassay_call&, kassay_plan&)> plan;
  std::string convention;
  std::map<std::string, std::string> inplace;  // output → input
  std::uint32_t flags = 0;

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
