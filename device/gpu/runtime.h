// The CUDA and HIP runtimes under one set of names. KASSAY_GPU(Malloc) is cudaMalloc or hipMalloc.
#pragma once

#include <cstddef>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#define KASSAY_GPU(name) hip##name
#else
#include <cuda_runtime.h>
#define KASSAY_GPU(name) cuda##name
#endif

namespace kassay::gpu::runtime {

using Error = KASSAY_GPU(Error_t);
using Stream = KASSAY_GPU(Stream_t);

#ifdef __HIP__
using Attribute = hipDeviceAttribute_t;
using Properties = hipDeviceProp_t;
inline constexpr Attribute kMaxSharedBytes = hipDeviceAttributeMaxSharedMemoryPerBlock;
inline constexpr Attribute kMultiprocessorCount = hipDeviceAttributeMultiprocessorCount;
inline constexpr Error kOutOfMemory = hipErrorOutOfMemory;
inline Error allocate_pinned(void** memory, std::size_t bytes) { return hipHostMalloc(memory, bytes, 0); }
inline Error free_pinned(void* memory) { return hipHostFree(memory); }
#else
using Attribute = cudaDeviceAttr;
using Properties = cudaDeviceProp;
inline constexpr Attribute kMaxSharedBytes = cudaDevAttrMaxSharedMemoryPerBlockOptin;
inline constexpr Attribute kMultiprocessorCount = cudaDevAttrMultiProcessorCount;
inline constexpr Error kOutOfMemory = cudaErrorMemoryAllocation;
inline Error allocate_pinned(void** memory, std::size_t bytes) { return cudaMallocHost(memory, bytes); }
inline Error free_pinned(void* memory) { return cudaFreeHost(memory); }
#endif

}  // namespace kassay::gpu::runtime
