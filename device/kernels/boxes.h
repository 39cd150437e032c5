// Hopper's copy engine (TMA): one thread has it bring a box of a tensor into a row of panels.
#pragma once

#include "kassay/device/kernels/warpgroups.h"

#ifdef KASSAY_TARGET_CUDA

#include <cuda.h>

namespace kassay::kernels::wgmma {

// Pages of rows of 16-bit values. A box is 64 whole rows of a page; those past its end are zeros. A kernel
// takes this as a __grid_constant__ parameter.
class Boxes {
 public:
  // Strides are in elements. If the engine cannot take the tensor, the result is not usable().
  Boxes(const void* data, int panels, std::int64_t rows, std::int64_t row_stride, std::int64_t pages,
        std::int64_t page_stride) {
    static const auto encode = find_encoder();
    const cuuint64_t shape[] = {kSide, cuuint64_t(rows), cuuint64_t(panels), cuuint64_t(pages)};
    const cuuint64_t strides[] = {cuuint64_t(2 * row_stride), 2 * kSide, cuuint64_t(2 * page_stride)};
    const cuuint32_t box[] = {kSide, kSide, cuuint32_t(panels), 1}, steps[] = {1, 1, 1, 1};
    usable_ = encode != nullptr && row_stride > 0 && page_stride > 0 &&
              encode(&map_, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, const_cast<void*>(data), shape, strides, box,
                     steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                     CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
  }
  Boxes() = default;

  __device__ bool usable() const { return usable_; }

  __device__ __forceinline__ void prefetch_description() const {
    if (usable_) asm volatile("prefetch.tensormap [%0];" ::"l"(&map_) : "memory");
  }

  // `once`: the cache may drop the rows first.
  __device__ __forceinline__ void copy(Panel* to, int page, int row, Delivery& delivery, bool once) const {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
        "[%0], [%1, {%2, %3, %2, %4}], [%5], %6;" ::"r"(std::uint32_t(__cvta_generic_to_shared(to))),
        "l"(&map_), "r"(0), "r"(row), "r"(page), "r"(delivery.address()), "l"(policy(once))
        : "memory");
  }

  // To the L2 cache. One outside the tensor does no harm, but takes 10 µs.
  __device__ __forceinline__ void prefetch(int page, int row) const {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %1, %3}];" ::"l"(&map_), "r"(0),
                 "r"(row), "r"(page)
                 : "memory");
  }

 private:
  // Through the runtime, so that nothing links to the driver.
  static decltype(&cuTensorMapEncodeTiled) find_encoder() {
    void* found = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &found, cudaEnableDefault);
#endif
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
  }

  __device__ __forceinline__ static std::uint64_t policy(bool once) {
    std::uint64_t first, usual;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(usual));
    return once ? first : usual;
  }

  CUtensorMap map_{};
  bool usable_ = false;
};

}  // namespace kassay::kernels::wgmma

#endif
