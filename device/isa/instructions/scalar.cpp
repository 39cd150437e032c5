// Scalar arithmetic, logic and comparisons.
#include "kassay/device/isa/instructions/numbers.h"
#include "kassay/device/isa/instructions/table.h"

namespace kassay::isa {
namespace {

using Function = U64 (*)(U64 a, U64 b, bool& scc);

enum class Form : U8 {
  kPlain,     // d = f(a, b), or f(a)
  kTested,    // The same, and SCC says whether d is other than 0.
  kUpdate,    // d = f(d, a)
  kCompare,   // SCC = f(a, b)
  kSaveExec,  // d = EXEC, and EXEC = f(a, EXEC)
};

template <class T>
constexpr Type kTypeOf = sizeof(T) < 8         ? Type::kU32
                         : std::is_signed_v<T> ? Type::kI64
                                               : Type::kU64;

void define_form(const std::string& name, Form form, Function f, Type first, Type second) {
  define(name, [=](Statement& statement) -> Action {
    const std::vector<Operand>& operands = statement.operands;
    const bool binary = operands.size() == 3;
    if (!binary) statement.expect_operands(2);
    const int from = form == Form::kUpdate || form == Form::kCompare ? 0 : 1;
    const Operand d = operands[0], a = operands[from].as(first), b = operands.back().as(second);
    switch (form) {
      case Form::kCompare:
        return [=](Wave& w) { w.scc = f(w.read(a), w.read(b), w.scc) != 0; };
      case Form::kTested:
        return [=](Wave& w) {
          w.write(d, f(w.read(a), w.read(b), w.scc));
          w.scc = w.read(d) != 0;
        };
      case Form::kSaveExec:
        return [=](Wave& w) {
          const U64 saved = w.exec();
          w.set_pair(kExec, f(w.read(a), saved, w.scc));
          w.scc = w.exec() != 0;
          w.write(d, saved);
        };
      default:
        return [=](Wave& w) { w.write(d, f(w.read(a), w.read(b), w.scc)); };
    }
  });
}

// F takes an A, an A and a B, or those and SCC, which it may change.
template <class A, class B = A, class F>
void scalar(const std::string& name, Form form, F /*function*/) {
  const Function f = [](U64 a, [[maybe_unused]] U64 b, [[maybe_unused]] bool& scc) -> U64 {
    if constexpr (std::is_invocable_v<F, A, B, bool&>) {
      return F{}(static_cast<A>(a), static_cast<B>(b), scc);
    } else if constexpr (std::is_invocable_v<F, A, B>) {
      return F{}(static_cast<A>(a), static_cast<B>(b));
    } else {
      return F{}(static_cast<A>(a));
    }
  };
  define_form(name, form, f, kTypeOf<A>, kTypeOf<B>);
}

using enum Form;

U64 with_carry(U64 sum, bool& scc) {
  scc = sum >> 32 != 0;
  return sum;
}

I64 with_overflow(I64 sum, bool& scc) {
  scc = sum != static_cast<I32>(sum);
  return sum;
}

template <int kShift>
void define_shift_and_add() {
  scalar<U32>("s_lshl" + std::to_string(kShift) + "_add_u32", kPlain,
              [](U64 a, U64 b, bool& scc) { return with_carry((a << kShift) + b, scc); });
}

void define_arithmetic() {
  scalar<U32>("s_add_u32", kPlain, [](U64 a, U64 b, bool& scc) { return with_carry(a + b, scc); });
  scalar<U32>("s_sub_u32", kPlain, [](U64 a, U64 b, bool& scc) { return with_carry(a - b, scc); });
  scalar<U32>("s_addc_u32", kPlain,
              [](U64 a, U64 b, bool& scc) { return with_carry(a + b + U64{scc}, scc); });
  scalar<U32>("s_subb_u32", kPlain,
              [](U64 a, U64 b, bool& scc) { return with_carry(a - b - U64{scc}, scc); });
  scalar<I32>("s_add_i32", kPlain, [](I64 a, I64 b, bool& scc) { return with_overflow(a + b, scc); });
  scalar<I32>("s_sub_i32", kPlain, [](I64 a, I64 b, bool& scc) { return with_overflow(a - b, scc); });
  scalar<I32, I16>("s_addk_i32", kUpdate, [](I64 d, I64 k, bool& scc) { return with_overflow(d + k, scc); });
  scalar<I32, I16>("s_mulk_i32", kUpdate, [](I64 d, I64 k) { return d * k; });
  scalar<I16>("s_movk_i32", kPlain, [](I32 k) { return k; });
  scalar<I32, I16>("s_cmovk_i32", kUpdate, [](I32 d, I32 k, bool& scc) { return scc ? k : d; });
  scalar<U32>("s_mul_i32", kPlain, [](U32 a, U32 b) { return a * b; });
  scalar<U32>("s_mul_hi_u32", kPlain, [](U64 a, U64 b) { return a * b >> 32; });
  scalar<I32>("s_mul_hi_i32", kPlain, [](I64 a, I64 b) { return a * b >> 32; });
  scalar<I32>("s_abs_i32", kTested, [](I64 a) { return std::abs(a); });
  scalar<U32>("s_absdiff_i32", kTested, [](U32 a, U32 b) { return std::abs(I64{static_cast<I32>(a - b)}); });
  scalar<I8>("s_sext_i32_i8", kPlain, [](I8 a) { return a; });
  scalar<I16>("s_sext_i32_i16", kPlain, [](I16 a) { return a; });
  scalar<U32>("s_pack_ll_b32_b16", kPlain, [](U32 a, U32 b) { return (a & 0xFFFF) | b << 16; });
  scalar<U32>("s_pack_lh_b32_b16", kPlain, [](U32 a, U32 b) { return (a & 0xFFFF) | (b & 0xFFFF0000); });
  scalar<U32>("s_pack_hh_b32_b16", kPlain, [](U32 a, U32 b) { return a >> 16 | (b & 0xFFFF0000); });
  scalar<I32>("s_flbit_i32", kPlain, [](I32 a) { return leading_zeros<U32>(a ^ a >> 31); });
  scalar<I64>("s_flbit_i32_i64", kPlain, [](I64 a) { return leading_zeros<U64>(a ^ a >> 63); });
  define_shift_and_add<1>();
  define_shift_and_add<2>();
  define_shift_and_add<3>();
  define_shift_and_add<4>();
}

template <class T, class Short>
void define_ordered(const std::string& type) {
  const auto compare = [&](const std::string& relation, auto holds) {
    scalar<T>("s_cmp_" + relation + type, kCompare, holds);
    scalar<T, Short>("s_cmpk_" + relation + type, kCompare, holds);
  };
  compare("eq", [](T a, T b) { return a == b; });
  compare("lg", [](T a, T b) { return a != b; });
  compare("lt", [](T a, T b) { return a < b; });
  compare("le", [](T a, T b) { return a <= b; });
  compare("gt", [](T a, T b) { return a > b; });
  compare("ge", [](T a, T b) { return a >= b; });
  scalar<T>("s_min" + type, kPlain, [](T a, T b, bool& scc) {
    scc = a < b;
    return scc ? a : b;
  });
  scalar<T>("s_max" + type, kPlain, [](T a, T b, bool& scc) {
    scc = a >= b;
    return scc ? a : b;
  });
}

template <class T>
void define_bitwise(const std::string& size) {
  using Signed = std::make_signed_t<T>;
  static constexpr U32 kBits = 8 * sizeof(T);
  const std::string b = "_b" + size;
  const auto logic = [&](const std::string& name, auto f) {
    scalar<T>("s_" + name + b, kTested, f);
    if constexpr (kBits == 64) scalar<T>("s_" + name + "_saveexec_b64", kSaveExec, f);
  };
  logic("and", [](T x, T y) { return x & y; });
  logic("or", [](T x, T y) { return x | y; });
  logic("xor", [](T x, T y) { return x ^ y; });
  logic("andn2", [](T x, T y) { return x & ~y; });
  logic("orn2", [](T x, T y) { return x | ~y; });
  logic("nand", [](T x, T y) { return ~(x & y); });
  logic("nor", [](T x, T y) { return ~(x | y); });
  logic("xnor", [](T x, T y) { return ~(x ^ y); });
  scalar<T>("s_mov" + b, kPlain, [](T x) { return x; });
  scalar<T>("s_not" + b, kTested, [](T x) { return ~x; });
  scalar<T>("s_cmov" + b, kUpdate, [](T d, T x, bool& scc) { return scc ? x : d; });
  scalar<T>("s_cselect" + b, kPlain, [](T x, T y, bool& scc) { return scc ? x : y; });
  scalar<T, U32>("s_lshl" + b, kTested, [](T x, U32 n) { return x << n % kBits; });
  scalar<T, U32>("s_lshr" + b, kTested, [](T x, U32 n) { return x >> n % kBits; });
  scalar<Signed, U32>("s_ashr_i" + size, kTested, [](Signed x, U32 n) { return x >> n % kBits; });
  const auto extract = [](auto x, U32 place) { return bit_field(x, place, place >> 16 & 0x7F); };
  scalar<T, U32>("s_bfe_u" + size, kTested, extract);
  scalar<Signed, U32>("s_bfe_i" + size, kTested, extract);
  scalar<U32>("s_bfm" + b, kPlain, [](U32 n, U32 at) { return ((T{1} << n % kBits) - 1) << at % kBits; });
  scalar<T>("s_brev" + b, kPlain, [](T x) { return reversed(x); });
  scalar<T>("s_bcnt0_i32" + b, kTested, [](T x) { return std::popcount(static_cast<T>(~x)); });
  scalar<T>("s_bcnt1_i32" + b, kTested, [](T x) { return std::popcount(x); });
  scalar<T>("s_ff0_i32" + b, kPlain, [](T x) { return trailing_zeros<T>(~x); });
  scalar<T>("s_ff1_i32" + b, kPlain, [](T x) { return trailing_zeros(x); });
  scalar<T>("s_flbit_i32" + b, kPlain, [](T x) { return leading_zeros(x); });
  scalar<T, U32>("s_bitset0" + b, kUpdate, [](T d, U32 n) { return d & ~(T{1} << n % kBits); });
  scalar<T, U32>("s_bitset1" + b, kUpdate, [](T d, U32 n) { return d | T{1} << n % kBits; });
  scalar<T, U32>("s_bitcmp0" + b, kCompare, [](T x, U32 n) { return ~x >> n % kBits & 1; });
  scalar<T, U32>("s_bitcmp1" + b, kCompare, [](T x, U32 n) { return x >> n % kBits & 1; });
}

}  // namespace

void define_scalar() {
  define_arithmetic();
  define_ordered<I32, I16>("_i32");
  define_ordered<U32, U16>("_u32");
  define_bitwise<U32>("32");
  define_bitwise<U64>("64");
  scalar<U64>("s_cmp_eq_u64", kCompare, [](U64 a, U64 b) { return a == b; });
  scalar<U64>("s_cmp_lg_u64", kCompare, [](U64 a, U64 b) { return a != b; });
}

}  // namespace kassay::isa
