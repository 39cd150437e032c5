// Branches, calls, waits, barriers, modes and clocks.
#include "kassay/device/isa/instructions/table.h"

namespace kassay::isa {
namespace {

I64 distance_of(const Statement& statement) { return 4 * I64{static_cast<I16>(statement.word)}; }

template <class Condition>
void branch(const std::string& name, Condition taken) {
  define(name, [=](Statement& statement) -> Action {
    if (name.starts_with("s_cbranch_vcc")) statement.operands.push_back(scalar_register(kVcc, 2));
    return [taken, distance = distance_of(statement)](Wave& w) {
      if (taken(w)) w.jump(w.pc + distance);
    };
  });
}

// For instructions whose immediate, if they have one, changes nothing here.
void simple(const std::string& name, void (*act)(Wave&)) {
  define(name, [=](Statement& /*statement*/) -> Action { return act; });
}

// `act` gets the first and the last operand.
void with_operands(const std::string& name, std::size_t count,
                   void (*act)(Wave&, const Operand&, const Operand&)) {
  define(name, [=](Statement& statement) -> Action {
    statement.expect_operands(count);
    return [act, first = statement.operands.front(), last = statement.operands.back()](Wave& w) {
      act(w, first, last);
    };
  });
}

void define_jumps() {
  branch("s_branch", [](const Wave& /*w*/) { return true; });
  branch("s_cbranch_scc0", [](const Wave& w) { return !w.scc; });
  branch("s_cbranch_scc1", [](const Wave& w) { return w.scc; });
  branch("s_cbranch_vccz", [](const Wave& w) { return w.pair(kVcc) == 0; });
  branch("s_cbranch_vccnz", [](const Wave& w) { return w.pair(kVcc) != 0; });
  branch("s_cbranch_execz", [](const Wave& w) { return w.exec() == 0; });
  branch("s_cbranch_execnz", [](const Wave& w) { return w.exec() != 0; });
  with_operands("s_getpc_b64", 1, [](Wave& w, const Operand& d, const Operand&) { w.write(d, w.pc); });
  with_operands("s_setpc_b64", 1, [](Wave& w, const Operand& to, const Operand&) { w.jump(w.read(to)); });
  with_operands("s_swappc_b64", 2, [](Wave& w, const Operand& d, const Operand& to) {
    const U64 target = w.read(to);
    w.write(d, w.pc);
    w.jump(target);
  });
  with_operands("s_call_b64", 2, [](Wave& w, const Operand& d, const Operand& words) {
    w.write(d, w.pc);
    w.jump(w.pc + 4 * I64{static_cast<I16>(words.bits)});
  });
}

struct ModeField {
  int offset;
  U32 mask;
};

ModeField mode_field(Statement& statement) {
  constexpr U32 kModeRegister = 1;
  statement.take_all();
  statement.expect_operands(1);
  if ((statement.word & 0x3F) != kModeRegister) lack("other hardware registers than MODE");
  const int offset = static_cast<int>(statement.word >> 6 & 0x1F);
  return {offset, static_cast<U32>(((U64{2} << (statement.word >> 11 & 0x1F)) - 1) << offset)};
}

int indexed_scalar(const Wave& w, const Operand& first) {
  const U64 index = first.index + U64{w.s[kM0]};
  if (!first.is_scalar() || index + first.count > kVcc) lack("scalar register indexing past the registers");
  return static_cast<int>(index);
}

void define_modes() {
  define("s_getreg_b32", [](Statement& statement) -> Action {
    const ModeField field = mode_field(statement);
    return [field, d = statement.operands[0]](Wave& w) { w.write(d, (w.mode & field.mask) >> field.offset); };
  });
  for (const char* name : {"s_setreg_b32", "s_setreg_imm32_b32"}) {
    define(name, [](Statement& statement) -> Action {
      const ModeField field = mode_field(statement);
      return [field, value = statement.operands[0].as(Type::kU32)](Wave& w) {
        w.mode = (w.mode & ~field.mask) | (w.read(value) << field.offset & field.mask);
      };
    });
  }
  define("s_set_gpr_idx_on", [](Statement& statement) -> Action {
    statement.take_all();
    return [index = statement.operands.at(0), which = statement.word >> 8 & 0xF](Wave& w) {
      w.s[kM0] = (w.s[kM0] & ~0xF0FFU) | (w.read(index) & 0xFF) | which << 12;
      w.mode |= mode::kIndexing;
    };
  });
  with_operands("s_setvskip", 2, [](Wave& w, const Operand& bits, const Operand& which) {
    const bool skips = (w.read(bits.as(Type::kU32)) >> w.read(which) % 32 & 1) != 0;
    w.mode = (w.mode & ~mode::kSkipsVectors) | (skips ? mode::kSkipsVectors : 0);
  });
  simple("s_set_gpr_idx_off", [](Wave& w) { w.mode &= ~mode::kIndexing; });
  for (const std::string size : {"32", "64"}) {
    with_operands("s_movrels_b" + size, 2, [](Wave& w, const Operand& d, const Operand& first) {
      w.write(d, w.read(scalar_register(indexed_scalar(w, first), d.count)));
    });
    with_operands("s_movreld_b" + size, 2, [](Wave& w, const Operand& first, const Operand& x) {
      w.write(scalar_register(indexed_scalar(w, first), first.count),
              w.read(x.as(first.count == 1 ? Type::kU32 : Type::kU64)));
    });
  }
}

// Real time at first, so that a delay is what it says. Then it slows, because a kernel's limit on a wait is
// meant for a chip, and here the others take far longer.
U64 nanoseconds(const Wave& w) {
  using namespace std::chrono;
  constexpr milliseconds kUnslowed{50};
  constexpr int kSlowing = 16;
  const steady_clock::duration passed = steady_clock::now() - w.shared->launched;
  const auto shown = passed < kUnslowed ? passed : kUnslowed + (passed - kUnslowed) / kSlowing;
  return duration_cast<std::chrono::nanoseconds>(w.shared->launched.time_since_epoch() + shown).count();
}

void read_clock(Wave& w, const Operand& d, U64 ticks) {
  w.write(d, ticks);
  w.issue(Waits::kScalarMemory, d, kAllLanes);
}

}  // namespace

void define_control() {
  define_jumps();
  define_modes();
  for (const char* name : {"s_nop", "v_nop", "s_setprio", "s_wakeup", "s_icache_inv"})
    simple(name, [](Wave& /*w*/) {});
  simple("s_barrier", [](Wave& w) { w.state = Wave::State::kAtBarrier; });
  simple("s_trap", [](Wave& /*w*/) { fault("it trapped"); });
  simple("s_endpgm", [](Wave& w) {
    w.waits.wait(0, 0);
    w.state = Wave::State::kEnded;
  });
  simple("s_sleep", [](Wave& w) {
    w.sleeps = true;
    w.turn_left = 0;
  });
  define("s_waitcnt", [](Statement& statement) -> Action {
    statement.take_all();
    return [word = statement.word](Wave& w) {
      w.waits.wait((word & 0xF) | (word >> 10 & 0x30), word >> 8 & 0xF);
    };
  });
  // 100 MHz, and a core clock of 2 GHz.
  with_operands("s_memrealtime", 1,
                [](Wave& w, const Operand& d, const Operand&) { read_clock(w, d, nanoseconds(w) / 10); });
  with_operands("s_memtime", 1,
                [](Wave& w, const Operand& d, const Operand&) { read_clock(w, d, nanoseconds(w) * 2); });
}

}  // namespace kassay::isa
