// Vector moves, logic and integer arithmetic.
#include "kassay/device/isa/instructions/lanewise.h"

namespace kassay::isa {
namespace {

constexpr Traits kKeepsHalf{.keeps_other_half = true};

I32 signed24(I32 x) { return static_cast<I32>(static_cast<U32>(x) << 8) >> 8; }
U32 unsigned24(U32 x) { return x & 0xFFFFFF; }

template <class T>
T clamped(I64 x) {
  return static_cast<T>(std::clamp<I64>(x, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

U32 permuted_byte(U32 high, U32 low, U32 selector) {
  const auto either = [](bool first, U32 a, U32 b) { return b ^ ((a ^ b) & -U32{first}); };
  const U32 byte = either((selector & 4) != 0, high, low) >> 8 * (selector & 3);
  const U32 sign = either((selector & 2) != 0, high, low) >> (15 + 16 * (selector & 1)) & 1;
  return either(selector < 8, byte, either(selector < 12, -sign, -U32{selector > 12})) & 0xFF;
}

void define_logic() {
  for (const char* name : {"v_mov_b32", "v_accvgpr_read_b32", "v_accvgpr_write_b32", "v_accvgpr_mov_b32"})
    vector(name, [](U32 a) { return a; });
  vector("v_mov_b64", [](U64 a) { return a; });
  vector("v_cndmask_b32", [](U32 a, U32 b, Flag on) { return (a & ~on.bits) | (b & on.bits); });
  vector("v_not_b32", [](U32 a) { return ~a; });
  vector("v_and_b32", [](U32 a, U32 b) { return a & b; });
  vector("v_or_b32", [](U32 a, U32 b) { return a | b; });
  vector("v_xor_b32", [](U32 a, U32 b) { return a ^ b; });
  vector("v_xnor_b32", [](U32 a, U32 b) { return ~(a ^ b); });
  vector("v_or3_b32", [](U32 a, U32 b, U32 c) { return a | b | c; });
  vector("v_and_or_b32", [](U32 a, U32 b, U32 c) { return (a & b) | c; });
  vector("v_lshl_or_b32", [](U32 a, U32 n, U32 c) { return a << n % 32 | c; });
  vector("v_bfi_b32", [](U32 mask, U32 a, U32 b) { return (mask & a) | (~mask & b); });
  vector("v_bfm_b32", [](U32 n, U32 at) { return ((1U << n % 32) - 1) << at % 32; });
  vector("v_bfe_u32", [](U32 a, U32 at, U32 n) { return a >> at % 32 & ((1U << n % 32) - 1); });
  vector("v_bfe_i32", [](I32 a, U32 at, U32 n) { return bit_field(a, at, n % 32); });
  vector("v_bfrev_b32", [](U32 a) { return reversed(a); });
  vector("v_bcnt_u32_b32", [](U32 a, U32 sum) { return sum + std::popcount(a); });
  vector("v_ffbh_u32", [](U32 a) { return leading_zeros(a); });
  vector("v_ffbh_i32", [](I32 a) { return leading_zeros<U32>(a ^ a >> 31); });
  vector("v_ffbl_b32", [](U32 a) { return trailing_zeros(a); });
  vector("v_alignbit_b32",
         [](U32 high, U32 low, U32 n) { return low >> n % 32 | high << 1 << (31 - n % 32); });
  vector("v_alignbyte_b32",
         [](U32 high, U32 low, U32 n) { return low >> n % 4 * 8 | high << 1 << (31 - n % 4 * 8); });
  vector("v_perm_b32", [](U32 high, U32 low, U32 selectors) {
    const auto byte = [&](int at) { return permuted_byte(high, low, selectors >> at & 0xFF) << at; };
    return byte(0) | byte(8) | byte(16) | byte(24);
  });
}

template <class T>
void define_shifts(const std::string& size) {
  using Signed = std::make_signed_t<T>;
  using Count = std::conditional_t<sizeof(T) == 2, U16, U32>;
  static constexpr U32 kBits = 8 * sizeof(T);
  vector("v_lshlrev_b" + size, [](Count n, T a) -> T { return a << n % kBits; });
  vector("v_lshrrev_b" + size, [](Count n, T a) -> T { return a >> n % kBits; });
  vector("v_ashrrev_i" + size, [](Count n, Signed a) -> Signed { return a >> n % kBits; });
}

// What signed and unsigned integers of 16 and 32 bits have alike.
template <class T>
void define_for_integers(const std::string& type) {
  using Bits = std::make_unsigned_t<T>;
  const Traits late{.keeps_other_half = sizeof(T) == 2};  // Those that came with op_sel.
  const Traits adding = std::is_signed_v<T> ? late : Traits{};
  vector(
      "v_add" + type, [](Bits a, Bits b) -> Bits { return a + b; }, adding);
  vector(
      "v_sub" + type, [](Bits a, Bits b) -> Bits { return a - b; }, adding);
  define_clamped("v_add" + type, lanewise([](T a, T b) { return clamped<T>(I64{a} + b); }));
  define_clamped("v_sub" + type, lanewise([](T a, T b) { return clamped<T>(I64{a} - b); }));
  if constexpr (std::is_unsigned_v<T>) {
    vector("v_subrev" + type, [](T a, T b) -> T { return b - a; });
    define_clamped("v_subrev" + type, lanewise([](T a, T b) -> T { return b > a ? b - a : 0; }));
  }
  vector("v_min" + type, [](T a, T b) { return std::min(a, b); });
  vector("v_max" + type, [](T a, T b) { return std::max(a, b); });
  vector(
      "v_min3" + type, [](T a, T b, T c) { return std::min(std::min(a, b), c); }, late);
  vector(
      "v_max3" + type, [](T a, T b, T c) { return std::max(std::max(a, b), c); }, late);
  vector(
      "v_med3" + type, [](T a, T b, T c) { return std::max(std::min(a, b), std::min(std::max(a, b), c)); },
      late);
}

Flagged<U32> add(U32 a, U32 b, Flag carry) {
  const U32 sum = a + b - carry.bits;
  return {sum, static_cast<I32>((a & b) | ((a | b) & ~sum)) < 0};
}

Flagged<U32> subtract(U32 a, U32 b, Flag borrow) {
  const U32 difference = a - b + borrow.bits;
  return {difference, static_cast<I32>((~a & b) | ((~a | b) & difference)) < 0};
}

void define_sums() {
  vector("v_add_co_u32", [](U32 a, U32 b) { return add(a, b, false); });
  vector("v_sub_co_u32", [](U32 a, U32 b) { return subtract(a, b, false); });
  vector("v_subrev_co_u32", [](U32 a, U32 b) { return subtract(b, a, false); });
  vector("v_addc_co_u32", [](U32 a, U32 b, Flag carry) { return add(a, b, carry); });
  vector("v_subb_co_u32", [](U32 a, U32 b, Flag borrow) { return subtract(a, b, borrow); });
  vector("v_subbrev_co_u32", [](U32 a, U32 b, Flag borrow) { return subtract(b, a, borrow); });
  vector("v_add3_u32", [](U32 a, U32 b, U32 c) { return a + b + c; });
  vector("v_xad_u32", [](U32 a, U32 b, U32 c) { return (a ^ b) + c; });
  vector("v_add_lshl_u32", [](U32 a, U32 b, U32 n) { return (a + b) << n % 32; });
  vector("v_lshl_add_u32", [](U32 a, U32 n, U32 c) { return (a << n % 32) + c; });
  vector("v_lshl_add_u64", [](U64 a, U32 n, U64 c) { return (a << (n % 8 > 4 ? 0 : n % 8)) + c; });
  vector("v_sad_u32", [](U32 a, U32 b, U32 c) { return std::max(a, b) - std::min(a, b) + c; });
}

void define_products() {
  vector("v_mul_lo_u32", [](U32 a, U32 b) { return a * b; });
  vector("v_mul_hi_u32", [](U32 a, U32 b) -> U32 { return U64{a} * b >> 32; });
  vector("v_mul_hi_i32", [](I32 a, I32 b) -> U32 { return I64{a} * b >> 32; });
  vector("v_mul_u32_u24", [](U32 a, U32 b) { return unsigned24(a) * unsigned24(b); });
  vector("v_mul_i32_i24", [](I32 a, I32 b) { return static_cast<U32>(signed24(a)) * signed24(b); });
  vector("v_mul_hi_u32_u24", [](U32 a, U32 b) -> U32 { return U64{unsigned24(a)} * unsigned24(b) >> 32; });
  vector("v_mul_hi_i32_i24", [](I32 a, I32 b) -> U32 { return I64{signed24(a)} * signed24(b) >> 32; });
  vector("v_mad_u32_u24", [](U32 a, U32 b, U32 c) { return unsigned24(a) * unsigned24(b) + c; });
  vector("v_mad_i32_i24",
         [](I32 a, I32 b, U32 c) { return static_cast<U32>(signed24(a)) * signed24(b) + c; });
  vector("v_mad_u32_u16", [](U16 a, U16 b, U32 c) { return U32{a} * b + c; });
  vector("v_mad_i32_i16", [](I16 a, I16 b, U32 c) { return static_cast<U32>(a * b) + c; });
  vector("v_mul_lo_u16", [](U16 a, U16 b) -> U16 { return U32{a} * b; });
  const auto mad16 = [](U16 a, U16 b, U16 c) -> U16 { return U32{a} * b + c; };
  for (const std::string type : {"_u16", "_i16"}) {
    vector("v_mad" + type, mad16, kKeepsHalf);
    vector("v_mad_legacy" + type, mad16);
  }
  vector("v_mad_u64_u32", [](U32 a, U32 b, U64 c) {
    const U64 sum = U64{a} * b + c;
    return Flagged<U64>{sum, sum < c};
  });
  // The flag is bit 64 of the signed sum.
  vector("v_mad_i64_i32", [](I32 a, I32 b, I64 c) {
    const I64 product = I64{a} * b;
    const auto sum = static_cast<I64>(static_cast<U64>(product) + c);
    return Flagged<I64>{sum, ((product & c) | ((product | c) & sum)) < 0};
  });
}

// T says whether the parts have a sign.
template <class T, U32 kBits>
void define_dot(const std::string& types) {
  const std::string name = "v_dot" + std::to_string(32 / kBits);
  static constexpr auto kDot = [](T a, T b, T c) {
    I64 sum = c;
    for (U32 at = 0; at < 32; at += kBits) sum += I64{bit_field(a, at, kBits)} * bit_field(b, at, kBits);
    return sum;
  };
  const auto wrapping = [](T a, T b, T c) { return static_cast<T>(kDot(a, b, c)); };
  vector(name + types, wrapping);
  define_clamped(name + types, lanewise([](T a, T b, T c) { return clamped<T>(kDot(a, b, c)); }));
  if constexpr (std::is_signed_v<T>) vector(name + "c" + types, wrapping, {.accumulates = true});
}

}  // namespace

void define_integer() {
  define_logic();
  define_shifts<U16>("16");
  define_shifts<U32>("32");
  define_shifts<U64>("64");
  define_for_integers<U16>("_u16");
  define_for_integers<I16>("_i16");
  define_for_integers<U32>("_u32");
  define_for_integers<I32>("_i32");
  define_sums();
  define_products();
  define_dot<I32, 16>("_i32_i16");
  define_dot<U32, 16>("_u32_u16");
  define_dot<I32, 8>("_i32_i8");
  define_dot<U32, 8>("_u32_u8");
  define_dot<I32, 4>("_i32_i4");
  define_dot<U32, 4>("_u32_u4");
}

}  // namespace kassay::isa
