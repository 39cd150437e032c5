// Runs a hot loop on the widest vectors that the processor has, in a build that needs only AVX2.
#pragma once

#include <cstdint>
#include <span>

// Before a loop in which no iteration reads what another writes. Clang checks that at run time instead.
#ifdef __clang__
#define KASSAY_INDEPENDENT_ITERATIONS
#else
#define KASSAY_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace kassay {

// False where the processor or the build lacks AVX-512, or the environment has KASSAY_AVX512=0.
bool uses_avx512();

#if defined(__x86_64__) && !defined(KASSAY_NO_AVX512)
#define KASSAY_AVX512 gnu::target("avx512f,avx512dq,avx512vl,avx512bw")

template <class Loop>
[[KASSAY_AVX512, gnu::flatten]] auto with_avx512(Loop loop) {
  return loop();
}
#endif

// Gives loop(), which is compiled once for each width. The bits are the same at both: nothing is contracted
// or reordered. Capture by value what the loop reads, or the compiler must assume that its stores change it.
template <class Loop>
auto vector_loop(Loop loop) {
#ifdef KASSAY_AVX512
  if (uses_avx512()) return with_avx512(loop);
#endif
  return loop();
}

// values[i] = value_at(first + i)
template <class ValueAt>
void fill_values(std::int64_t first, std::span<double> values, ValueAt value_at) {
  vector_loop([=, count = std::ssize(values)] {
    KASSAY_INDEPENDENT_ITERATIONS
    for (std::int64_t i = 0; i < count; ++i) values[i] = value_at(first + i);
  });
}

// The number of i below `count` for which holds(i).
template <class Holds>
std::int64_t count_where(std::int64_t count, Holds holds) {
  return vector_loop([=] {
    std::int64_t found = 0;
    for (std::int64_t i = 0; i < count; ++i) found += holds(i) ? 1 : 0;
    return found;
  });
}

}  // namespace kassay
