#include "kassay/reference/quant/conventions.h"

#include "kassay/reference/activation/conventions.h"

namespace kassay::quant {
namespace {

PresetRule vllm_fnuz() { return {"vllm", {}, {}, {{"qmax", "224"}}, DType::E4M3FNUZ}; }

}  // namespace

Conventions<GatePoints> gate_conventions() {
  const auto rounding = [](const std::string& name, const char* doc, int times) {
    return Behaviour{.name = name, .doc = doc, .cost = norm::cost_of_roundings(times, true)};
  };
  Conventions<GatePoints> all;
  all.add(kRoundOnce, {});
  all.add(rounding(activation::kRoundProduct.name, "The product is rounded to T before it is quantised.", 1),
          {.product = true});
  all.add(rounding(activation::kRoundThenGate.name, "silu and the product are each rounded to T.", 2),
          {.gate = true, .product = true});
  all.add(rounding("round-gate", "silu is rounded to T, and the product is not.", 1), {.gate = true});
  return all;
}

Conventions<norm::Points> norm_conventions() { return norm::conventions({.adds = true, .quantises = true}); }

std::vector<PresetRule> group_presets() {
  std::vector<PresetRule> rules{{"vllm", {}, {}, {{"amax_floor", "1e-10"}}},
                                {"vllm", {}, {}, {{"scale_floor", "1e-10"}}, DType::E8M0},
                                vllm_fnuz(),
                                {"aiter-2026", {}, {}, {{"amax_floor", "1e-10"}}},
                                {"deepgemm", {}, {}, {{"amax_floor", "0.0001"}}},
                                {"deepgemm", {}, {kFp4TiesToZero.name}, {}, DType::E2M1}};
  for (const char* library : {"vllm", "aiter-2026", "flashinfer", "deepgemm"})
    rules.push_back({library, {}, {}, {{"scale_rule", "round-up"}}, DType::E8M0});
  return rules;
}

std::vector<PresetRule> gated_presets() {
  std::vector<PresetRule> rules{{"vllm", {kRoundOnce.name}}, vllm_fnuz()};
  for (const DType q : {DType::E4M3FN, DType::E4M3FNUZ}) {
    Values floor;
    floor.set("scale_floor", 1.0 / (512 * (q == DType::E4M3FN ? 448 : 224)));
    rules.push_back({"vllm", {}, {}, floor, q});
  }
  return rules;
}

std::vector<PresetRule> static_presets() {
  return {{"vllm", {norm_conventions().name_of({.sum = true, .norm = true, .y = true})}},
          vllm_fnuz(),
          {"flashinfer", {kRoundOnce.name}}};
}

}  // namespace kassay::quant
