// Packed instructions, which are a lanewise one done twice, and FMAs that mix f16 with f32.
#include "kassay/device/isa/instructions/lanewise.h"

namespace kassay::isa {
namespace {

bool is_set(const std::vector<int>& list, std::size_t i, bool otherwise = false) {
  return i < list.size() ? list[i] != 0 : otherwise;
}

// The call that gives the low or the high result.
Call half_of(Statement& statement, const Lanewise& operation, bool high, bool clamp) {
  const std::vector<int> upper = statement.take_list(high ? "op_sel_hi" : "op_sel");
  const std::vector<int> negated = statement.take_list(high ? "neg_hi" : "neg_lo");
  Call call(operation, std::span(statement.operands).subspan(1), clamp);
  for (int i = 0; i < operation.arity; ++i) {
    Source& source = call.sources[i];
    Operand& operand = source.operand;
    operand.negate = is_set(negated, i);
    if (operand.negate && source.type == Type::kU16) lack("negated packed integers");
    const bool takes_upper = is_set(upper, i, high);
    if (is_narrow(source.type)) {
      if (takes_upper) source.shift = source.width = 16;
    } else if (operand.count > 0) {
      operand.index += int{takes_upper};
      operand.count = 1;
    } else if (takes_upper && operand.bits != 0) {
      lack("the upper word of a constant in a packed instruction");
    }
  }
  return call;
}

void packed(const std::string& name, const std::string& single) {
  define("v_pk_" + name, [&operation = lanewise_named(single)](Statement& statement) -> Action {
    const bool clamp = statement.take("clamp").has_value();
    return [low = half_of(statement, operation, false, clamp),
            high = half_of(statement, operation, true, clamp), d = statement.operands[0]](Wave& w) {
      Column first, second;
      low.compute(w, first);
      high.compute(w, second);
      write_lanes(w.v[d.index], first.words.data(), w.exec());
      if (d.count == 2) return write_lanes(w.v[d.index + 1], second.words.data(), w.exec());
      write_field(w.v[d.index], second.words.data(), w.exec(), 16, 16);
    };
  });
}

// Each source gives one word, and op_sel alone says which.
Action move_words(Statement& statement) {
  statement.expect_operands(3);
  const std::vector<int> upper = statement.take_list("op_sel");
  statement.take("op_sel_hi");
  std::array<Operand, 2> words;
  for (std::size_t i = 0; i < words.size(); ++i) {
    words[i] = statement.operands[i + 1].as(Type::kU32);
    if (words[i].count == 0 && is_set(upper, i) && words[i].bits != 0)
      lack("the upper word of a constant in a packed instruction");
    words[i].index += int{is_set(upper, i)};
    words[i].count = 1;
  }
  return [words, d = statement.operands[0].index](Wave& w) {
    std::array<Lanes, 2> moved;
    for (int i = 0; i < 2; ++i) {
      if (words[i].is_vector()) moved[i] = w.v[words[i].index];
      if (!words[i].is_vector()) moved[i].fill(static_cast<U32>(w.read(words[i])));
    }
    for (int i = 0; i < 2; ++i) write_lanes(w.v[d + i], moved[i].data(), w.exec());
  };
}

// op_sel_hi marks the sources that are f16, and op_sel those in an upper half.
void mixed(const std::string& name, const Lanewise& operation, int shift) {
  define(name, [=](Statement& statement) -> Action {
    const std::vector<int> narrow = statement.take_list("op_sel_hi"), upper = statement.take_list("op_sel");
    Call call(operation, std::span(statement.operands).subspan(1), statement.take("clamp").has_value());
    for (std::size_t i = 0; i < 3; ++i) {
      if (!is_set(narrow, i)) continue;
      call.sources[i] = {statement.operands[i + 1].as(Type::kF16), Type::kF16, is_set(upper, i) ? 16 : 0, 16};
      call.obeyed_modes |= mode::kSubnormals16And64;
    }
    return [=, d = statement.operands[0].index, width = operation.result == Type::kF16 ? 16 : 32](Wave& w) {
      Column results;
      call.compute(w, results);
      write_field(w.v[d], results.words.data(), w.exec(), shift, width);
    };
  });
}

}  // namespace

void define_packed() {
  for (const std::string name :
       {"add_f32", "mul_f32", "fma_f32",    "add_f16",     "mul_f16",     "fma_f16",    "min_f16", "max_f16",
        "add_u16", "add_i16", "sub_u16",    "sub_i16",     "min_u16",     "min_i16",    "max_u16", "max_i16",
        "mad_u16", "mad_i16", "mul_lo_u16", "lshlrev_b16", "lshrrev_b16", "ashrrev_i16"})
    packed(name, "v_" + name);
  define("v_pk_mov_b32", move_words);
  const Lanewise to_half = lanewise([](float a, float b, float c) -> Half { return std::fma(a, b, c); });
  mixed("v_fma_mix_f32", lanewise_named("v_fma_f32"), 0);
  mixed("v_fma_mixlo_f16", to_half, 0);
  mixed("v_fma_mixhi_f16", to_half, 16);
}

}  // namespace kassay::isa
