#pragma once

#include <cstdint>
#include <functional>

namespace kassay {

// Runs body(0) to body(count - 1) on the OpenMP threads, roughly in order. The first exception stops the
// loop and is thrown again here.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body);

}  // namespace kassay
