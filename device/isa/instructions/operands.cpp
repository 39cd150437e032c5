// Reading the sources of a lanewise instruction, and finishing its results.
#include "kassay/device/isa/instructions/lanewise.h"

namespace kassay::isa {
namespace {

constexpr U32 kUsualModes = mode::kSubnormals32 | mode::kIeee;

template <class T, class F>
const T* map_lanes(const T* from, Column& to, F f) {
  auto* mapped = reinterpret_cast<T*>(to.words.data());
#pragma GCC ivdep
  for (int lane = 0; lane < kLanes; ++lane) mapped[lane] = f(from[lane]);
  return mapped;
}

void expand(U64 mask, U32* flags) {
  for (int half = 0; half < 2; ++half) {
    const auto bits = static_cast<U32>(mask >> 32 * half);
    for (U32 lane = 0; lane < 32; ++lane) flags[32 * half + lane] = -(bits >> lane & 1);
  }
}

template <class T>
const T* with_sign(const T* lanes, Column& spare, const Operand& operand, T sign) {
  if (!operand.absolute && !operand.negate) return lanes;
  const T kept = operand.absolute ? ~sign : ~T{0}, flipped = operand.negate ? sign : 0;
  return map_lanes(lanes, spare, [=](T x) { return (x & kept) ^ flipped; });
}

// Outside IEEE mode a signalling NaN counts as a quiet one.
template <class T>
const T* quiet(const T* lanes, Column& spare) {
  using R = std::conditional_t<sizeof(T) == 8, double, float>;
  return map_lanes(lanes, spare, [](T x) { return std::isnan(std::bit_cast<R>(x)) ? x | kQuietBit<R> : x; });
}

const U32* flush(const U32* lanes, Column& spare) {
  return map_lanes(lanes, spare, [](U32 x) { return bits_of(flushed(float_of(x))); });
}

const void* fetch_wide(const Wave& wave, const Source& source, Column& spare) {
  const Operand& operand = source.operand;
  if (source.type == Type::kFlag) {
    expand(wave.read(operand), spare.words.data());
    return &spare;
  }
  auto* joined = reinterpret_cast<U64*>(spare.words.data());
  if (operand.is_vector()) {
    const Lanes &low = wave.v[operand.index], &high = wave.v[operand.index + 1];
#pragma GCC ivdep
    for (int lane = 0; lane < kLanes; ++lane) joined[lane] = low[lane] | U64{high[lane]} << 32;
  } else {
    std::fill_n(joined, kLanes, wave.read(operand));
  }
  with_sign<U64>(joined, spare, operand, U64{1} << 63);
  return source.type == Type::kF64 && (wave.mode & mode::kIeee) == 0 ? quiet(joined, spare) : joined;
}

const void* fetch(const Wave& wave, const Source& source, Column& spare, const U32* lanes) {
  if (is_wide(source.type)) return fetch_wide(wave, source, spare);
  const Operand& operand = source.operand;
  if (lanes == nullptr && operand.is_vector()) lanes = wave.v[operand.index].data();
  if (lanes == nullptr) {
    std::fill_n(spare.words.data(), kLanes, static_cast<U32>(wave.read(operand)));
    lanes = spare.words.data();
  }
  if (source.width < 32) {
    const int up = 32 - source.shift - source.width, down = 32 - source.width;
    const U32 kept = operand.sign_extend ? ~0U : ~0U >> down;
    lanes = map_lanes(lanes, spare, [=](U32 x) { return (static_cast<I32>(x << up) >> down) & kept; });
  }
  lanes = with_sign(lanes, spare, operand, is_narrow(source.type) ? 0x8000 : kSign);
  if (source.type == Type::kF16) lanes = map_lanes(lanes, spare, [](U32 x) { return bits_of(from_half(x)); });
  if ((wave.mode & kUsualModes) == kUsualModes || (source.type != Type::kF32 && source.type != Type::kF16))
    return lanes;
  if ((wave.mode & mode::kIeee) == 0) lanes = quiet(lanes, spare);
  return (wave.mode & mode::kSubnormalsIn32) == 0 ? flush(lanes, spare) : lanes;
}

template <class R>
void clamp_to_unit(Column& results, bool nan_to_zero) {
  map_lanes(reinterpret_cast<const R*>(results.words.data()), results, [=](R x) {
    return x > 1 ? 1 : x > 0 || (std::isnan(x) && !nan_to_zero) ? x : 0;
  });
}

constexpr bool is_real(Type type) { return type == Type::kF16 || type == Type::kF32 || type == Type::kF64; }

U32 modes_of(Type type) {
  if (type == Type::kF32) return mode::kRounding;
  return is_real(type) || type == Type::kHalves ? mode::kRounding | mode::kSubnormals16And64 : 0;
}

}  // namespace

Call::Call(const Lanewise& its_operation, std::span<const Operand> operands, bool clamps)
    : operation(&its_operation), clamp(clamps && is_real(its_operation.result)) {
  if (clamps && !clamp) operation = operation->clamped;
  if (operation == nullptr) lack("this instruction with clamp");
  if (std::ssize(operands) != operation->arity) lack("this form of the instruction");
  obeyed_modes = modes_of(operation->result);
  for (int i = 0; i < operation->arity; ++i) {
    sources[i] = {operands[i].as(operation->sources[i]), operation->sources[i]};
    obeyed_modes |= modes_of(sources[i].type);
  }
  if (obeyed_modes != 0 && is_narrow(operation->result)) obeyed_modes |= mode::kSaturateHalves;
}

void Call::compute(const Wave& wave, Column& results, U32* flags, const U32* first) const {
  if (((wave.mode ^ mode::kSubnormals16And64) & obeyed_modes) != 0)
    lack("other rounding modes than to nearest even, FP16_OVFL, and the flushing of f16 and f64");
  std::array<Column, 4> spare;
  std::array<const void*, 4> columns{};
  for (int i = 0; i < operation->arity; ++i)
    columns[i] = fetch(wave, sources[i], spare[i], i == 0 ? first : nullptr);
  operation->compute(columns, &results, flags);

  const Type type = operation->result;
  if (clamp) {
    (type == Type::kF64 ? clamp_to_unit<double>
                        : clamp_to_unit<float>)(results, (wave.mode & mode::kClampNanToZero) != 0);
  }
  const U32* words = results.words.data();
  if (type == Type::kF32 && (wave.mode & mode::kSubnormalsOut32) == 0) flush(words, results);
  if (type == Type::kF16) map_lanes(words, results, [](U32 x) { return to_half(float_of(x)); });
  if (type == Type::kU16) map_lanes(words, results, [](U32 x) { return x & 0xFFFF; });
}

void write_lanes(Lanes& to, const U32* from, U64 lanes) {
  if (lanes != kAllLanes) return write_field(to, from, lanes, 0, 32);
#pragma GCC ivdep
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = from[lane];
}

void write_field(Lanes& to, const U32* from, U64 lanes, int shift, int width) {
  const U32 field = ~0U >> (32 - width) << shift;
  Lanes active;
  expand(lanes, active.data());
#pragma GCC ivdep
  for (int lane = 0; lane < kLanes; ++lane)
    to[lane] ^= (to[lane] ^ from[lane] << shift) & field & active[lane];
}

}  // namespace kassay::isa
