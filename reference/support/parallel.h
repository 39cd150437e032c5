#pragma once

#include <cstdint>
#include <functional>

namespace kassay {

// Runs body(0) to body(count - 1) on the OpenMP threads, roughly in order and in IeeeMode. The first
// exception stops the loop and is thrown again here.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body);

// The same, until a body gives false. `thread` is below thread_count(), and no two bodies share one at a
// time. True if no body gave false.
bool parallel_while(std::int64_t count, const std::function<bool(std::int64_t index, int thread)>& body);
int thread_count();

}  // namespace kassay
