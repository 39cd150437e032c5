#include "kassay/device/isa/runtime/errors.h"

#include <mutex>
#include <utility>

#include "kassay/device/backend.h"

namespace kassay::isa {
namespace {

std::mutex errors_mutex;
std::optional<Trouble> first_trouble;
std::atomic<bool> troubled = false;
thread_local hipError_t last_error = hipSuccess;

constexpr hipError_t code_of(Trouble::Kind kind) {
  if (kind == Trouble::Kind::kFault) return hipErrorLaunchFailure;
  return kind == Trouble::Kind::kLacking ? hipErrorNotSupported : hipErrorInvalidImage;
}

std::pair<const char*, const char*> words_for(hipError_t code) {
#define KASSAY_WORDS(name, text) \
  case name:                     \
    return { #name, text }
  switch (code) {
    KASSAY_WORDS(hipSuccess, "no error");
    KASSAY_WORDS(hipErrorInvalidValue, "invalid argument");
    KASSAY_WORDS(hipErrorOutOfMemory, "out of memory");
    KASSAY_WORDS(hipErrorInvalidConfiguration, "invalid configuration argument");
    KASSAY_WORDS(hipErrorInvalidDevice, "invalid device ordinal");
    KASSAY_WORDS(hipErrorInvalidDeviceFunction, "invalid device function");
    KASSAY_WORDS(hipErrorInvalidHandle, "invalid resource handle");
    KASSAY_WORDS(hipErrorInvalidImage, "device kernel image is invalid");
    KASSAY_WORDS(hipErrorInvalidSymbol, "invalid device symbol");
    KASSAY_WORDS(hipErrorFileNotFound, "file not found");
    KASSAY_WORDS(hipErrorNotFound, "named symbol not found");
    KASSAY_WORDS(hipErrorNotReady, "device not ready");
    KASSAY_WORDS(hipErrorNotSupported, "operation not supported");
    KASSAY_WORDS(hipErrorLaunchFailure, "unspecified launch failure");
    KASSAY_WORDS(hipErrorIllegalState, "the operation cannot be performed in the present state");
    KASSAY_WORDS(hipErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing");
    KASSAY_WORDS(hipErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture");
    default:
      return {"hipErrorUnknown", "unknown error"};
  }
#undef KASSAY_WORDS
}

}  // namespace

void record(const Trouble& trouble) {
  const std::lock_guard lock(errors_mutex);
  if (!first_trouble) first_trouble = trouble;
  troubled = true;
}

const std::atomic<bool>& is_troubled() { return troubled; }

hipError_t serve(const std::function<void()>& body) {
  try {
    body();
    return hipSuccess;
  } catch (const Refusal& refusal) {
    return last_error = refusal.code;
  } catch (const Trouble& trouble) {
    record(trouble);
    return last_error = code_of(trouble.kind);
  } catch (const device::OutOfMemory&) {
    return last_error = hipErrorOutOfMemory;
  } catch (const std::bad_alloc&) {
    return last_error = hipErrorOutOfMemory;
  }
}

}  // namespace kassay::isa

using namespace kassay::isa;

void kassay_isa_take_trouble(std::optional<Trouble>* trouble) {
  const std::lock_guard lock(errors_mutex);
  *trouble = std::exchange(first_trouble, std::nullopt);
  troubled = false;
}

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
hipError_t hipPeekAtLastError() { return last_error; }
const char* hipGetErrorName(hipError_t hip_error) { return words_for(hip_error).first; }

const char* hipGetErrorString(hipError_t hipError) {
  const std::lock_guard lock(errors_mutex);
  if (!first_trouble || (hipError != code_of(first_trouble->kind) && hipError != hipErrorLaunchFailure))
    return words_for(hipError).second;
  thread_local std::string text;
  text = first_trouble->what();
  return text.c_str();
}
