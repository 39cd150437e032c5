// Scalar loads, stores and atomics.
#include "kassay/device/isa/instructions/transfers.h"

namespace kassay::isa {
namespace {

class Address {
 public:
  explicit Address(Statement& statement) : immediate_(statement.take_number("offset")) {
    statement.expect_operands(3);
    base_ = statement.operands[1];
    offset_ = statement.operands[2];
  }

  // The chip ignores the last two bits of each part.
  std::byte* locate(Wave& w, int bytes) const {
    constexpr U64 kWhole = ~U64{3};
    return w.shared->memory->locate(
        (w.read(base_) & kWhole) + (w.read(offset_) & kWhole) + (immediate_ & kWhole), bytes);
  }

 private:
  I64 immediate_;
  Operand base_, offset_;
};

void define_transfer(const std::string& name, bool loads) {
  define(name, [=](Statement& statement) -> Action {
    statement.take("glc");
    const Address address(statement);
    statement.operands[0].is_loaded = loads;
    return [=, data = statement.operands[0]](Wave& w) {
      const int bytes = 4 * data.count;
      if (loads) std::memcpy(&w.s[data.index], address.locate(w, bytes), bytes);
      if (!loads) std::memcpy(address.locate(w, bytes), &w.s[data.index], bytes);
      w.issue(Waits::kScalarMemory, loads ? data : Operand{}, kAllLanes);
    };
  });
}

void define_atomic(const Atomic& atomic) {
  define("s_atomic_" + atomic.name, [=](Statement& statement) -> Action {
    const bool returns = statement.take("glc").has_value();
    const Address address(statement);
    const Operand data = scalar_register(statement.operands[0].index, atomic.bytes / 4);
    const Operand expected =
        atomic.compares ? scalar_register(data.index + data.count, data.count) : Operand{};
    return [=](Wave& w) {
      w.waits.check_release();
      const U64 old = atomic.apply(address.locate(w, atomic.bytes), w.read(data), w.read(expected));
      if (returns) w.write(data, old);
      w.issue(Waits::kScalarMemory, returns ? data : Operand{}, kAllLanes);
    };
  });
}

}  // namespace

void define_scalar_memory() {
  for (const std::string size : {"", "x2", "x4", "x8", "x16"}) define_transfer("s_load_dword" + size, true);
  for (const std::string size : {"", "x2", "x4"}) define_transfer("s_store_dword" + size, false);
  for (const Atomic& atomic : atomics()) {
    if (atomic.shared_name.find('f') == std::string::npos) define_atomic(atomic);
  }
  for (const char* name : {"s_dcache_inv", "s_dcache_wb"})
    define(name, [](Statement& /*statement*/) -> Action { return [](Wave& /*w*/) {}; });
}

}  // namespace kassay::isa
