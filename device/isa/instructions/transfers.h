// What the memory instructions share: moving data between registers and wherever each lane points.
#pragma once

#include "kassay/device/isa/instructions/table.h"

namespace kassay::isa {

// Null where the chip reads zeros and drops what is written.
using Places = std::array<std::byte*, kLanes>;

struct Width {
  int bytes;
  bool is_signed = false;
  int shift = 0;  // 16 for a store from a register's upper half.
};

void load_lanes(Wave& wave, const Places& places, U64 lanes, Width width, int first_register);
void store_lanes(const Wave& wave, const Places& places, U64 lanes, Width width, int first_register);

// Null past the end of the workgroup's LDS. Faults if a load is still on its way there.
inline std::byte* locate_shared(Shared& shared, U32 address, int bytes) {
  if (U64{address} + bytes > shared.lds_bytes) return nullptr;
  for (U32 word = address / 4; shared.arrivals.loads != 0 && 4 * word < address + bytes; ++word) {
    if (shared.arrivals.words[word] != 0)
      fault("a missing s_waitcnt vmcnt: it uses LDS at " + hex(address) +
            " before a load to there has arrived");
  }
  return &shared.lds[address];
}

struct Atomic {
  static constexpr U32 kKeepsAll = mode::kSubnormals32 | mode::kSubnormals16And64;

  // As in global_atomic_smax_x2 and ds_max_i64. Empty where that family lacks it.
  std::string name, shared_name;
  int bytes;
  U64 (*update)(U64 old, U64 data, U64 expected);
  bool compares = false;

  // Gives the old value. `modes` says which subnormals it keeps.
  U64 apply(std::byte* place, U64 data, U64 expected, U32 modes = kKeepsAll) const;
  // Each active lane in turn. Only those in LDS follow the wave's mode. `result` may be off.
  void apply(Wave& wave, const Places& places, U64 in_lds, int data, int expected,
             const Operand& result) const;
};

std::vector<Atomic> atomics();

}  // namespace kassay::isa
