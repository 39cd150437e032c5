#include "kassay/reference/support/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>

#include "kassay/reference/formats/float_mode.h"

namespace kassay {

int thread_count() { return omp_get_max_threads(); }

bool parallel_while(std::int64_t count, const std::function<bool(std::int64_t, int)>& body) {
  // Many short bodies would queue for the counter. Longer batches would scatter the reads of a file.
  const std::int64_t batch = std::clamp<std::int64_t>(count / thread_count() / 128, 1, 8);
  alignas(64) std::atomic<std::int64_t> next = 0;
  alignas(64) std::atomic<bool> stopped = false, failed = false;
  std::exception_ptr error;
#pragma omp parallel if (count > 1)
  try {
    const IeeeMode ieee;
    const int thread = omp_get_thread_num();
    for (std::int64_t first = 0; !stopped && (first = next.fetch_add(batch)) < count;) {
      for (std::int64_t i = first; i < std::min(first + batch, count) && !stopped; ++i) {
        if (!body(i, thread)) stopped = true;
      }
    }
  } catch (...) {
    stopped = true;
    if (!failed.exchange(true)) error = std::current_exception();
  }
  if (error) std::rethrow_exception(error);
  return !stopped;
}

void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  parallel_while(count, [&](std::int64_t index, int /*thread*/) {
    body(index);
    return true;
  });
}

}  // namespace kassay
