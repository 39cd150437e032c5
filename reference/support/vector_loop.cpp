#include "kassay/reference/support/vector_loop.h"

#include <cstdlib>
#include <string_view>

namespace kassay {

bool uses_avx512() {
#ifdef KASSAY_AVX512
  static const bool kUses = [] {
    const char* setting = std::getenv("KASSAY_AVX512");
    return (setting == nullptr || std::string_view(setting) != "0") && __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512bw");
  }();
  return kUses;
#else
  return false;
#endif
}

}  // namespace kassay
