// What HIP says of its one device, which has an MI300X's limits.
#include <cstring>

#include "kassay/device/host/memory.h"
#include "kassay/device/isa/machine/dispatch.h"
#include "kassay/device/isa/machine/waits.h"
#include "kassay/device/isa/runtime/errors.h"

using namespace kassay::isa;

namespace {

int attribute(hipDeviceAttribute_t which) {
  switch (which) {
    case hipDeviceAttributeMultiprocessorCount:
      return kComputeUnits;
    case hipDeviceAttributeMaxSharedMemoryPerBlock:
    case hipDeviceAttributeMaxSharedMemoryPerMultiprocessor:
      return kMostSharedBytes;
    case hipDeviceAttributeWarpSize:
      return kLanes;
    case hipDeviceAttributeMaxThreadsPerBlock:
    case hipDeviceAttributeMaxBlockDimX:
    case hipDeviceAttributeMaxBlockDimY:
    case hipDeviceAttributeMaxBlockDimZ:
      return kMostThreads;
    case hipDeviceAttributeMaxThreadsPerMultiProcessor:
      return 2 * kMostThreads;
    case hipDeviceAttributeMaxGridDimX:
      return INT32_MAX;
    case hipDeviceAttributeMaxGridDimY:
    case hipDeviceAttributeMaxGridDimZ:
    case hipDeviceAttributeMaxRegistersPerBlock:
      return 65536;
    case hipDeviceAttributeComputeCapabilityMajor:
      return 9;
    case hipDeviceAttributeComputeCapabilityMinor:
      return 4;
    case hipDeviceAttributeClockRate:
      return 2'000'000;
    case hipDeviceAttributeL2CacheSize:
      return 4 << 20;
    default:
      lack("HIP's device attribute " + std::to_string(which));
  }
}

void require_device(int device) { require(device == 0, hipErrorInvalidDevice); }

}  // namespace

hipError_t hipInit(unsigned int /*flags*/) { return hipSuccess; }

hipError_t hipRuntimeGetVersion(int* runtimeVersion) {
  return serve([&] { *runtimeVersion = HIP_VERSION; });
}

hipError_t hipGetDeviceCount(int* count) {
  return serve([&] { *count = 1; });
}

hipError_t hipGetDevice(int* deviceId) {
  return serve([&] { *deviceId = 0; });
}

hipError_t hipSetDevice(int deviceId) {
  return serve([&] { require_device(deviceId); });
}

hipError_t hipDeviceCanAccessPeer(int* canAccessPeer, int /*device*/, int /*peer*/) {
  return serve([&] { *canAccessPeer = 0; });
}

hipError_t hipDeviceEnablePeerAccess(int /*peer*/, unsigned int /*flags*/) {
  return serve([] { throw Refusal{hipErrorInvalidDevice}; });
}

hipError_t hipDeviceGetAttribute(int* pi, hipDeviceAttribute_t attr, int deviceId) {
  return serve([&] {
    require_device(deviceId);
    *pi = attribute(attr);
  });
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* prop, int deviceId) {
  return serve([&] {
    require_device(deviceId);
    *prop = {};
    std::strcpy(prop->name, "CPU emulator of gfx942 code");
    std::strcpy(prop->gcnArchName, "gfx942:sramecc+:xnack-");
    prop->totalGlobalMem = kassay::device::available_host_bytes();
    prop->sharedMemPerBlock = prop->maxSharedMemoryPerMultiProcessor = kMostSharedBytes;
    prop->multiProcessorCount = kComputeUnits;
    prop->warpSize = kLanes;
    prop->maxThreadsPerBlock = kMostThreads;
    prop->maxThreadsPerMultiProcessor = attribute(hipDeviceAttributeMaxThreadsPerMultiProcessor);
    prop->regsPerBlock = attribute(hipDeviceAttributeMaxRegistersPerBlock);
    prop->major = attribute(hipDeviceAttributeComputeCapabilityMajor);
    prop->minor = attribute(hipDeviceAttributeComputeCapabilityMinor);
    prop->clockRate = attribute(hipDeviceAttributeClockRate);
    prop->l2CacheSize = attribute(hipDeviceAttributeL2CacheSize);
    for (int axis = 0; axis < 3; ++axis) {
      prop->maxThreadsDim[axis] = kMostThreads;
      prop->maxGridSize[axis] =
          attribute(axis == 0 ? hipDeviceAttributeMaxGridDimX : hipDeviceAttributeMaxGridDimY);
    }
  });
}
