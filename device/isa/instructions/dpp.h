// Data-parallel primitives: an instruction's first source comes from another lane.
#pragma once

#include "kassay/device/isa/machine/wave.h"

namespace kassay::isa {

class Dpp {
 public:
  // Nothing if the statement has another encoding.
  static std::optional<Dpp> take(Statement& statement);

  // Gives the lanes that are to be written.
  U64 move(const Lanes& from, U64 active, Lanes& to) const;

 private:
  std::array<int, kLanes> source_{};  // -1 for none.
  U64 enabled_ = 0;
  bool zero_if_none_ = false;
};

}  // namespace kassay::isa
