// Launching a kernel on the call's stream, and what a launcher may ask about the device.
#pragma once

#include <type_traits>

#include "kassay/device/portable/target.h"

#ifndef KASSAY_TARGET_EMULATOR
#include "kassay/device/gpu/runtime.h"
#endif

namespace kassay::gpu {

// A grid or block size. Unlike dim3 it does not wrap, so a size past 2^32 fails the launch.
struct Extent {
  // NOLINTNEXTLINE(google-explicit-constructor): a number is a size, as with dim3.
  Extent(std::int64_t x, std::int64_t y = 1, std::int64_t z = 1) : size(narrow(x), narrow(y), narrow(z)) {}
  Extent(dim3 whole) : size(whole) {}  // NOLINT(google-explicit-constructor)

  dim3 size;

 private:
  static unsigned narrow(std::int64_t n) { return n < 0 || n > UINT32_MAX ? UINT32_MAX : unsigned(n); }
};

#ifdef KASSAY_TARGET_EMULATOR

// Static and dynamic shared memory that one block may use.
inline std::size_t max_shared_bytes() { return emu::target(kAmd).shared_bytes; }
// Few, so that small cases go round grid-stride loops too.
inline int multiprocessor_count() { return 4; }

// kernel<<<grid, block, shared_bytes, call->stream>>>(arguments...); a refused launch is KASSAY_FAILED.
template <class... Parameters>
kassay_status launch(const kassay_call* call, void (*kernel)(Parameters...), Extent grid, Extent block,
                     std::size_t shared_bytes, std::type_identity_t<Parameters>... arguments) {
  const auto closure = [=] { kernel(arguments...); };
  using Closure = decltype(closure);
  static_assert(std::is_trivially_copy_constructible_v<Closure> && alignof(Closure) <= 16);
  const char* error =
      emu::launch(call->stream, {.target = emu::target(kAmd),
                                 .grid = grid.size,
                                 .block = block.size,
                                 .shared_bytes = shared_bytes,
                                 .run_lane = [](const void* saved) { (*static_cast<Closure*>(saved))(); },
                                 .closure = &closure,
                                 .closure_bytes = sizeof(closure),
                                 .static_shared_anchor = emu::static_shared_anchor});
  return error == nullptr ? KASSAY_OK : kassay_refuse(call, KASSAY_FAILED, error);
}

#else

inline int device_attribute(runtime::Attribute attribute) {
  int device = 0;
  int value = 0;
  // A failure here is the runtime's last error, and the launch that follows reports it.
  (void)KASSAY_GPU(GetDevice)(&device);
  (void)KASSAY_GPU(DeviceGetAttribute)(&value, attribute, device);
  return value;
}

inline std::size_t max_shared_bytes() { return device_attribute(runtime::kMaxSharedBytes); }
inline int multiprocessor_count() { return device_attribute(runtime::kMultiprocessorCount); }

namespace detail {

#ifdef KASSAY_TARGET_CUDA
// Past 48 KiB, static memory included, a kernel must opt in. Asking for all there is gives the same setting
// whichever thread or size asks.
template <class Kernel>
cudaFuncAttributes prepare(Kernel* kernel, std::size_t shared_bytes) {
  cudaFuncAttributes built{};
  if (cudaFuncGetAttributes(&built, kernel) == cudaSuccess &&
      shared_bytes > std::size_t(built.maxDynamicSharedSizeBytes)) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         int(max_shared_bytes() - built.sharedSizeBytes));
  }
  return built;
}
#endif

inline kassay_status launch_status(const kassay_call* call) {
  const runtime::Error error = KASSAY_GPU(GetLastError)();
  if (error == KASSAY_GPU(Success)) return KASSAY_OK;
  return kassay_refuse(call, KASSAY_FAILED, KASSAY_GPU(GetErrorString)(error));
}

}  // namespace detail

template <class... Parameters>
kassay_status launch(const kassay_call* call, void (*kernel)(Parameters...), Extent grid, Extent block,
                     std::size_t shared_bytes, std::type_identity_t<Parameters>... arguments) {
#ifdef KASSAY_TARGET_CUDA
  if (shared_bytes > 0) detail::prepare(kernel, shared_bytes);
#endif
  const auto stream = static_cast<runtime::Stream>(call->stream);
  // clang-format off
  kernel<<<grid.size, block.size, shared_bytes, stream>>>(arguments...);
  // clang-format on
  return detail::launch_status(call);
}

#endif

// As launch, but from sm_90 on the blocks may start before the stream's earlier kernels end, which hides the
// time to launch. So each must call await_earlier_kernels before it touches global memory. Each kCluster
// neighbouring blocks are then a cluster, and so are on one side of the L2 cache.
template <unsigned kCluster = 1, class... Parameters>
kassay_status launch_overlapped(const kassay_call* call, void (*kernel)(Parameters...), Extent grid,
                                Extent block, std::size_t shared_bytes,
                                std::type_identity_t<Parameters>... arguments) {
#if defined(KASSAY_TARGET_CUDA) && CUDART_VERSION >= 12030  // Before that, a graph cannot hold such a launch.
  if (detail::prepare(kernel, shared_bytes).ptxVersion >= 90) {
    cudaLaunchAttribute how[2] = {};
    how[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    how[0].val.programmaticStreamSerializationAllowed = 1;
    how[1].id = cudaLaunchAttributeClusterDimension;
    how[1].val.clusterDim = {kCluster, 1, 1};
    const cudaLaunchConfig_t config{grid.size,    block.size,
                                    shared_bytes, static_cast<cudaStream_t>(call->stream),
                                    how,          kCluster > 1 ? 2 : 1};
    cudaLaunchKernelEx(&config, kernel, arguments...);
    return detail::launch_status(call);
  }
#endif
  return launch(call, kernel, grid, block, shared_bytes, arguments...);
}

// It also lets an overlapped kernel after this one start.
__device__ __forceinline__ void await_earlier_kernels() {
#if defined(KASSAY_TARGET_CUDA) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

}  // namespace kassay::gpu
