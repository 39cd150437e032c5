// What stops isa:gfx942. HIP's error codes pass through a plugin's hands and cannot say whose fault it is,
// so the harness asks for it directly.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

namespace kassay::isa {

struct Trouble : std::runtime_error {
  enum class Kind : std::uint8_t {
    kFault,    // The kernel is wrong.
    kLacking,  // It needs something that the emulator lacks.
    kDamaged   // Its code object cannot be read.
  };

  Trouble(Kind its_kind, const std::string& message) : std::runtime_error(message), kind(its_kind) {}

  Kind kind;
};

[[noreturn]] inline void fault(const std::string& what) { throw Trouble(Trouble::Kind::kFault, what); }
[[noreturn]] inline void lack(const std::string& what) {
  throw Trouble(Trouble::Kind::kLacking, "isa:gfx942 lacks " + what);
}
[[noreturn]] inline void damaged(const std::string& what) { throw Trouble(Trouble::Kind::kDamaged, what); }

}  // namespace kassay::isa

// Gives the first trouble since the last call. No kernel runs between a trouble and this call.
extern "C" __attribute__((visibility("default"))) void kassay_isa_take_trouble(
    std::optional<kassay::isa::Trouble>* trouble);
