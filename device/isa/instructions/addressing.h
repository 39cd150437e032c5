// Where each lane of a vector memory instruction points.
#pragma once

#include "kassay/device/isa/instructions/transfers.h"

namespace kassay::isa {

enum class Space : U8 { kGlobal, kFlat, kScratch, kBuffer };

class Addressing {
 public:
  // `operands` are the statement's, without its data and its result.
  Addressing(Statement& statement, Space space, std::span<const Operand> operands);

  // Of `bytes` bytes, from `skipped` bytes into the access. Gives the lanes that point into LDS.
  U64 locate(Wave& wave, int skipped, int bytes, Places& places) const;

  [[nodiscard]] I64 offset() const { return offset_; }

 private:
  void locate_in_buffer(Wave& wave, int skipped, int bytes, Places& places) const;

  Space space_;
  I64 offset_;
  Operand vector_, scalar_, resource_;
  bool indexed_ = false, has_offsets_ = false;
};

}  // namespace kassay::isa
