// Vector comparisons. Each also has a form, v_cmpx, that writes EXEC.
#include "kassay/device/isa/instructions/lanewise.h"

namespace kassay::isa {
namespace {

void define_both(const std::string& name, const Lanewise& operation, const Operand& last_source = {}) {
  define("v_cmp_" + name, operation, {.last_source = last_source});
  define("v_cmpx_" + name, operation, {.writes_exec = true, .last_source = last_source});
}

// A relation's place in its list has a bit for each outcome that it accepts: less, equal, greater, unordered.
template <class T>
void define_relations(const std::string& type, std::initializer_list<const char*> relations) {
  const Lanewise compare = lanewise([](T a, T b, U32 accepted) -> Flag {
    const U32 ordered = U32{a < b} | U32{a == b} << 1 | U32{a > b} << 2;
    return (accepted & (ordered | U32{ordered == 0} << 3)) != 0;
  });
  U32 accepted = 0;
  for (const char* relation : relations) define_both(relation + type, compare, constant(accepted++));
}

// It takes bits, as no mode may flush or quiet them first.
template <class Bits, int kFraction>
void define_class(const std::string& type) {
  define_both(
      "class" + type, lanewise([](Bits x, U32 accepted) -> Flag {
        constexpr Bits kMagnitude = static_cast<Bits>(~Bits{0}) >> 1, kLeastNormal = Bits{1} << kFraction;
        constexpr Bits kInfinite = kMagnitude - (kLeastNormal - 1);
        const Bits magnitude = x & kMagnitude;
        const U32 size = U32{magnitude > 0} + U32{magnitude >= kLeastNormal} + U32{magnitude == kInfinite};
        const U32 nan = (magnitude & kLeastNormal / 2) != 0 ? 1 : 0;
        return (accepted >> (magnitude > kInfinite ? nan : x == magnitude ? 6 + size : 5 - size) & 1) != 0;
      }));
}

}  // namespace

void define_comparisons() {
  const auto real = {"f", "lt",  "eq",  "le",  "gt",  "lg",  "ge",  "o",
                     "u", "nge", "nlg", "ngt", "nle", "neq", "nlt", "tru"};
  define_relations<Half>("_f16", real);
  define_relations<float>("_f32", real);
  define_relations<double>("_f64", real);
  const auto integer = {"f", "lt", "eq", "le", "gt", "ne", "ge", "t"};
  define_relations<I16>("_i16", integer);
  define_relations<U16>("_u16", integer);
  define_relations<I32>("_i32", integer);
  define_relations<U32>("_u32", integer);
  define_relations<I64>("_i64", integer);
  define_relations<U64>("_u64", integer);
  define_class<U16, 10>("_f16");
  define_class<U32, 23>("_f32");
  define_class<U64, 52>("_f64");
}

}  // namespace kassay::isa
