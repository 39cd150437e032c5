// HIP's ways to launch a kernel.
#include <cstring>

#include "kassay/device/isa/machine/dispatch.h"
#include "kassay/device/isa/machine/waits.h"
#include "kassay/device/isa/runtime/modules.h"
#include "kassay/device/isa/runtime/streams.h"

using namespace kassay::isa;

namespace {

struct Configuration {
  dim3 grid, block;
  std::size_t shared_bytes;
  hipStream_t stream;
};

// Between <<< >>> and the stub that it calls.
thread_local std::vector<Configuration> configurations;

std::vector<std::byte> from_pointers(const Kernel& kernel, void** values) {
  std::vector<std::byte> packed(kernel.argument_bytes);
  for (const Kernel::Argument& argument : kernel.arguments) {
    if (argument.kind.starts_with("hidden_")) continue;
    require(values != nullptr);
    std::memcpy(packed.data() + argument.offset, *values++, argument.size);
  }
  return packed;
}

// `extra` gives a buffer and its size, each after its mark.
std::vector<std::byte> from_buffer(const Kernel& kernel, void** extra) {
  require(extra[0] == HIP_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == HIP_LAUNCH_PARAM_BUFFER_SIZE &&
          extra[4] == HIP_LAUNCH_PARAM_END);
  const auto* first = static_cast<const std::byte*>(extra[1]);
  std::vector packed(first, first + *static_cast<const std::size_t*>(extra[3]));
  packed.resize(std::max<std::size_t>(packed.size(), kernel.argument_bytes));
  return packed;
}

void launch(const Kernel& kernel, const Configuration& asked, std::vector<std::byte> arguments) {
  const Dispatch dispatch{
      kernel.object->shared_from_this(),          &kernel,
      {asked.grid.x, asked.grid.y, asked.grid.z}, {asked.block.x, asked.block.y, asked.block.z},
      static_cast<U32>(asked.shared_bytes),       std::move(arguments)};
  for (int axis = 0; axis < 3; ++axis) {
    const U64 threads = U64{dispatch.grid[axis]} * dispatch.block[axis];
    require(threads > 0 && threads <= UINT32_MAX && dispatch.block[axis] <= kMostThreads,
            hipErrorInvalidConfiguration);
  }
  require(dispatch.grid[0] <= INT32_MAX, hipErrorInvalidConfiguration);
  require(dispatch.threads() <= std::min(kMostThreads, kernel.most_threads), hipErrorInvalidConfiguration);
  require(asked.shared_bytes <= kMostSharedBytes - kernel.descriptor.shared_bytes);
  enqueue(asked.stream, [dispatch](U64 seed) {
    try {
      run_dispatch(dispatch, seed, is_troubled());
    } catch (const Trouble& trouble) {
      record(trouble);
    } catch (const std::exception& error) {
      record({Trouble::Kind::kLacking, std::string("isa:gfx942 could not run the kernel: ") + error.what()});
    }
  });
}

}  // namespace

hipError_t __hipPushCallConfiguration(dim3 gridDim, dim3 blockDim, size_t sharedMem, hipStream_t stream) {
  return serve([&] { configurations.push_back({gridDim, blockDim, sharedMem, stream}); });
}

hipError_t __hipPopCallConfiguration(dim3* gridDim, dim3* blockDim, size_t* sharedMem, hipStream_t* stream) {
  return serve([&] {
    require(!configurations.empty(), hipErrorInvalidConfiguration);
    const Configuration& last = configurations.back();
    std::tie(*gridDim, *blockDim, *sharedMem, *stream) =
        std::tie(last.grid, last.block, last.shared_bytes, last.stream);
    configurations.pop_back();
  });
}

hipError_t hipLaunchKernel(const void* function_address, dim3 numBlocks, dim3 dimBlocks, void** args,
                           size_t sharedMemBytes, hipStream_t stream) {
  return serve([&] {
    const Kernel& kernel = kernel_of(function_address);
    launch(kernel, {numBlocks, dimBlocks, sharedMemBytes, stream}, from_pointers(kernel, args));
  });
}

hipError_t hipModuleLaunchKernel(hipFunction_t f, unsigned int gridDimX, unsigned int gridDimY,
                                 unsigned int gridDimZ, unsigned int blockDimX, unsigned int blockDimY,
                                 unsigned int blockDimZ, unsigned int sharedMemBytes, hipStream_t stream,
                                 void** kernelParams, void** extra) {
  return serve([&] {
    const Kernel& kernel = kernel_of(f);
    require(extra == nullptr || kernelParams == nullptr);
    launch(kernel,
           {{gridDimX, gridDimY, gridDimZ}, {blockDimX, blockDimY, blockDimZ}, sharedMemBytes, stream},
           extra != nullptr ? from_buffer(kernel, extra) : from_pointers(kernel, kernelParams));
  });
}

// Code ported from CUDA asks for its shared memory, which an AMD GPU gives unasked.
hipError_t hipFuncSetAttribute(const void* /*function*/, hipFuncAttribute /*attribute*/, int /*value*/) {
  return hipSuccess;
}

hipError_t hipFuncGetAttributes(hipFuncAttributes* attr, const void* func) {
  return serve([&] {
    const Kernel& kernel = kernel_of(func);
    *attr = {};
    attr->sharedSizeBytes = kernel.descriptor.shared_bytes;
    attr->localSizeBytes = kernel.descriptor.scratch_bytes;
    attr->maxDynamicSharedSizeBytes = static_cast<int>(kMostSharedBytes - kernel.descriptor.shared_bytes);
    attr->maxThreadsPerBlock = static_cast<int>(kernel.most_threads);
    attr->numRegs = kernel.descriptor.registers();
  });
}

// A compute unit has four SIMDs, each with 512 registers for at most 8 waves.
hipError_t hipOccupancyMaxActiveBlocksPerMultiprocessor(int* numBlocks, const void* f, int blockSize,
                                                        size_t dynSharedMemPerBlk) {
  return serve([&] {
    require(blockSize > 0);
    const Descriptor& descriptor = kernel_of(f).descriptor;
    const int waves = 4 * std::min(8, kVectorRegisters / descriptor.registers());
    const std::size_t shared = std::max<std::size_t>(descriptor.shared_bytes + dynSharedMemPerBlk, 1);
    *numBlocks =
        std::min(waves / ((blockSize + kLanes - 1) / kLanes), static_cast<int>(kMostSharedBytes / shared));
  });
}
