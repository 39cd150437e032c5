// The patterns of the quantisers. Those that begin with a norm have the norm's.
#include <algorithm>
#include <array>

#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/formats/codec.h"
#include "kassay/reference/norm/cases.h"
#include "kassay/reference/quant/cases.h"
#include "kassay/reference/quant/parameters.h"

namespace kassay::quant {
namespace {

// What the patterns know of a case.
struct Recipe {
  Random random;
  DType t, q;
  double qmax;
  bool is_nvfp4, is_gated;
};

struct Group {
  Index number, width;
  Random random;     // its own
  double deviation;  // No two are alike, so that no group fits another's scale.
  double sign;
};

// Of element `column` of a group.
using ValueAt = double (*)(const Recipe& recipe, const Group& group, Index column);

double ordinary(const Recipe& /*recipe*/, const Group& group, Index column) {
  return group.deviation * group.random.normal(column);
}

double magnitudes(const Recipe& recipe, const Group& group, Index column) {
  // NVFP4's scales end at 2^-9 and 448.
  const Index lowest = recipe.is_nvfp4 ? -11 : std::ilogb(format_of(recipe.t).min_subnormal());
  const Index highest =
      recipe.is_nvfp4 ? 12 : std::ilogb(format_of(recipe.t).max) - (recipe.is_gated ? 6 : 3);
  // Few groups cross the whole range too, since the step has no factor in common with any of these ranges.
  return power_of_two(highest - group.number * 97 % (highest - lowest + 1)) * group.random.normal(column);
}

double dominant(const Recipe& recipe, const Group& group, Index column) {
  const bool is_large = column == group.width - 1 - group.number % group.width;
  return is_large ? 3 * group.sign * group.deviation : ordinary(recipe, group, column) / 8;
}

double zeros(const Recipe& recipe, const Group& group, Index column) {
  const double least = format_of(recipe.t).min_normal;
  switch (group.number % 11) {
    case 1:
      return 0.0;
    case 2:
      return column % 2 == 0 ? -0.0 : 0.0;
    case 4:
      return column == group.width - 1 ? group.sign * group.deviation : 0.0;
    case 5:
      return group.random.uniform(column, -0.5, 0.5) * least;
    case 7:  // A scale that underflows, beside zeros.
      return column % 3 == 1 ? 0.0 : group.random.uniform(column, -4, 4) * least;
    case 8:  // Codes that underflow.
      return column == 0 ? group.deviation
                         : -0x1p-20 * std::fabs(ordinary(recipe, group, column)) / recipe.qmax;
    default:
      return ordinary(recipe, group, column);
  }
}

double thresholds(const Recipe& recipe, const Group& group, Index column) {
  const std::array significands{1.0,   1.5,    1.75,
                                1.875, 1.9375, recipe.qmax / power_of_two(std::ilogb(recipe.qmax))};
  const Index turn = group.number / 3;
  double edge = significands[turn % 6] * power_of_two(group.random.below(-2, 13) - 6);
  if (recipe.is_nvfp4) {
    const double scale = decode(DType::E4M3FN, 1 + group.random.below(-2, 126));
    edge = 6 * (turn % 2 == 0 ? scale : scale + Rounder(DType::E4M3FN).ulp(scale) / 2);
  }
  const Index side = group.number % 3 - 1;
  const double largest =
      edge + static_cast<double>(side) * Rounder(recipe.t).ulp(side < 0 ? 0.99 * edge : edge);
  return column == group.random.below(-3, group.width) ? group.sign * largest
                                                       : group.random.uniform(column, -0.98, 0.98) * edge;
}

// The first element makes the scale a power of two under every rule.
double ties(const Recipe& recipe, const Group& group, Index column) {
  const double scale = power_of_two(-(group.number % 4));
  if (column == 0) return group.sign * recipe.qmax * scale;
  const Index turn = group.number * (group.width - 1) + column;
  const double value = decode(recipe.q, turn / 4 % 256),
               tie = value + std::copysign(Rounder(recipe.q).ulp(value) / 2, value);
  const double code =
      turn % 4 == 0 ? value : tie + static_cast<double>(turn % 4 - 2) * Rounder(recipe.t).ulp(tie);
  return std::fabs(code) < recipe.qmax ? code * scale : 0;
}

double specials(const Recipe& recipe, const Group& group, Index column) {
  const Index kind = group.number % 5;
  if (column != group.random.below(-3, group.width) || kind % 2 == 0) return ordinary(recipe, group, column);
  return kind == 1 ? kNaN : group.sign * kInfinity;
}

// silu(32) is 32, as far as fp32 can tell.
constexpr double kOpenGate = 32;

double open_gates(const Recipe& /*recipe*/, const Group& /*group*/, Index /*column*/) { return kOpenGate; }

double ordinary_gates(const Recipe& /*recipe*/, const Group& group, Index column) {
  return 2 * group.random.normal(group.width + column);
}

double zero_gates(const Recipe& recipe, const Group& group, Index column) {
  return group.number % 11 == 9 ? 0 : ordinary_gates(recipe, group, column);
}

double wide_gates(const Recipe& recipe, const Group& group, Index column) {
  return group.random.uniform(-2, -40, 100) + 3 * ordinary_gates(recipe, group, column);
}

struct Filling {
  Pattern pattern;
  ValueAt values, gates = ordinary_gates;
  bool is_exact = false;  // z must be these very values.
};

const std::vector<Filling>& fillings() {
  static const std::vector<Filling> kAll{
      {{"normal", "Normal values, with another deviation in each group."}, ordinary},
      {{"magnitudes", "Each group has its own power of two, over the range of T or of NVFP4's scales.",
        "range"},
       magnitudes},
      {{"dominant", "One element sets each group's scale, and moves from group to group."}, dominant},
      {{"zeros", "Groups that are zero, mostly zero or tiny, among ordinary ones."}, zeros, zero_gates},
      {{"thresholds", "Maxima on and beside the places where a rule goes to the next scale."},
       thresholds,
       open_gates,
       true},
      {{"ties", "Each code of Q, each tie between two, and its neighbours."}, ties, open_gates, true},
      {{"specials", "Groups with a NaN or an infinity, among ordinary ones.", "specials"}, specials},
      {{"wide-gates", "Gates from far below zero to past 100.", "range"}, ordinary, wide_gates}};
  return kAll;
}

// Rows of n values in groups, each times `unit`. With gates, each row follows one of those.
Generator group_by_group(const Recipe& recipe, const Filling& filling, Index n, Index size, double unit) {
  return [=, &filling](Index first, std::span<double> values) {
    for (Index done = 0; done < std::ssize(values);) {
      const Index line = (first + done) / n, column = (first + done) % n, start = column - column % size;
      const bool is_gate = recipe.is_gated && line % 2 == 0;
      const Index number = (recipe.is_gated ? line / 2 : line) * ceil_div(n, size) + column / size;
      const Random own = recipe.random.fork(number);
      const Group group{number, std::min(size, n - start), own,
                        own.uniform(-1, 1, 2) * power_of_two(own.below(-4, 6) - 3), own.sign(-5)};
      for (Index i = column - start; i < group.width && done < std::ssize(values); ++i)
        values[done++] = is_gate ? filling.gates(recipe, group, i) : unit * filling.values(recipe, group, i);
    }
  };
}

// Gives what x is multiplied by, so that x · global_scale has the pattern.
double fill_global_scale(CaseBuilder& b, const Filling& filling) {
  const Random random = b.random("global_scale");
  b.dim("k", b.values().flag("per_token") ? b.setting("m") : 1);
  if (filling.is_exact) {
    b.fill("global_scale", each([](Index) { return 0.25; }));
    return 4;
  }
  if (filling.values != magnitudes) {
    // 448 · 6 over about max|x|. With a calibrated one, some scales saturate.
    b.fill("global_scale", each([=](Index i) { return 2688 / random.uniform(i, 16, 40); }));
    return 1;
  }
  const double power = b.dtype("T") == DType::F16 ? 1 : power_of_two(random.below(-1, 161) - 80);
  b.fill("global_scale", each([=](Index i) { return random.uniform(i, 1, 2) * power; }));
  return 1 / power;
}

double qmax_of(const CaseBuilder& b) {
  return b.values().has("qmax") ? b.values().real("qmax") : format_of(b.dtype("Q")).max;
}

void generate_groups(CaseBuilder& b) {
  const Recipe recipe{b.random("x"), b.dtype("T"),          b.dtype("Q"),
                      qmax_of(b),    b.has("global_scale"), b.op().inputs.front().dims.back() == "2n"};
  const Filling& filling =
      *std::ranges::find(fillings(), b.pattern(), [](const Filling& f) { return f.pattern.name; });
  const Index group = recipe.is_nvfp4           ? kNvfp4Group
                      : b.values().has("group") ? b.setting("group")
                                                : usual_group(recipe.q, b.dtype("S"));
  b.dim("m", b.setting("m"));
  b.dim("n", b.setting("n"));
  const double unit = recipe.is_nvfp4                       ? fill_global_scale(b, filling)
                      : recipe.is_gated && filling.is_exact ? 1 / kOpenGate
                                                            : 1;
  b.fill("x", group_by_group(recipe, filling, b.setting("n"), group == 0 ? b.setting("n") : group, unit));
}

void add_norm_inputs(Op& op) {
  norm::add_inputs(op);
  std::erase_if(op.patterns, [](const Pattern& pattern) { return pattern.name == "large-residual"; });
  if (op.outputs[1].name == "scale") return;
  // No input can put z on a tie for a given scale.
  std::erase_if(op.patterns, [](const Pattern& pattern) { return pattern.name == "ties"; });
  op.generate = [generate_norm = op.generate](CaseBuilder& b) {
    generate_norm(b);
    // z reaches about 5, so some codes saturate.
    b.fill("scale", uniform_values(b.random("scale"), 2 / qmax_of(b), 3 / qmax_of(b)));
  };
}

}  // namespace

void add_inputs(Op& op) {
  if (op.find_tensor("weight") != nullptr) return add_norm_inputs(op);
  op.settings = {integer_knob("m", "4", "Rows."), integer_knob("n", "1024", "Columns of q.")};
  if (op.find_tensor("global_scale") != nullptr)
    op.settings.push_back(flag_knob("per_token", false, "global_scale has an element for each row."));
  for (const Filling& filling : fillings()) {
    if (filling.gates != wide_gates || op.inputs.front().dims.back() == "2n")
      op.patterns.push_back(filling.pattern);
  }
  op.generate = generate_groups;
}

}  // namespace kassay::quant
