#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace kassay {

// Storage for vector loops: it starts on a cache line, and new elements are not cleared.
template <class T>
struct ScratchAllocator {
  using value_type = T;
  static constexpr std::align_val_t kCacheLine{64};

  ScratchAllocator() = default;
  template <class Other>
  explicit ScratchAllocator(const ScratchAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(::operator new(count * sizeof(T), kCacheLine)); }
  void deallocate(T* elements, std::size_t /*count*/) { ::operator delete(elements, kCacheLine); }
  void construct(T* /*element*/) {}
  bool operator==(const ScratchAllocator&) const = default;
};

using Scratch = std::vector<double, ScratchAllocator<double>>;

}  // namespace kassay
