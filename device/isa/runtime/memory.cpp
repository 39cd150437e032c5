// HIP's allocations, copies and fills. Every kind of memory is the host's.
#include <algorithm>
#include <cstring>
#include <map>

#include "kassay/device/host/memory.h"
#include "kassay/device/isa/machine/address_space.h"
#include "kassay/device/isa/runtime/streams.h"

using namespace kassay::isa;

namespace {

std::mutex mutex;
// Never destroyed: memory may be freed while the program exits.
auto& allocations = *new std::map<void*, kassay::device::Memory>;

void allocate(void** address, std::size_t bytes) {
  const kassay::device::Memory memory = bytes > 0 ? map_for_kernels(bytes) : nullptr;
  *address = memory.get();
  const std::lock_guard lock(mutex);
  allocations[*address] = memory;
}

void release(void* address) {
  const std::lock_guard lock(mutex);
  require(allocations.erase(address) > 0 || address == nullptr);
}

// As in HIP, a call is done with pageable memory by the time that it returns.
void copy(void* to, const void* from, std::size_t bytes, hipStream_t stream) {
  if (bytes == 0) return;
  const bool knows_source = is_mapped(from, bytes), knows_target = is_mapped(to, bytes);
  require((knows_source || !is_mapped(from, 1)) && (knows_target || !is_mapped(to, 1)));
  if (knows_source || is_captured(stream)) {
    enqueue(stream, [=](U64) { std::memmove(to, from, bytes); });
  } else {
    const auto* first = static_cast<const std::byte*>(from);
    enqueue(stream, [to, saved = std::vector(first, first + bytes)](U64) {
      std::memcpy(to, saved.data(), saved.size());
    });
  }
  if (!knows_target && !is_captured(stream)) wait_for(stream);
}

template <class T>
hipError_t fill(void* to, T value, std::size_t count, hipStream_t stream) {
  return serve([&] {
    require(count == 0 || is_mapped(to, count * sizeof(T)));
    enqueue(stream, [=](U64) { std::fill_n(static_cast<T*>(to), count, value); });
  });
}

}  // namespace

hipError_t hipMalloc(void** ptr, size_t size) {
  return serve([&] {
    forbid_in_capture();
    allocate(ptr, size);
  });
}

hipError_t hipFree(void* ptr) {
  return serve([&] {
    wait_for_device();
    release(ptr);
  });
}

hipError_t hipExtMallocWithFlags(void** ptr, size_t sizeBytes, unsigned int /*flags*/) {
  return hipMalloc(ptr, sizeBytes);
}
hipError_t hipMallocManaged(void** dev_ptr, size_t size, unsigned int /*flags*/) {
  return hipMalloc(dev_ptr, size);
}
hipError_t hipHostMalloc(void** ptr, size_t size, unsigned int /*flags*/) { return hipMalloc(ptr, size); }
hipError_t hipHostFree(void* ptr) { return hipFree(ptr); }

hipError_t hipHostGetDevicePointer(void** devPtr, void* hstPtr, unsigned int /*flags*/) {
  return serve([&] {
    require(is_mapped(hstPtr, 1));
    *devPtr = hstPtr;
  });
}

hipError_t hipMallocAsync(void** dev_ptr, size_t size, hipStream_t /*stream*/) {
  return serve([&] { allocate(dev_ptr, size); });
}

// The task owns the memory, so a graph keeps it for as long as it can be replayed.
hipError_t hipFreeAsync(void* dev_ptr, hipStream_t stream) {
  return serve([&] {
    const std::lock_guard lock(mutex);
    const auto freed = allocations.extract(dev_ptr);
    require(!freed.empty() || dev_ptr == nullptr);
    if (freed) enqueue(stream, [memory = freed.mapped()](U64) {});
  });
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) {
  return serve([&] { *free = *total = kassay::device::available_host_bytes(); });
}

hipError_t hipMemcpyAsync(void* dst, const void* src, size_t sizeBytes, hipMemcpyKind /*kind*/,
                          hipStream_t stream) {
  return serve([&] { copy(dst, src, sizeBytes, stream); });
}

hipError_t hipMemcpyWithStream(void* dst, const void* src, size_t sizeBytes, hipMemcpyKind /*kind*/,
                               hipStream_t stream) {
  return serve([&] {
    forbid_in_capture();
    copy(dst, src, sizeBytes, stream);
    wait_for(stream);
  });
}

hipError_t hipMemcpy(void* dst, const void* src, size_t sizeBytes, hipMemcpyKind kind) {
  return hipMemcpyWithStream(dst, src, sizeBytes, kind, nullptr);
}

hipError_t hipMemcpy2DAsync(void* dst, size_t dpitch, const void* src, size_t spitch, size_t width,
                            size_t height, hipMemcpyKind /*kind*/, hipStream_t stream) {
  return serve([&] {
    require(width <= dpitch && width <= spitch);
    for (std::size_t row = 0; row < height; ++row)
      copy(static_cast<char*>(dst) + row * dpitch, static_cast<const char*>(src) + row * spitch, width,
           stream);
  });
}

hipError_t hipMemsetAsync(void* dst, int value, size_t sizeBytes, hipStream_t stream) {
  return fill(dst, static_cast<U8>(value), sizeBytes, stream);
}

hipError_t hipMemsetD32Async(hipDeviceptr_t dst, int value, size_t count, hipStream_t stream) {
  return fill(dst, value, count, stream);
}

hipError_t hipMemset(void* dst, int value, size_t sizeBytes) {
  const hipError_t filled = hipMemsetAsync(dst, value, sizeBytes, nullptr);
  return filled != hipSuccess ? filled : hipStreamSynchronize(nullptr);
}
