// A stream is a thread of the source emulator's kind.
#pragma once

#include "kassay/device/emulator/queue.h"
#include "kassay/device/isa/runtime/errors.h"

namespace kassay::isa {

using Task = emu::Queue::Task;

// Or records it, while the stream is captured.
void enqueue(hipStream_t stream, Task task);
bool is_captured(hipStream_t stream);

// Both refuse during a capture.
void wait_for(hipStream_t stream);
void wait_for_device();
// For what a graph cannot hold: refuses if this thread is capturing one.
void forbid_in_capture();

}  // namespace kassay::isa
