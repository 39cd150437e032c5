#include <cstdio>
#include <cstdlib>

#include "kassay/verify/program.h"

#ifdef KASSAY_NEEDS_AVX2
// Ahead of every static initialiser, any of which may already use these instructions.
__attribute__((constructor(101))) static void require_avx2() {
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return;
  std::fputs(
      "verify: this build needs AVX2 and FMA, which this processor lacks; "
      "configure with -DKASSAY_CPU_LEVEL=x86-64\n",
      stderr);
  std::_Exit(2);
}
#endif

int main(int argc, char** argv) { return kassay::cli::run_program({argv + 1, argv + argc}); }
