#include "kassay/harness/call/kernel.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include "kassay/compare/judge/policy.h"
#include "kassay/device/discovery.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

Kernel adopt_kernel(const kassay_kernel& declared) {
  if (declared.run == nullptr)
    throw InputError(fmt::format("the kernel for {} has no run function", declared.op));
  Kernel kernel{.run = [run = declared.run](const kassay_call& call) { return run(&call); },
                .convention = text_or_empty(declared.convention),
                .flags = declared.flags};
  if (declared.plan != nullptr) {
    kernel.plan = [plan = declared.plan](const kassay_call& call, kassay_plan& needs) {
      return plan(&call, &needs);
    };
  }
  std::string aliases = text_or_empty(declared.inplace);
  std::erase(aliases, ' ');
  for (const std::string& alias : split(aliases, ',')) {
    const std::vector<std::string> names = split(alias, '=');
    if (names.size() != 2) throw InputError(fmt::format("inplace '{}' is not OUTPUT=INPUT", alias));
    kernel.inplace[names[0]] = names[1];
  }
  return kernel;
}

}  // namespace

void check_declaration(const std::string& op_name, const Kernel& kernel) {
  const Op& op = find_op(op_name);
  check_policy({kernel.convention}, {&op});
  for (const auto& [output, input] : kernel.inplace) {
    if (find_named(op.outputs, output) == nullptr)
      throw_unknown(op.name + " output", output, names_of(op.outputs));
    if (find_named(op.inputs, input) == nullptr)
      throw_unknown(op.name + " input", input, names_of(op.inputs));
  }
}

KernelSet adopt_plugin(const kassay_plugin& plugin) {
  if (plugin.abi_version != KASSAY_ABI_VERSION) {
    throw InputError(fmt::format(
        "it has plugin ABI version {}, and this kassay has version {}: rebuild it with this plugin.h",
        plugin.abi_version, KASSAY_ABI_VERSION));
  }
  KernelSet kernels{text_or_empty(plugin.name), plugin.platform};
  for (const kassay_kernel& declared : std::span(plugin.kernels, std::max(plugin.kernel_count, 0))) {
    const std::string op = find_op(text_or_empty(declared.op)).name;
    if (!kernels.by_op.emplace(op, adopt_kernel(declared)).second)
      throw InputError("it has two kernels for " + op);
    check_declaration(op, kernels.by_op.at(op));
  }
  return kernels;
}

KernelSet load_plugin(const std::filesystem::path& library) {
  try {
    const bool shipped = library == "mpi" || library == "nccl" || library == "rccl";
    const auto path =
        shipped ? device::module_directory() / ("libkassay_plugin_" + library.string() + ".so") : library;
    if (!std::filesystem::exists(path))
      throw InputError(shipped ? "it was not built, as CMake did not find its library"
                               : "there is no such file");
    void* handle = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) throw InputError(fmt::format("it does not load: {}", dlerror()));
    const auto get_plugin =
        reinterpret_cast<decltype(&kassay_get_plugin)>(dlsym(handle, "kassay_get_plugin"));
    if (get_plugin == nullptr)
      throw InputError("it is not a kassay plugin: it does not export kassay_get_plugin");
    const kassay_plugin* plugin = get_plugin();
    if (plugin == nullptr) throw InputError("its kassay_get_plugin returned null");
    return adopt_plugin(*plugin);
  } catch (const InputError& error) {
    throw InputError(fmt::format("plugin {}: {}", library.string(), error.what()));
  }
}

}  // namespace kassay
