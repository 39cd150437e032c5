// The layers' matrix products, and the quantisers that feed them.
#include <fmt/core.h>

#include "kassay/harness/models/layers.h"
#include "kassay/reference/formats/pairs.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

// Smoke cases may run on the emulator, so larger weights are there with their whole depth and few rows.
constexpr Index kMostSmokeWeights = Index{1} << 22, kRowsOfASlice = 256;

std::string scale_settings(const Quantisation& quantisation) {
  if (quantisation.scale == Quantisation::Scale::Static) return "per_token=0";
  if (quantisation.scale == Quantisation::Scale::EachToken) return "b_block_n=1";
  std::string blocks =
      fmt::format("a_block_k={0},b_block_n={1},b_block_k={0}", quantisation.group, quantisation.weight_rows);
  if (quantisation.scales == DType::F32) return blocks;
  return fmt::format("{0},dtype.a_scale={1},dtype.b_scale={1}", blocks, name_of(quantisation.scales));
}

}  // namespace

void Layers::product(const std::string& op, const std::string& codes, Index n, Index k,
                     const std::string& more) {
  const auto settings = [&](Index m, Index rows) {
    return fmt::format("m={},n={},k={}{}", m, rows, k, more);
  };
  add(Suite::Smoke, op, codes, settings(9, std::min(n, kRowsOfASlice)), true);
  const Suite first = n * k <= kMostSmokeWeights ? Suite::Smoke : Suite::Standard;
  for (const auto& [suite, tokens] : Sizes<Index>{
           {first, 1}, {first, 16}, {Suite::Standard, 67}, {Suite::Standard, 256}, {Suite::Full, 2048}})
    add(suite, op, codes, settings(tokens, n));
}

void Layers::linear(Index n, Index k, bool bias) {
  if (quantisation_.codes.empty()) return product("gemm", "", n, k, bias ? ",with=bias" : "");
  quantiser(k);
  const bool has_alpha = quantisation_.scales == DType::E4M3FN;
  const char* with = has_alpha ? (bias ? ",with=alpha+bias" : ",with=alpha") : (bias ? ",with=bias" : "");
  for (const DType codes : quantisation_.codes)
    product("gemm_scaled", name_of(codes), n, k, "," + scale_settings(quantisation_) + with);
}

void Layers::grouped_linear(Index experts, Index n, Index k) {
  const auto add_all = [&](DType codes, const std::string& more) {
    const auto add_one = [&](Suite suite, const std::string& rows, Index columns) {
      add(suite, "gemm_grouped", name_of(codes), fmt::format("rows={},n={},k={}{}", rows, columns, k, more),
          suite == Suite::Smoke);
    };
    add_one(Suite::Smoke, "5+0+2", std::min(n, kRowsOfASlice));
    // One token's experts, then a prefill's.
    add_one(Suite::Standard, "1+0+1", n);
    add_one(Suite::Standard, "130+0+17+64", n);
    add_one(Suite::Full, fmt::format("3x{}", experts), n);
  };
  if (quantisation_.codes.empty()) return add_all(type_, "");
  quantiser(k);
  for (const DType codes : quantisation_.codes)
    add_all(codes, ",with=a_scale+b_scale," + scale_settings(quantisation_));
}

void Layers::vocabulary() {
  if (!config_.has("vocab_size")) return;
  const Index words = ceil_div(config_.size("vocab_size"), ranks_), width = config_.size("hidden_size");
  add(Suite::Standard, "gemm", "", fmt::format("m=1,n={},k={}", words, width));
  add(Suite::Full, "gemm", "", fmt::format("m=67,n={},k={}", words, width));
}

void Layers::quantiser(Index width) {
  if (quantisation_.scale != Quantisation::Scale::EachGroup) return;
  if (is_paired(quantisation_.codes.front()) && width % 2 != 0)
    throw InputError(fmt::format("a product in fp4 would have an odd depth, {}", width));
  if (quantisation_.scales == DType::E4M3FN)
    return for_each_batch("quant_nvfp4", fmt::format("n={},scale_layout=128x4", width), "e2m1");
  by_groups("quant_group", fmt::format("n={}", width));
}

void Layers::by_groups(const std::string& op, const std::string& settings) {
  if (quantisation_.scale != Quantisation::Scale::EachGroup || quantisation_.scales == DType::E4M3FN) return;
  for (const DType codes : quantisation_.codes) {
    for_each_batch(op,
                   fmt::format("{},group={}{}", settings, quantisation_.group,
                               quantisation_.rounds_scales_up ? ",scale_rule=round-up" : ""),
                   name_of(codes) + "-" + name_of(quantisation_.scales));
  }
}

}  // namespace kassay
