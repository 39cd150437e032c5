// Loads, stores and atomics on LDS.
#include "kassay/device/isa/instructions/transfers.h"

namespace kassay::isa {
namespace {

void locate(Wave& w, const Operand& address, U32 offset, int bytes, Places& places) {
  const Lanes& base = w.v[address.index];
  for_each_lane(w.exec(),
                [&](int lane) { places[lane] = locate_shared(*w.shared, base[lane] + offset, bytes); });
}

// `unit` is 0 for one access, and else what the two offsets count in.
std::vector<U32> take_offsets(Statement& statement, int unit) {
  const auto take = [&](const char* name) { return static_cast<U32>(statement.take_number(name)); };
  if (unit == 0) return {take("offset")};
  return {take("offset0") * unit, take("offset1") * unit};
}

void define_read(const std::string& name, Width width, int unit = 0) {
  define(name, [=](Statement& statement) -> Action {
    statement.expect_operands(2);
    statement.operands[0].is_loaded = true;
    const Operand d = statement.operands[0], address = statement.operands[1];
    return [=, offsets = take_offsets(statement, unit)](Wave& w) {
      std::array<Places, 2> places;  // Both first, as the result may overwrite the address.
      for (std::size_t i = 0; i < offsets.size(); ++i) locate(w, address, offsets[i], width.bytes, places[i]);
      for (int i = 0; i < std::ssize(offsets); ++i)
        load_lanes(w, places[i], w.exec(), width, d.index + i * width.bytes / 4);
      w.issue(Waits::kShared, d, w.exec());
    };
  });
}

void define_write(const std::string& name, Width width, int unit = 0) {
  define(name, [=](Statement& statement) -> Action {
    statement.expect_operands(unit == 0 ? 2 : 3);
    std::vector<U32> offsets = take_offsets(statement, unit);
    if (offsets.front() == offsets.back()) offsets.resize(1);  // The second value is not written.
    return [width, offsets, operands = statement.operands](Wave& w) {
      Places places;
      for (std::size_t i = 0; i < offsets.size(); ++i) {
        locate(w, operands[0], offsets[i], width.bytes, places);
        store_lanes(w, places, w.exec(), width, operands[i + 1].index);
      }
      w.issue(Waits::kShared, {}, w.exec());
    };
  });
}

// Unlike the other families, this one names the expected value before the new one.
void define_atomic(const Atomic& atomic, bool returns) {
  std::string name = "ds_" + atomic.shared_name;
  if (returns) name.insert(name.rfind('_'), "_rtn");
  define(name, [=](Statement& statement) -> Action {
    statement.expect_operands(2 + int{returns} + int{atomic.compares});
    std::vector<Operand>& named = statement.operands;
    named[0].is_loaded = returns;
    const Operand result = returns ? named[0] : Operand{}, address = named[int{returns}];
    const int expected = named[1 + int{returns}].index, data = named.back().index;
    return [=, offset = take_offsets(statement, 0)[0]](Wave& w) {
      Places places;
      locate(w, address, offset, atomic.bytes, places);
      atomic.apply(w, places, w.exec(), data, expected, result);
      w.issue(Waits::kShared, result, w.exec());
    };
  });
}

}  // namespace

void define_shared_memory() {
  for (const int bytes : {1, 2}) {
    const std::string bits = std::to_string(8 * bytes);
    define_read("ds_read_u" + bits, {bytes});
    define_read("ds_read_i" + bits, {.bytes = bytes, .is_signed = true});
    define_write("ds_write_b" + bits, {bytes});
    define_write("ds_write_b" + bits + "_d16_hi", {.bytes = bytes, .shift = 16});
  }
  for (const int bytes : {4, 8, 12, 16}) {
    const std::string type = "_b" + std::to_string(8 * bytes);
    for (const auto& [verb, define_one] : {std::pair{"ds_read", &define_read}, {"ds_write", &define_write}}) {
      define_one(verb + type, {bytes}, 0);
      if (bytes > 8) continue;
      define_one(verb + ("2" + type), {bytes}, bytes);
      define_one(verb + ("2st64" + type), {bytes}, 64 * bytes);
    }
  }
  for (const Atomic& atomic : atomics()) {
    define_atomic(atomic, true);
    if (!atomic.name.starts_with("swap")) define_atomic(atomic, false);
  }
}

}  // namespace kassay::isa
