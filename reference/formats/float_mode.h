#pragma once

#include <cfenv>

namespace kassay {

// IEEE arithmetic on this thread while it lives. A user's code may have set flush-to-zero, as loading a
// library that was linked with -ffast-math does, and the oracles need their subnormals.
class IeeeMode {
 public:
  IeeeMode() {
    std::fegetenv(&outer_);
    std::fesetenv(FE_DFL_ENV);
  }
  IeeeMode(const IeeeMode&) = delete;
  IeeeMode& operator=(const IeeeMode&) = delete;
  ~IeeeMode() { std::fesetenv(&outer_); }

 private:
  std::fenv_t outer_{};
};

}  // namespace kassay
