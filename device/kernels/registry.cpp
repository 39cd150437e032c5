#include "kassay/device/kernels/registry.h"

#include <vector>

namespace kassay::kernels {
namespace {

std::vector<kassay_kernel>& registered() {
  static std::vector<kassay_kernel> kernels;
  return kernels;
}

}  // namespace

Registration::Registration(const kassay_kernel& kernel) noexcept { registered().push_back(kernel); }

}  // namespace kassay::kernels

const kassay_plugin* kassay_get_plugin() {
  const auto& kernels = kassay::kernels::registered();
  static const kassay_plugin plugin{KASSAY_ABI_VERSION, KASSAY_PLUGIN_PLATFORM, KASSAY_PLUGIN_NAME,
                                    kernels.data(), static_cast<int32_t>(kernels.size())};
  return &plugin;
}
