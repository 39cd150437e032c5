// A runtime with one card, whose architecture is KASSAY_MOCK_CARD. It can be opened, and does nothing else.
#include <cstdlib>
#include <cstring>

#include "kassay/device/gpu/runtime.h"

using kassay::gpu::runtime::Error;

#ifndef __CUDA_ARCH__  // Device code has functions of these names.
extern "C" {

Error KASSAY_GPU(GetDeviceCount)(int* count) {
  *count = 1;
  return KASSAY_GPU(Success);
}

Error KASSAY_GPU(GetDeviceProperties)(kassay::gpu::runtime::Properties* properties, int /*index*/) {
  const char* card = std::getenv("KASSAY_MOCK_CARD");
  std::strcpy(properties->name, "Mock");
#ifdef __HIP__
  std::strcat(std::strcpy(properties->gcnArchName, card), ":sramecc+:xnack-");
#else
  const int number = std::atoi(card + std::strlen("sm_"));
  properties->major = number / 10;
  properties->minor = number % 10;
#endif
  return KASSAY_GPU(Success);
}

Error KASSAY_GPU(SetDevice)(int /*index*/) { return KASSAY_GPU(Success); }
Error KASSAY_GPU(GetLastError)() { return KASSAY_GPU(Success); }
Error KASSAY_GPU(StreamDestroy)(kassay::gpu::runtime::Stream /*stream*/) { return KASSAY_GPU(Success); }
Error KASSAY_GPU(StreamCreateWithFlags)(kassay::gpu::runtime::Stream* /*stream*/, unsigned /*flags*/) {
  return KASSAY_GPU(Success);
}

#ifndef __HIP__
Error cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, const void* /*kernel*/) {
  return std::getenv("KASSAY_MOCK_HAS_CODE") != nullptr ? cudaSuccess : cudaErrorNoKernelImageForDevice;
}
#endif
}
#endif
