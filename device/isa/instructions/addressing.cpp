#include "kassay/device/isa/instructions/addressing.h"

namespace kassay::isa {
namespace {

std::byte* locate_scratch(Wave& wave, int lane, U32 address, int bytes) {
  if (U64{address} + bytes > wave.scratch_bytes) {
    fault("a wild access: byte " + std::to_string(static_cast<I32>(address)) + " of a lane's " +
          std::to_string(wave.scratch_bytes) + " bytes of scratch memory");
  }
  return &wave.scratch[std::size_t{wave.scratch_bytes} * lane + address];
}

}  // namespace

Addressing::Addressing(Statement& statement, Space space, std::span<const Operand> operands)
    : space_(space), offset_(statement.take_number("offset")) {
  if (operands.size() != (space == Space::kFlat ? 1U : space == Space::kBuffer ? 3U : 2U))
    lack("this form of " + statement.name);
  vector_ = operands.front();
  if (space != Space::kFlat) scalar_ = operands.back();
  if (space != Space::kBuffer) return;
  resource_ = operands[1];
  scalar_ = scalar_.as(Type::kU32);
  indexed_ = statement.take("idxen").has_value();
  has_offsets_ = statement.take("offen").has_value();
}

U64 Addressing::locate(Wave& wave, int skipped, int bytes, Places& places) const {
  if (space_ == Space::kBuffer) {
    locate_in_buffer(wave, skipped, bytes, places);
    return 0;
  }
  const U64 base = wave.read(scalar_) + offset_ + skipped;
  AddressSpace& memory = *wave.shared->memory;
  U64 in_lds = 0;
  for_each_lane(wave.exec(), [&](int lane) {
    const U64 own = wave.read(vector_, lane), address = base + own;
    // The chip chooses the space before it adds the offset.
    const U64 aperture = space_ == Space::kFlat ? own >> 32 << 32 : 0;
    if (space_ == Space::kScratch || aperture == kPrivateAperture) {
      places[lane] = locate_scratch(wave, lane, static_cast<U32>(address), bytes);
    } else if (aperture == kSharedAperture) {
      places[lane] = locate_shared(*wave.shared, static_cast<U32>(address), bytes);
      in_lds |= U64{1} << lane;
    } else {
      places[lane] = memory.locate(address, bytes);
    }
  });
  return in_lds;
}

// The manual leaves the scalar offset out of the range check. AMD's simulator counts it, to match gfx950
// cards (ROCm/rocm-systems 10928).
void Addressing::locate_in_buffer(Wave& wave, int skipped, int bytes, Places& places) const {
  constexpr U32 kSwizzles = 1U << 31, kAddsLane = 1 << 23, kFormat = 0xF << 15;
  const U32* resource = &wave.s[resource_.index];
  const U64 base = wave.pair(resource_.index) & ((U64{1} << 48) - 1), stride = resource[1] >> 16 & 0x3FFF;
  const U64 records = resource[2], common = static_cast<U32>(wave.read(scalar_));
  if ((resource[1] & kSwizzles) != 0 || (resource[3] & kAddsLane) != 0 ||
      ((resource[3] & kFormat) == 0 && records != 0))
    lack("buffers that are swizzled, add the lane's number or have no format");
  for_each_lane(wave.exec(), [&](int lane) {
    const U64 index = indexed_ ? wave.v[vector_.index][lane] : 0;
    const U32 own = has_offsets_ ? wave.v[vector_.index + int{indexed_}][lane] : 0;
    const U64 offset = common + static_cast<U32>(own + offset_) + skipped;
    const bool inside = indexed_ && stride != 0 ? index < records : offset + bytes <= records;
    places[lane] = inside ? wave.shared->memory->locate(base + index * stride + offset, bytes) : nullptr;
  });
}

}  // namespace kassay::isa
