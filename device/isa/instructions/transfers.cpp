#include "kassay/device/isa/instructions/transfers.h"

#include "kassay/device/isa/instructions/numbers.h"

namespace kassay::isa {
namespace {

template <class T>
void load_part(Lanes& to, const Places& places, U64 lanes, int offset) {
  for_each_lane(lanes, [&](int lane) {
    T value = 0;
    if (places[lane] != nullptr) std::memcpy(&value, places[lane] + offset, sizeof value);
    to[lane] = static_cast<U32>(value);  // NOLINT(bugprone-signed-char-misuse)
  });
}

template <class T>
void store_part(const Lanes& from, const Places& places, U64 lanes, int offset, int shift) {
  for_each_lane(lanes, [&](int lane) {
    const auto value = static_cast<T>(from[lane] >> shift);
    if (places[lane] != nullptr) std::memcpy(places[lane] + offset, &value, sizeof value);
  });
}

U64 update_flushing(const Atomic& atomic, U64 old, U64 data, U64 expected, U32 modes) {
  const std::string& name = atomic.shared_name;
  const bool follows_other_mode = name.ends_with("f16") || (name.ends_with("_f64") && name != "add_f64");
  if (follows_other_mode && (~modes & mode::kSubnormals16And64) != 0) lack("the flushing of f16 and f64");
  if (!name.ends_with("_f32")) return atomic.update(old, data, expected);
  const auto flush = [=](U64 x, U32 keeps) -> U64 {
    return (modes & keeps) != 0 ? x : bits_of(flushed(float_of(static_cast<U32>(x))));
  };
  const U64 a = flush(old, mode::kSubnormalsIn32), b = flush(data, mode::kSubnormalsIn32),
            result = atomic.update(a, b, 0);
  if (name == "add_f32") return flush(result, mode::kSubnormalsOut32);
  // A minimum or maximum flushes only to compare.
  return result == a ? old : result == b ? data : result;
}

template <class T>
T exchange(std::byte* place, const Atomic& atomic, U64 data, U64 expected, U32 modes) {
  std::atomic_ref<T> word(*reinterpret_cast<T*>(place));
  for (T old = word.load();;) {
    const U64 next = modes == Atomic::kKeepsAll ? atomic.update(old, data, expected)
                                                : update_flushing(atomic, old, data, expected, modes);
    if (word.compare_exchange_weak(old, static_cast<T>(next))) return old;
  }
}

template <class T, class F>
Atomic atomic(const std::string& name, const std::string& shared_name, F /*update*/) {
  using Bits = std::conditional_t<sizeof(T) == 8, U64, U32>;
  const auto update = [](U64 old, U64 data, U64 /*expected*/) -> U64 {
    const auto typed = [](U64 x) { return std::bit_cast<T>(static_cast<Bits>(x)); };
    return std::bit_cast<Bits>(static_cast<T>(F{}(typed(old), typed(data))));
  };
  return {name, shared_name, sizeof(T), update};
}

template <class T>
std::vector<Atomic> integer_atomics(const std::string& x2, const std::string& size) {
  using Signed = std::make_signed_t<T>;
  const auto least = [](auto old, auto x) { return std::min(old, x); };
  const auto most = [](auto old, auto x) { return std::max(old, x); };
  return {atomic<T>("swap" + x2, "wrxchg_b" + size, [](T /*old*/, T x) { return x; }),
          atomic<T>("add" + x2, "add_u" + size, [](T old, T x) { return old + x; }),
          atomic<T>("sub" + x2, "sub_u" + size, [](T old, T x) { return old - x; }),
          atomic<T>("and" + x2, "and_b" + size, [](T old, T x) { return old & x; }),
          atomic<T>("or" + x2, "or_b" + size, [](T old, T x) { return old | x; }),
          atomic<T>("xor" + x2, "xor_b" + size, [](T old, T x) { return old ^ x; }),
          atomic<T>("inc" + x2, "inc_u" + size, [](T old, T x) { return old >= x ? 0 : old + 1; }),
          atomic<T>("dec" + x2, "dec_u" + size, [](T old, T x) { return old == 0 || old > x ? x : old - 1; }),
          atomic<T>("umin" + x2, "min_u" + size, least),
          atomic<T>("umax" + x2, "max_u" + size, most),
          atomic<Signed>("smin" + x2, "min_i" + size, least),
          atomic<Signed>("smax" + x2, "max_i" + size, most),
          {"cmpswap" + x2, "cmpst_b" + size, sizeof(T),
           [](U64 old, U64 x, U64 expected) { return old == expected ? x : old; }, true}};
}

}  // namespace

void load_lanes(Wave& wave, const Places& places, U64 lanes, Width width, int first_register) {
  Lanes* to = &wave.v[first_register];
  if (width.bytes == 1) (width.is_signed ? load_part<I8> : load_part<U8>)(*to, places, lanes, 0);
  if (width.bytes == 2) (width.is_signed ? load_part<I16> : load_part<U16>)(*to, places, lanes, 0);
  for (int word = 0; word < width.bytes / 4; ++word) load_part<U32>(to[word], places, lanes, 4 * word);
}

void store_lanes(const Wave& wave, const Places& places, U64 lanes, Width width, int first_register) {
  const Lanes* from = &wave.v[first_register];
  if (width.bytes == 1) store_part<U8>(*from, places, lanes, 0, width.shift);
  if (width.bytes == 2) store_part<U16>(*from, places, lanes, 0, width.shift);
  for (int word = 0; word < width.bytes / 4; ++word) store_part<U32>(from[word], places, lanes, 4 * word, 0);
}

U64 Atomic::apply(std::byte* place, U64 data, U64 expected, U32 modes) const {
  if (place == nullptr) return 0;
  if (reinterpret_cast<U64>(place) % bytes != 0) fault("a misaligned atomic");
  return bytes == 8 ? exchange<U64>(place, *this, data, expected, modes)
                    : exchange<U32>(place, *this, data, expected, modes);
}

void Atomic::apply(Wave& wave, const Places& places, U64 in_lds, int data, int expected,
                   const Operand& result) const {
  for_each_lane(wave.exec(), [&](int lane) {
    const auto value = [&](int index) {
      return wave.read({.kind = Operand::Kind::kVector, .index = index, .count = bytes / 4}, lane);
    };
    const U32 modes = (in_lds >> lane & 1) != 0 ? wave.mode & kKeepsAll : kKeepsAll;
    const U64 old = apply(places[lane], value(data), compares ? value(expected) : 0, modes);
    for (int word = 0; word < result.count; ++word)
      wave.v[result.index + word][lane] = static_cast<U32>(old >> 32 * word);
  });
}

std::vector<Atomic> atomics() {
  const auto least = [](auto old, auto x) { return extreme<false>(old, x); };
  const auto most = [](auto old, auto x) { return extreme<true>(old, x); };
  std::vector<Atomic> all{atomic<float>("add_f32", "add_f32", std::plus()),
                          atomic<double>("add_f64", "add_f64", std::plus()),
                          atomic<float>("", "min_f32", least),
                          atomic<float>("", "max_f32", most),
                          atomic<double>("min_f64", "min_f64", least),
                          atomic<double>("max_f64", "max_f64", most),
                          atomic<U32>("pk_add_f16", "pk_add_f16",
                                      [](U32 old, U32 x) {
                                        return to_half(from_half(old) + from_half(x)) |
                                               to_half(from_half(old >> 16) + from_half(x >> 16)) << 16;
                                      }),
                          atomic<U32>("pk_add_bf16", "pk_add_bf16", [](U32 old, U32 x) {
                            return to_bfloat(float_of(old << 16) + float_of(x << 16)) |
                                   to_bfloat(float_of(old & 0xFFFF0000) + float_of(x & 0xFFFF0000)) << 16;
                          })};
  for (const auto& more : {integer_atomics<U32>("", "32"), integer_atomics<U64>("_x2", "64")})
    all.insert(all.end(), more.begin(), more.end());
  return all;
}

}  // namespace kassay::isa
