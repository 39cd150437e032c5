// The norm ops.
#include <fmt/core.h>

#include "kassay/reference/norm/bugs.h"
#include "kassay/reference/norm/cases.h"
#include "kassay/reference/norm/gated.h"
#include "kassay/reference/norm/layernorm.h"
#include "kassay/reference/norm/oracle.h"
#include "kassay/reference/norm/parameters.h"
#include "kassay/reference/op/forms.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

using norm::Form;

template <class Item>
void append(std::vector<Item>& items, const std::vector<Item>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

void add_residual(Op& op) {
  op.inputs.insert(op.inputs.begin() + 1, {"residual", {"T"}, {"m", "n"}, "Added to x."});
  op.outputs.push_back({"residual_out", {"T"}, {"m", "n"}, "x + residual.", Presence::Required, "residual"});
}

void add_quantiser(Op& op, bool smooths) {
  op.formula += fmt::format("; z = y{}; yscale = max(max|z| / qmax, scale_floor); q = z / yscale",
                            smooths ? " · xscale" : "");
  op.domain +=
      " An all-zero row gives zero codes and any finite scale. Where y is NaN, an fp8 code or its scale is "
      "NaN. "
      "A scale below fp32's normal range may be any finite one.";
  op.slots = {{"T", {DType::BF16, DType::F16}},
              {"Q", {DType::I8, DType::E4M3FN, DType::E4M3FNUZ, DType::E5M2, DType::E5M2FNUZ}}};
  op.outputs = {{"q", {"Q"}, {"m", "n"}, "The codes."},
                {"yscale", {"f32", "T"}, {"m"}, "q · yscale restores z."},
                {"y", {"T"}, {"m", "n"}, "The unquantised output.", Presence::Optional, "x"}};
  append(op.parameters, norm::quantiser_parameters());
  if (!smooths) return;
  op.inputs.push_back(
      {"xscale", {"f32", "T"}, {"n"}, "A factor for each column, applied before quantising."});
  op.parameters.push_back(flag_knob("y_after_xscale", false, "The output y holds y · xscale."));
}

void resolve_f32_residual(Problem& problem) {
  norm::resolve_row(problem);
  require_dtype("residual_out", problem.dtype("residual_out"),
                problem.dtype("x") == DType::F32 || problem.dtype("residual") == DType::F32
                    ? std::vector{problem.dtype("T"), DType::F32}
                    : std::vector{problem.dtype("T")});
}

void add_rmsnorm_forms(Op& op, Form form) {
  if (!form.quantises && !form.adds) add_f32_input(op, {"x"});
  if (!form.quantises && form.adds) {
    add_f32_input(op, {"x", "residual", "residual_out"});
    op.resolve = resolve_f32_residual;
  }
  add_no_weight(op);
}

Op rmsnorm(const char* name, Form form, const norm::Bugs& own_bugs = {}) {
  Op op{.name = name, .family = "norm"};
  op.formula = fmt::format("y = v · r · (weight + weight_offset), with v = {} and r = 1 / √(mean(v²) + eps)",
                           form.adds ? "residual_out = x + residual" : "x");
  op.domain =
      "Rows whose sum of squares is finite in fp32, with mean(v²) + eps normal; weights up to 2^60. NaN "
      "fills its "
      "row with NaN. An infinity gives NaN in its place, and 0 or NaN in the rest of the row.";
  op.slots = {{"T", {DType::BF16, DType::F16, DType::F32}}};
  op.inputs = {{"x", {"T"}, {"m", "n"}, "The input."},
               {"weight", {"T", "f32"}, {"n"}, "A gain for each column."}};
  op.outputs = {{"y", {"T"}, {"m", "n"}, "The output.", Presence::Required, "x"}};
  op.parameters = {norm::eps_parameter(),
                   real_knob("weight_offset", "0", "Added to the weight in fp32: 1 for Gemma.", -1e6, 1e6)};
  const Conventions<norm::Points> conventions = norm::conventions(form);
  op.conventions = conventions.behaviours();
  op.allowances = {norm::kLongSum, norm::kMixed, norm::kStepwise};
  op.presets = norm::presets(form);
  op.resolve = norm::resolve_row;
  norm::Bugs bugs = norm::norm_bugs();
  if (form.quantises) append(bugs, norm::quantiser_bugs(form.smooths));
  if (form.adds) append(bugs, norm::residual_bugs());
  if (form.adds && !form.quantises) bugs.push_back(norm::y_truncated());
  append(bugs, own_bugs);
  const auto make_oracle = [conventions](const Scene<norm::Taps>& scene) {
    return norm::make_norm_oracle(scene, conventions.meaning_of(scene.variant));
  };
  set_oracle(op, make_oracle, bugs);
  op.explain = norm::explain_zero_rows;
  if (form.quantises) add_quantiser(op, form.smooths);
  if (form.adds) add_residual(op);
  add_rmsnorm_forms(op, form);
  return op;
}

void resolve_heads(Problem& problem) {
  norm::resolve_row(problem);
  const Index n = problem.dim("n"), head_dim = problem.parameters.integer("head_dim");
  if (n % head_dim != 0)
    throw InputError(fmt::format("x has rows of {} elements, which head_dim = {} must divide", n, head_dim));
  if (!problem.has("weight")) return;
  const Index k = problem.dim("k");
  // x [tokens, heads, head_dim] has folded into one row for each head.
  const bool folded = n == head_dim && k > 0 && k % n == 0 && problem.dim("m") % (k / n) == 0;
  if (k != n && k != head_dim && !folded) {
    throw InputError(fmt::format(
        "weight has {} elements, but needs one for each column of x ({}) or of a head ({})", k, n, head_dim));
  }
}

Op head_rmsnorm() {
  Op op = rmsnorm("head_rmsnorm", {}, norm::head_bugs());
  op.formula =
      "y = x · r · (weight + weight_offset), with r = 1 / √(mean(x²) + eps) over each run of head_dim "
      "columns";
  op.inputs.back() = {
      "weight", {"T", "f32"}, {"k"}, "k = n: a gain for each column. k = head_dim: the heads share one."};
  op.parameters.push_back(required(integer_knob("head_dim", "128", "Columns that are normalised together.")));
  std::erase_if(op.presets,
                [](const PresetRule& rule) { return rule.library == "aiter-2025" && !rule.allow.empty(); });
  op.resolve = resolve_heads;
  op.landmarks = [](const Problem& problem) {
    const Index head_dim = problem.parameters.integer("head_dim");
    return Landmarks{
        .numberings = {{"n", "head", [head_dim](Index column) { return column / head_dim; }},
                       {"n", "head column", [head_dim](Index column) { return column % head_dim; }}}};
  };
  return op;
}

// What LayerNorm and the gated norm share. Their libraries agree on a default for eps.
template <class Points>
Op single_output_norm(const char* name, const Conventions<Points>& conventions,
                      Oracle (*make_oracle)(const Scene<norm::Taps>&, Points), const norm::Bugs& own_bugs) {
  Op op{.name = name, .family = "norm"};
  op.slots = {{"T", {DType::BF16, DType::F16, DType::F32}}};
  op.inputs = {{"x", {"T"}, {"m", "n"}, "The input."}};
  op.outputs = {{"y", {"T"}, {"m", "n"}, "The output.", Presence::Required, "x"}};
  op.parameters = {norm::eps_parameter()};
  op.parameters.front().required = false;
  op.conventions = conventions.behaviours();
  op.allowances = {norm::kLongSum};
  op.resolve = norm::resolve_row;
  norm::Bugs bugs = norm::norm_bugs();
  append(bugs, own_bugs);
  const auto by_convention = [=](const Scene<norm::Taps>& scene) {
    return make_oracle(scene, conventions.meaning_of(scene.variant));
  };
  set_oracle(op, by_convention, bugs);
  return op;
}

Op layernorm() {
  Op op = single_output_norm("layernorm", norm::layernorm_conventions(), norm::make_layernorm_oracle,
                             norm::layernorm_bugs());
  op.formula = "y = d · r · weight + bias, with d = x - mean(x) and r = 1 / √(mean(d²) + eps)";
  op.domain =
      "Rows whose sum of squares is below a quarter of fp32's range, with mean(d²) + eps normal; weights up "
      "to "
      "2^60. The bound grows with |mean(x)| · r. NaN or an infinity fills its row with NaN.";
  op.inputs.push_back({"weight", {"T", "f32"}, {"n"}, "A gain for each column.", Presence::Usual});
  op.inputs.push_back({"bias", {"T", "f32"}, {"n"}, "Added after the gain.", Presence::Usual});
  op.allowances.push_back(norm::kOnePass);
  op.presets = {{"flashinfer", {op.conventions.front().name}}};
  op.explain = norm::explain_large_means;
  add_f32_input(op, {"x"});
  return op;
}

void resolve_groups(Problem& problem) {
  norm::resolve_row(problem);
  if (const Index n = problem.dim("n"), group = norm::width_of(problem); n % group != 0)
    throw InputError(fmt::format("x has rows of {} elements, which group = {} must divide", n, group));
}

Op gated_rmsnorm() {
  Op op = single_output_norm("gated_rmsnorm", norm::gated_conventions(), norm::make_gated_oracle,
                             norm::gated_bugs());
  op.formula =
      "y = v · r · weight, with v = x · g, g = silu(z) and r = 1 / √(mean(v²) + eps) over each group; with "
      "norm_before_gate, v = x and y = v · r · weight · g";
  op.domain = "As for rmsnorm, with each group as a row. A gate of -Inf is 0 or NaN.";
  op.inputs.push_back({"z", {"T"}, {"m", "n"}, "The gate, before its activation."});
  op.inputs.push_back({"weight", {"T", "f32"}, {"n"}, "A gain for each column."});
  append(op.parameters,
         {integer_knob("group", "0", "Columns that are normalised together; 0 for the whole row.", 0),
          flag_knob("norm_before_gate", false, "0 for Mamba-2, and 1 for gated delta networks."),
          word_knob("activation", {"silu", "sigmoid"}, "What makes g of z.")});
  op.presets = {{"mamba_ssm", {op.conventions.front().name}}};
  op.resolve = resolve_groups;
  op.landmarks = [](const Problem& problem) {
    const Index group = norm::width_of(problem);
    if (group == problem.dim("n")) return Landmarks{};
    return Landmarks{.numberings = {{"n", "group", [group](Index column) { return column / group; }},
                                    {"n", "group column", [group](Index column) { return column % group; }}}};
  };
  add_f32_input(op, {"x", "z"});
  add_no_weight(op);
  return op;
}

}  // namespace

void add_norm_ops(std::vector<Op>& ops) {
  for (Op op : {rmsnorm("rmsnorm", {}), rmsnorm("add_rmsnorm", {.adds = true}), head_rmsnorm(),
                rmsnorm("rmsnorm_dynamicquant", {.quantises = true}),
                rmsnorm("add_rmsnorm_dynamicquant", {.adds = true, .quantises = true}),
                rmsnorm("rmsnorm_smoothquant", {.quantises = true, .smooths = true}),
                rmsnorm("add_rmsnorm_smoothquant", {.adds = true, .quantises = true, .smooths = true}),
                layernorm(), gated_rmsnorm()}) {
    norm::add_inputs(op);
    norm::add_cases(op);
    ops.push_back(std::move(op));
  }
}

}  // namespace kassay
