// What a back end's shared library gives to discovery.
#pragma once

#include <memory>
#include <vector>

#include "kassay/device/backend.h"

namespace kassay::device {

struct BackendModule {
  // Throws NoSuchDevice with the runtime's own words if it cannot look.
  std::vector<DeviceInfo> (*list)();
  // `index` counts in that list.
  std::shared_ptr<Device> (*open)(int index);
};

}  // namespace kassay::device

extern "C" __attribute__((visibility("default"))) const kassay::device::BackendModule* kassay_get_backend();
