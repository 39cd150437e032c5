// A gfx942 code object, loaded as LLVM's AMDGPUUsage describes it.
#pragma once

#include <memory>

#include "kassay/device/isa/machine/address_space.h"
#include "kassay/device/isa/machine/program.h"

namespace kassay::isa {

class CodeObject;

struct Descriptor {
  U32 shared_bytes, scratch_bytes, argument_bytes, reserved0;
  I64 entry_offset;
  std::array<U32, 5> reserved1;
  U32 resources3, resources1, resources2;
  U16 properties, preload;
  U32 reserved2;

  // Vector registers and accumulators together.
  [[nodiscard]] int registers() const { return 8 * static_cast<int>((resources1 & 0x3F) + 1); }
};
static_assert(sizeof(Descriptor) == 64);

struct Kernel {
  struct Argument {
    U32 offset, size;
    std::string kind;
  };

  std::string name;
  CodeObject* object;
  Descriptor descriptor;
  U64 entry;
  std::vector<Argument> arguments;
  U32 argument_bytes, most_threads;
};

class CodeObject : public std::enable_shared_from_this<CodeObject> {
 public:
  // `image` starts with a code object, or with a bundle of them. Throws Trouble.
  explicit CodeObject(std::span<const std::byte> image);

  // Null if there is none.
  [[nodiscard]] Kernel* kernel(const std::string& name);
  [[nodiscard]] std::span<std::byte> variable(const std::string& name) const;
  [[nodiscard]] Program& program() { return *program_; }

 private:
  void load(std::span<const std::byte> file);
  void link(std::span<const std::byte> file);
  void read_kernels(std::span<const std::byte> metadata);

  device::Memory pages_;
  std::span<std::byte> memory_;
  std::span<const std::byte> code_;
  std::optional<Program> program_;
  std::map<std::string, std::span<std::byte>> symbols_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace kassay::isa
