// Loads, stores and atomics of the global, flat, scratch and buffer families.
#include "kassay/device/isa/instructions/addressing.h"

namespace kassay::isa {
namespace {

struct Scope {
  explicit Scope(Statement& statement)
      : sc0(statement.take("sc0").has_value()), sc1(statement.take("sc1").has_value()) {
    statement.take("nt");
  }

  bool sc0, sc1;  // On an atomic, sc0 asks for the old value.
};

// Takes the data out of the operands that follow a result, which leaves the address.
Operand remove_data(std::vector<Operand>& operands, Space space) {
  const std::size_t position = space == Space::kBuffer ? 0 : 1;
  if (operands.size() <= position) lack("this form of the instruction");
  const Operand data = operands[position];
  operands.erase(operands.begin() + static_cast<int>(position));
  return data;
}

// A flat access counts where its data goes. It may end early on the other counter, so nothing follows there.
void issue(Wave& w, const Operand& result, U64 in_lds) {
  if (in_lds != 0) w.issue(Waits::kShared, result, in_lds);
  if (in_lds == 0 || in_lds != w.exec()) w.issue(Waits::kVectorMemory, result, w.exec() & ~in_lds);
}

// A buffer's range is checked for each word.
int piece_of(Space space, Width width) {
  return space == Space::kBuffer ? std::min(width.bytes, 4) : width.bytes;
}

// Lane l's word goes to LDS at M0 + the offset + 4l.
Action load_to_lds(const Addressing& addressing) {
  return [=](Wave& w) {
    Places places;
    addressing.locate(w, 0, 4, places);
    const auto first = static_cast<U32>((w.s[kM0] & 0xFFFF) + addressing.offset());
    if (first % 4 != 0) lack("loads to LDS that are not aligned");
    for_each_lane(w.exec(), [&](int lane) {
      const U64 at = U64{first} + 4 * lane;
      if (at >= w.shared->lds_bytes) return;
      if (places[lane] != nullptr) std::memcpy(&w.shared->lds[at], places[lane], 4);
      if (places[lane] == nullptr) std::memset(&w.shared->lds[at], 0, 4);
    });
    const int word = first < kMostSharedBytes ? static_cast<int>(first / 4) : -1;
    w.waits.issue(Waits::kVectorMemory, {.by = w.current, .lanes = w.exec(), .shared_word = word});
  };
}

void define_load(const std::string& name, Space space, Width width) {
  define(name, [=](Statement& statement) -> Action {
    const Scope ignored(statement);
    if (width.bytes == 4 && statement.take("lds")) return load_to_lds({statement, space, statement.operands});
    statement.operands.at(0).is_loaded = true;
    const Addressing addressing(statement, space, std::span(statement.operands).subspan(1));
    return [=, d = statement.operands[0], piece = piece_of(space, width)](Wave& w) {
      std::array<Places, 4> places;  // All first, as the result may overwrite the address.
      U64 in_lds = 0;
      for (int at = 0; at < width.bytes; at += piece)
        in_lds = addressing.locate(w, at, piece, places[at / 4]);
      for (int at = 0; at < width.bytes; at += piece)
        load_lanes(w, places[at / 4], w.exec(), {piece, width.is_signed}, d.index + at / 4);
      issue(w, d, in_lds);
    };
  });
}

void define_store(const std::string& name, Space space, Width width) {
  define(name, [=](Statement& statement) -> Action {
    const Scope scope(statement);
    std::vector<Operand> operands = statement.operands;
    const Operand data = remove_data(operands, space);
    return [=, addressing = Addressing(statement, space, operands), piece = piece_of(space, width)](Wave& w) {
      if (scope.sc1 && w.exec() != 0) w.waits.check_release();
      Places places;
      U64 in_lds = 0;
      for (int at = 0; at < width.bytes; at += piece) {
        in_lds = addressing.locate(w, at, piece, places);
        store_lanes(w, places, w.exec(), {.bytes = piece, .shift = width.shift}, data.index + at / 4);
      }
      issue(w, {}, in_lds);
    };
  });
}

void define_atomic(const std::string& family, Space space, const Atomic& atomic) {
  define(family + "_atomic_" + atomic.name, [=](Statement& statement) -> Action {
    const bool returns = Scope(statement).sc0, names_result = returns && space != Space::kBuffer;
    statement.operands.at(0).is_loaded = names_result;
    std::vector<Operand> operands(statement.operands.begin() + int{names_result}, statement.operands.end());
    const Operand data = remove_data(operands, space);
    Operand result = returns ? statement.operands[0] : Operand{};
    result.count = returns ? atomic.bytes / 4 : 0;
    return [=, addressing = Addressing(statement, space, operands)](Wave& w) {
      if (w.exec() != 0) w.waits.check_release();
      Places places;
      const U64 in_lds = addressing.locate(w, 0, atomic.bytes, places);
      atomic.apply(w, places, in_lds, data.index, data.index + atomic.bytes / 4, result);
      issue(w, result, in_lds);
    };
  });
}

void define_family(const std::string& family, Space space) {
  for (const auto& [type, bytes] : {std::pair<std::string, int>{"byte", 1}, {"short", 2}}) {
    define_load(family + "_load_u" + type, space, {bytes});
    define_load(family + "_load_s" + type, space, {.bytes = bytes, .is_signed = true});
    define_store(family + "_store_" + type, space, {bytes});
    define_store(family + "_store_" + type + "_d16_hi", space, {.bytes = bytes, .shift = 16});
  }
  for (const int words : {1, 2, 3, 4}) {
    const std::string type = words == 1 ? "dword" : "dwordx" + std::to_string(words);
    define_load(family + "_load_" + type, space, {4 * words});
    define_store(family + "_store_" + type, space, {4 * words});
  }
  if (space == Space::kScratch) return;
  for (const Atomic& atomic : atomics()) {
    if (!atomic.name.empty() && (space != Space::kBuffer || atomic.name != "pk_add_bf16"))
      define_atomic(family, space, atomic);
  }
}

}  // namespace

void define_vector_memory() {
  define_family("global", Space::kGlobal);
  define_family("flat", Space::kFlat);
  define_family("scratch", Space::kScratch);
  define_family("buffer", Space::kBuffer);
  define("global_load_lds_dword", [](Statement& statement) {
    const Scope ignored(statement);
    return load_to_lds({statement, Space::kGlobal, statement.operands});
  });
  // There are no caches, so only the host's own order is left to keep.
  define("buffer_wbl2", [](Statement& statement) -> Action {
    return [for_others = Scope(statement).sc1](Wave& w) {
      std::atomic_thread_fence(std::memory_order_seq_cst);
      w.waits.issue(Waits::kVectorMemory, {.by = w.current, .writes_back = for_others});
    };
  });
  define("buffer_inv", [](Statement& statement) -> Action {
    const Scope ignored(statement);
    return [](Wave& /*w*/) { std::atomic_thread_fence(std::memory_order_seq_cst); };
  });
}

}  // namespace kassay::isa
