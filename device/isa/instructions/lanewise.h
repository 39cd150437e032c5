// Vector instructions that do the same in each lane. A family gives only the function of one lane; its
// parameter types say how operands are read, and every encoding and modifier comes from here.
#pragma once

#include "kassay/device/isa/instructions/numbers.h"
#include "kassay/device/isa/instructions/table.h"

namespace kassay::isa {

// A lane's bit of a scalar mask.
struct Flag {
  Flag(bool on) : bits(on ? ~0U : 0) {}        // NOLINT(google-explicit-constructor)
  operator bool() const { return bits != 0; }  // NOLINT(google-explicit-constructor)

  static Flag of_bits(U32 all_or_none) {
    Flag flag = false;
    flag.bits = all_or_none;
    return flag;
  }

  U32 bits;
};

// A result with a carry.
template <class T>
struct Flagged {
  T value;
  Flag flag;
};

// An operand in all lanes: 64 words, or 64 double words.
struct Column {
  alignas(64) std::array<U32, 2 * kLanes> words;
};

struct Lanewise {
  void (*compute)(const std::array<const void*, 4>& sources, void* results, U32* flags);
  Type result;
  bool flagged;
  int arity;
  std::array<Type, 4> sources;
  const Lanewise* clamped = nullptr;  // An integer instruction's saturating form.
};

// What the statement leaves unsaid.
struct Traits {
  bool keeps_other_half = false;  // A 16-bit result; else it zeroes the upper half.
  bool accumulates = false;       // The destination is the last source.
  bool writes_exec = false;
  Operand last_source;  // Unless it is off.
};

namespace detail {

template <class T>
constexpr Type kTypeOf = std::is_same_v<T, Flag>     ? Type::kFlag
                         : std::is_same_v<T, Half>   ? Type::kF16
                         : std::is_same_v<T, Halves> ? Type::kHalves
                         : std::is_same_v<T, float>  ? Type::kF32
                         : std::is_same_v<T, double> ? Type::kF64
                         : std::is_same_v<T, I64>    ? Type::kI64
                         : sizeof(T) == 8            ? Type::kU64
                         : sizeof(T) == 4            ? Type::kU32
                                                     : Type::kU16;

// Lanes are plain numbers, because GCC does not vectorise a copy of a struct.
template <class T>
using Stored = std::conditional_t<sizeof(T) == 2 || std::is_class_v<T>, U32, T>;

template <class T>
T load(Stored<T> lane) {
  if constexpr (std::is_same_v<T, Half>) return float_of(lane);
  if constexpr (std::is_same_v<T, Flag>) return Flag::of_bits(lane);
  if constexpr (std::is_same_v<T, Halves>) return {lane};
  if constexpr (!std::is_class_v<T>) return static_cast<T>(lane);
}

template <class T>
Stored<T> stored(T value) {
  if constexpr (std::is_same_v<T, Half>) return bits_of(value.value);
  if constexpr (std::is_same_v<T, Flag>) return value.bits;
  if constexpr (!std::is_class_v<T>) return value;
}

template <class T>
struct Unflagged {
  using Value = T;
};
template <class T>
struct Unflagged<Flagged<T>> {
  using Value = T;
};

template <class F, class R, class... A, std::size_t... kIndex>
Lanewise make_lanewise(std::index_sequence<kIndex...> /*indices*/) {
  using Value = typename Unflagged<R>::Value;
  const auto compute = [](const std::array<const void*, 4>& sources, void* __restrict results,
                          [[maybe_unused]] U32* __restrict flags) __attribute__((flatten)) {
    const std::array<const void*, 4> from = sources;
    auto* to = static_cast<Stored<Value>*>(results);
    for (int lane = 0; lane < kLanes; ++lane) {
      R result = F{}(load<A>(static_cast<const Stored<A>*>(from[kIndex])[lane])...);
      if constexpr (std::is_same_v<R, Value>) {
        to[lane] = stored(result);
      } else {
        to[lane] = result.value;
        flags[lane] = result.flag.bits;
      }
    }
  };
  return {compute, kTypeOf<Value>, !std::is_same_v<R, Value>, sizeof...(A), {kTypeOf<A>...}};
}

template <class F, class R, class... A>
Lanewise make_lanewise(R (F::* /*call*/)(A...) const) {
  return make_lanewise<F, R, A...>(std::index_sequence_for<A...>());
}

}  // namespace detail

template <class F>
Lanewise lanewise(F /*function*/) {
  return detail::make_lanewise<F>(&F::operator());
}

void define(const std::string& name, const Lanewise& operation, const Traits& traits = {});
// Gives an instruction that is defined already the form with `clamp`.
void define_clamped(const std::string& name, const Lanewise& operation);
const Lanewise& lanewise_named(const std::string& name);

template <class F>
void vector(const std::string& name, F function, const Traits& traits = {}) {
  define(name, lanewise(function), traits);
}

// The rest is for instructions that are put together from these.

struct Source {
  Operand operand;
  Type type;
  int shift = 0, width = 32;  // The part of the register that it takes.
};

// An operation with its sources.
struct Call {
  Call(const Lanewise& its_operation, std::span<const Operand> operands, bool clamps);

  // `first` stands in for the first source's register, if it is given. An f16 result comes rounded.
  void compute(const Wave& wave, Column& results, U32* flags = nullptr, const U32* first = nullptr) const;

  const Lanewise* operation;
  std::array<Source, 4> sources;
  bool clamp;
  U32 obeyed_modes = 0;
};

void write_lanes(Lanes& to, const U32* from, U64 lanes);
// Into the bits from `shift` on, leaving the others.
void write_field(Lanes& to, const U32* from, U64 lanes, int shift, int width);

}  // namespace kassay::isa
