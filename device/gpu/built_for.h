// Whether this build has code for a card. KASSAY_ARCHITECTURES is the list that it was compiled for.
#pragma once

#include <string>

#include "kassay/device/gpu/handles.h"

namespace kassay::gpu {

#ifdef __HIP__

inline constexpr const char* kSupported = "gfx90a, gfx942 or gfx950";

inline bool is_supported(const std::string& card) {
  return card == "gfx90a" || card == "gfx942" || card == "gfx950";
}

inline std::string option_for(const std::string& card) { return "-DCMAKE_HIP_ARCHITECTURES=" + card; }

// By name: a code object serves one chip, and some HIP runtimes abort when they are asked for another.
inline bool has_code(const std::string& card, const void* /*kernel*/) {
  const std::string built = KASSAY_ARCHITECTURES;
  return built.find(card) != std::string::npos || built.find("generic") != std::string::npos;
}

#else

inline constexpr const char* kSupported = "sm_80 or later";

inline bool is_supported(const std::string& card) { return std::stoi(card.substr(3)) >= 80; }

inline std::string option_for(const std::string& card) {
  return "-DCMAKE_CUDA_ARCHITECTURES=" + card.substr(3) + (card == "sm_90" ? "a" : "");
}

// Only the driver knows which PTX it can compile.
inline bool has_code(const std::string& /*card*/, const void* kernel) {
  cudaFuncAttributes attributes{};
  const cudaError_t error = cudaFuncGetAttributes(&attributes, kernel);
  (void)cudaGetLastError();
  return error != cudaErrorNoKernelImageForDevice && error != cudaErrorInvalidDeviceFunction &&
         error != cudaErrorUnsupportedPtxVersion && error != cudaErrorJitCompilerNotFound;
}

#endif

// Throws NoSuchDevice unless `kernel` can run on the card, which is the current one.
inline void require_code(const device::DeviceInfo& card, const void* kernel) {
  if (has_code(card.architecture, kernel)) return;
  const std::string subject = card.name + " (" + card.model + ") is " + card.architecture;
  if (!is_supported(card.architecture)) {
    throw device::NoSuchDevice(subject + ", and kassay's GPU code needs " + kSupported +
                               ". Python kernels run on any card, and --device emu:gfx942 needs none");
  }
  throw device::NoSuchDevice(subject + ", and this kassay was built for " + KASSAY_ARCHITECTURES +
                             ". Rebuild it: cmake -B build " + option_for(card.architecture) +
                             " && cmake --build build --target kassay_program");
}

}  // namespace kassay::gpu
