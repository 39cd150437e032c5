// The runtime's errors as exceptions, and its handles with owners.
#pragma once

#include <memory>
#include <string>

#include "kassay/device/backend.h"
#include "kassay/device/gpu/runtime.h"

namespace kassay::gpu {

inline void check(runtime::Error error, const char* doing) {
  if (error == KASSAY_GPU(Success)) return;
  (void)KASSAY_GPU(GetLastError)();  // Or the next launch would report it again.
  throw device::DeviceError(std::string(doing) + ": " + KASSAY_GPU(GetErrorString)(error));
}

inline void select(int index) { check(KASSAY_GPU(SetDevice)(index), "selecting the device"); }

// Owns a runtime handle. An error in releasing one has nobody to go to.
template <class Handle>
std::shared_ptr<Handle> own(Handle* handle, runtime::Error (*release)(Handle*)) {
  return {handle, [release](Handle* owned) { (void)release(owned); }};
}

inline auto make_event() {
  KASSAY_GPU(Event_t) event = nullptr;
  check(KASSAY_GPU(EventCreate)(&event), "creating an event");
  return own(event, KASSAY_GPU(EventDestroy));
}

inline auto make_queue(int index) {
  select(index);
  runtime::Stream stream = nullptr;
  check(KASSAY_GPU(StreamCreateWithFlags)(&stream, KASSAY_GPU(StreamNonBlocking)), "creating a stream");
  return own(stream, KASSAY_GPU(StreamDestroy));
}

using Queue = decltype(make_queue(0));

}  // namespace kassay::gpu
