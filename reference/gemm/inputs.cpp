#include <array>
#include <numeric>

#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/cases/patterns.h"
#include "kassay/reference/gemm/cases.h"
#include "kassay/reference/gemm/layout.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::gemm {
namespace {

// In the order of the patterns.
enum class Fill : std::uint8_t {
  Normal,
  Positive,
  Integers,
  Constant,
  Outliers,
  Magnitudes,
  Codes,
  Zeros,
  Specials
};

// a or b, with its scales.
struct Side {
  Side(const CaseBuilder& b, const std::string& name)
      : fill(static_cast<Fill>(find_named(b.op().patterns, b.pattern()) - b.op().patterns.data())),
        is_a(name == "a"),
        type(b.dtype(name)),
        k(b.setting("k")),
        random(b.random(name)),
        other(random.fork("other")) {
    const Format& format = format_of(type);
    // e4m3 scales have too little range to undo codes that fill theirs.
    const bool scales_undo = b.has(name + "_scale") && b.dtype(name + "_scale") != DType::E4M3FN;
    const double wanted = is_a ? 1 : 1 / std::sqrt(static_cast<double>(k));
    spread = bytes_of(type) > 1 ? wanted : scales_undo ? format.max / 3 : 2;
    scale = scales_undo ? wanted / spread : 0.5;
    sweep = scales_undo && bytes_of(type) == 1 ? 0 : type == DType::F16 ? 10 : bytes_of(type) > 1 ? 50 : 1;
  }

  // Each row is shifted by its own power of two.
  [[nodiscard]] double shift(Index row, Index most) const {
    return power_of_two(other.below(row, 2 * most + 1) - most);
  }

  [[nodiscard]] double code(Index i) const {
    const Index row = i / k, column = i % k;
    const double normal = spread * random.normal(i);
    switch (fill) {
      case Fill::Positive:
        return random.uniform(i, 0, 3 * spread);
      case Fill::Integers:
        return static_cast<double>(random.below(i, 7) - 3);
      case Fill::Constant:
        return random.sign(row) * other.uniform(row, 0.5, 2) * spread;
      case Fill::Outliers:
        if (!is_a) return normal;
        if (column % 61 == 5) return bytes_of(type) > 1 ? 1000 * normal : normal;
        return bytes_of(type) > 1 || spread <= 2 ? normal : normal / 32;
      case Fill::Magnitudes:
        return normal * shift(row, sweep);
      case Fill::Codes:
        if (row % 2 == (is_a ? 0 : 1)) return column == other.below(row, k) ? 1 : 0;
        return bytes_of(type) > 1 ? normal : finite_code(type, (row / 2 * k + column) % 256);
      case Fill::Zeros:
        return row % 5 == 1 || (row % 5 == 3 && column / 128 % 2 == 1) ? random.sign(i) * 0.0 : normal;
      case Fill::Specials:
        if (row % 4 != 1 || column != other.below(row, k)) return normal;
        return row % 8 == 1 ? kNaN : random.sign(i) * kInfinity;
      default:
        return normal;
    }
  }

  // `own_rows` if each row of the scales belongs to one row of codes.
  [[nodiscard]] double scale_at(Index i, Index blocks, bool own_rows, DType scale_type) const {
    const Random draws = random.fork("scale");
    if (fill == Fill::Integers) return power_of_two(draws.below(i, 3) - 2);
    if (fill == Fill::Zeros && own_rows && i / blocks % 10 == 1) return 0;
    if (fill == Fill::Specials && own_rows && i / blocks == 2 && i % blocks == 0) return kNaN;
    const double plain = scale * draws.uniform(i, 0.5, 1) * power_of_two(other.fork("scale").below(i, 3));
    return fill == Fill::Magnitudes && sweep == 0 && scale_type != DType::E4M3FN
               ? plain * shift(i / blocks, 24)
               : plain;
  }

  Fill fill;
  bool is_a;
  DType type;
  Index k;
  Random random, other;
  double spread, scale;  // of the codes, and what brings them to the size of activations or weights
  Index sweep;           // the binades that the codes of a row may move; 0 if its scales move instead
};

void fill_side(CaseBuilder& b, const std::string& name, Index blocks, bool own_rows) {
  const Side side(b, name);
  b.fill(name, side.fill == Fill::Normal ? normal_values(side.random, side.spread)
                                         : each([side](Index i) { return side.code(i); }));
  if (!b.has(name + "_scale")) return;
  b.fill(name + "_scale", each([=, type = b.dtype(name + "_scale")](Index i) {
           return side.scale_at(i, blocks, own_rows, type);
         }));
}

// Gives the number of rows.
Index fill_offsets(CaseBuilder& b) {
  std::vector<Index> offsets = b.values().integers("rows");
  b.dim("E", std::ssize(offsets));
  offsets.insert(offsets.begin(), 0);
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  b.fill("offsets", offsets);
  return offsets.back() + b.setting("spare");
}

void generate(CaseBuilder& b) {
  const Index m = b.has("offsets") ? fill_offsets(b) : b.setting("m"), n = b.setting("n"), k = b.setting("k");
  b.dim("m", m);
  b.dim("n", n);
  b.dim("k", k);
  const bool scaled = b.op().find_tensor("a_scale") != nullptr;
  const auto extent = [&](const char* name) { return scaled ? b.setting(name) : 0; };
  const Index a_blocks = blocks_along(k, extent("a_block_k")),
              b_blocks = blocks_along(k, extent("b_block_k"));
  b.dim("a_rows", extent("per_token") != 0 ? m : 1);
  b.dim("a_blocks", a_blocks);
  b.dim("b_rows", blocks_along(n, extent("b_block_n")));
  b.dim("b_blocks", b_blocks);
  fill_side(b, "a", a_blocks, extent("per_token") != 0);
  fill_side(b, "b", b_blocks, extent("b_block_n") == 1 && !b.has("offsets"));

  const bool whole = b.pattern() == "integers";
  const Random random = b.random("bias");
  b.fill("bias", each([=](Index i) {
           return whole ? static_cast<double>(random.below(i, 17) - 8) : random.normal(i);
         }));
  b.fill("alpha", whole ? each([](Index) { return 0.25; }) : uniform_values(b.random("alpha"), 0.1, 0.9));
}

}  // namespace

void add_inputs(Op& op) {
  if (op.find_tensor("offsets") != nullptr) {
    op.settings = {integers_knob("rows", "3+0+5", "The rows of each expert."),
                   integer_knob("spare", "0", "Rows after the last expert's.", 0)};
  } else {
    op.settings = {integer_knob("m", "4", "Rows of a.")};
  }
  op.settings.push_back(integer_knob("n", "256", "Rows of b."));
  op.settings.push_back(integer_knob("k", "512", "Products in each result."));
  if (op.find_tensor("a_scale") != nullptr)
    op.settings.push_back(
        flag_knob("per_token", true, "a_scale has a row for each row of a, not one for all."));
  op.patterns = {{"normal", "Normal values, and scales that differ up to eightfold."},
                 {"positive", "Uniform positive values, so that truncations add up."},
                 {"integers", "Integers up to 3, and scales that are powers of two: the sums are exact."},
                 {"constant", "One value in each row, so that roundings line up."},
                 {"outliers", "Every 61st column of a is far larger than the rest.", "range"},
                 {"magnitudes", "Each row has its own power of two.", "range"},
                 {"codes", "Rows with a single 1, which pick from rows that go through every code.", "range"},
                 {"zeros", "Zero rows, blocks and scales among ordinary ones."},
                 {"specials", "NaN or an infinity in every fourth row.", "specials"}};
  op.generate = generate;
}

}  // namespace kassay::gemm
