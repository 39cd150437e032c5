// The five quantisers.
#include <fmt/core.h>

#include "kassay/reference/activation/conventions.h"
#include "kassay/reference/norm/parameters.h"
#include "kassay/reference/quant/bugs.h"
#include "kassay/reference/quant/cases.h"
#include "kassay/reference/quant/oracle.h"
#include "kassay/reference/quant/parameters.h"
#include "kassay/reference/quant/places.h"

namespace kassay {
namespace quant {
namespace {

constexpr const char* kByGroups =
    "for each group of columns, scale = rule(max|z|) and q = clamp(z / scale, ±qmax)";
constexpr const char* kNormalised =
    "z = v · r · (weight + weight_offset), with v = residual_out = x + residual and r = 1 / √(mean(v²) + "
    "eps)";

template <class Item>
std::vector<Item> joined(std::vector<Item> items, const std::vector<Item>& more) {
  items.insert(items.end(), more.begin(), more.end());
  return items;
}

Op quantiser(const char* name) {
  Op op{.name = name, .family = "quant"};
  op.slots = {{"T", {DType::BF16, DType::F16, DType::F32}},
              {"Q", {DType::E4M3FN, DType::E4M3FNUZ, DType::E5M2, DType::E5M2FNUZ, DType::I8}}};
  op.inputs = {{"x", {"T"}, {"m", "n"}, "The input."}};
  op.outputs = {{"q", {"Q"}, {"m", "n"}, "The codes."}};
  op.conventions = {kRoundOnce};
  op.allowances = {kStepwise};
  return op;
}

Op by_groups(const char* name, const std::string& values) {
  Op op = quantiser(name);
  op.formula = fmt::format("{}; {}", values, kByGroups);
  op.domain =
      "With no floor, an all-zero group gives zero codes and any finite scale. A scale below fp32's normal "
      "range may "
      "be any finite one, and its codes are finite. Where z is NaN, an fp8 code or its scale is NaN; nothing "
      "else is "
      "judged in a group that holds NaN or an infinity.";
  op.slots.back().allowed.push_back(DType::E2M1);
  op.slots.push_back({"S", {DType::F32, DType::E8M0}});
  op.outputs.push_back({"scale",
                        {"S"},
                        {"scale_m", "scale_n"},
                        "q · scale restores z. [m, ⌈n / group⌉], unless scale_layout says otherwise."});
  op.parameters = group_parameters();
  op.allowances = {kStepwise, kFp4TiesAway, kFp4TiesToZero};
  op.resolve = resolve_groups;
  op.landmarks = group_landmarks;
  op.explain = explain_padding;
  return op;
}

Oracle plain_oracle(const Scene<Taps>& scene) { return make_group_oracle(scene, plain_values(scene)); }

Op quant_group() {
  Op op = by_groups("quant_group", "z = x");
  op.presets = group_presets();
  set_oracle(op, plain_oracle, joined(group_bugs(), fp8_group_bugs()));
  return op;
}

Op quant_nvfp4() {
  Op op = by_groups("quant_nvfp4", "");
  op.formula =
      "z = x · global_scale; for each 16 columns, scale = e4m3(max|z| / 6) and q = clamp(z / scale, ±6)";
  op.domain =
      "With no floor, an all-zero group gives zero codes and any finite scale. Where a scale rounds to zero, "
      "its codes "
      "are free. Nothing is judged in a group that holds NaN or an infinity.";
  op.slots = {op.slots.front(), {"Q", {DType::E2M1}}};
  op.inputs.push_back(
      {"global_scale", {"f32"}, {"k"}, "Usually 448 · 6 / max|x|. k = 1, or m for one in each row."});
  op.outputs.back().dtypes = {"e4m3fn"};
  op.outputs.back().doc =
      "q · scale / global_scale restores x. [m, ⌈n / 16⌉], unless scale_layout says otherwise.";
  op.parameters = nvfp4_parameters();
  op.resolve = resolve_nvfp4;
  set_oracle(op, plain_oracle, group_bugs());
  return op;
}

Op silu_and_mul_quant_group() {
  Op op = by_groups("silu_and_mul_quant_group", "z = silu(x[:, :n]) · x[:, n:]");
  op.inputs = {{"x", {"T"}, {"m", "2n"}, "The gate, then the values that it multiplies."}};
  const Conventions<GatePoints> conventions = gate_conventions();
  op.conventions = conventions.behaviours();
  op.allowances.push_back(activation::kFastTanh);
  op.presets = gated_presets();
  const auto make_oracle = [conventions](const Scene<Taps>& scene) {
    return make_group_oracle(scene, gated_values(scene, conventions.meaning_of(scene.variant)));
  };
  set_oracle(op, make_oracle, joined(joined(group_bugs(), fp8_group_bugs()), gate_bugs()));
  return op;
}

// Puts an RMSNorm before the quantiser.
void normalise_first(Op& op, Oracle (*quantise)(const Scene<Taps>&, const FirstHalf&), const Bugs& bugs) {
  op.domain = "The rows that rmsnorm judges. " + op.domain;
  op.inputs.insert(op.inputs.begin() + 1, {"weight", {"T", "f32"}, {"n"}, "A gain for each column."});
  op.inputs.push_back({"residual", {"T"}, {"m", "n"}, "Added to x.", Presence::Optional});
  op.outputs.push_back({"residual_out", {"T"}, {"m", "n"}, "x + residual.", Presence::Optional, "residual"});
  op.parameters =
      joined({norm::eps_parameter(),
              real_knob("weight_offset", "0", "Added to the weight in fp32: 1 for Gemma.", -1e6, 1e6)},
             op.parameters);
  const Conventions<norm::Points> conventions = norm_conventions();
  op.conventions = conventions.behaviours();
  op.allowances.front() = norm::kStepwise;
  op.allowances = joined({norm::kLongSum, norm::kMixed}, op.allowances);
  op.resolve = [resolve_codes = op.resolve](Problem& problem) {
    resolve_residual(problem);
    resolve_codes(problem);
  };
  const auto make_oracle = [conventions, quantise](const Scene<Taps>& scene) {
    return quantise(scene, normalised_values(scene, conventions.meaning_of(scene.variant)));
  };
  set_oracle(op, make_oracle, joined(bugs, normalising_bugs()));
}

Op rmsnorm_quant_group() {
  Op op = by_groups("rmsnorm_quant_group", kNormalised);
  normalise_first(op, make_group_oracle, joined(group_bugs(), fp8_group_bugs()));
  return op;
}

Op rmsnorm_staticquant() {
  Op op = quantiser("rmsnorm_staticquant");
  op.formula = fmt::format("{}; q = clamp(z / scale, ±qmax)", kNormalised);
  op.domain = "Where z is NaN, an fp8 code is NaN.";
  op.inputs.push_back({"scale", {"f32"}, {"1"}, "q · scale restores z."});
  op.parameters = {static_qmax_parameter()};
  op.presets = static_presets();
  op.resolve = resolve_static_scale;
  normalise_first(op, make_static_oracle, static_bugs());
  return op;
}

}  // namespace
}  // namespace quant

void add_quant_ops(std::vector<Op>& ops) {
  for (Op op : {quant::quant_group(), quant::quant_nvfp4(), quant::silu_and_mul_quant_group(),
                quant::rmsnorm_quant_group(), quant::rmsnorm_staticquant()}) {
    quant::add_inputs(op);
    quant::add_cases(op);
    ops.push_back(std::move(op));
  }
}

}  // namespace kassay
