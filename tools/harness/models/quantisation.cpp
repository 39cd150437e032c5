#include "kassay/harness/models/quantisation.h"

#include <fmt/core.h>

#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

using Scale = Quantisation::Scale;

const std::vector<DType> kFp8Codes{DType::E4M3FN, DType::E4M3FNUZ};

Quantisation scaled(Scale scale, bool integers = false) {
  return {scale, integers ? std::vector{DType::I8} : kFp8Codes};
}

Quantisation microscaled(DType codes) { return {Scale::EachGroup, {codes}, 32, 1, DType::E8M0}; }

Quantisation nvfp4() { return {Scale::EachGroup, {DType::E2M1}, 16, 1, DType::E4M3FN}; }

// `block` is the weights' [rows, columns].
Quantisation fp8_by_blocks(const Config& block, DType scales) {
  return {Scale::EachGroup, kFp8Codes, block.size_or("1", 128), block.size_or("0", 1), scales};
}

Quantisation of_weights(const std::string& method) {
  return {.lacks = fmt::format("gemm with quantised weights ({})", method)};
}

Quantisation unknown(const std::string& what) { return {.lacks = "the quantisation " + what}; }

Quantisation compressed_tensors(const Config& config) {
  for (const Config& group : config.part("config_groups").parts()) {
    if (!group.has("input_activations")) continue;
    const Config inputs = group.part("input_activations");
    const bool integers = inputs.word_or("type", "int") == "int";
    const Index bits = inputs.size_or("num_bits", 8);
    const std::string strategy = inputs.word_or("strategy", "tensor");
    if (strategy != "tensor" && strategy != "token") {
      const Index size = inputs.size_or("group_size", 128);
      if (!integers && bits == 4 && size == 16) return nvfp4();
      if (!integers && size == 32) return microscaled(bits == 4 ? DType::E2M1 : DType::E4M3FN);
      if (integers || bits != 8) return unknown(fmt::format("{}{} by groups", integers ? "int" : "fp", bits));
      Quantisation blocks = fp8_by_blocks(group.part("weights").part("block_structure"), DType::F32);
      blocks.group = size;
      return blocks;
    }
    if (bits != 8) return unknown(fmt::format("{}{}", integers ? "int" : "fp", bits));
    return scaled(inputs.flag("dynamic") ? Scale::EachToken : Scale::Static, integers);
  }
  return of_weights("compressed-tensors");
}

Quantisation quark(const Config& config) {
  const Config inputs = config.part("global_quant_config").part("input_tensors");
  if (!inputs.has("dtype")) return of_weights("quark");
  const std::string dtype = inputs.word_or("dtype", "");
  if (inputs.word_or("qscheme", "") == "per_group") {
    const bool is_mx = inputs.size_or("group_size", 32) == 32 && (dtype == "fp4" || dtype == "fp8_e4m3");
    return is_mx ? microscaled(dtype == "fp4" ? DType::E2M1 : DType::E4M3FN) : unknown(dtype + " by groups");
  }
  if (dtype != "fp8_e4m3" && dtype != "int8") return unknown(dtype);
  return scaled(inputs.flag("is_dynamic") ? Scale::EachToken : Scale::Static, dtype == "int8");
}

Quantisation of_products(const Config& config) {
  const std::string method = config.word_or("quant_method", config.has("load_in_4bit") ? "bitsandbytes" : "");
  if (method == "fp8" && config.has("weight_block_size")) {
    const bool by_powers = config.word_or("scale_fmt", "") == "ue8m0";
    Quantisation blocks =
        fp8_by_blocks(config.part("weight_block_size"), by_powers ? DType::E8M0 : DType::F32);
    blocks.rounds_scales_up = by_powers;
    return blocks;
  }
  if (method == "fp8" || method == "fbgemm_fp8")
    return scaled(config.word_or("activation_scheme", "dynamic") == "static" ? Scale::Static
                                                                             : Scale::EachToken);
  if (method == "compressed-tensors") return compressed_tensors(config);
  if (method == "quark") return quark(config);
  if (method == "modelopt") {
    const std::string algorithm = config.word_or("quant_algo", "");
    return algorithm == "FP8" ? scaled(Scale::Static) : algorithm == "NVFP4" ? nvfp4() : unknown(algorithm);
  }
  const std::vector<std::string> weights_only{"awq", "gptq", "mxfp4", "bitsandbytes"};
  if (contains(weights_only, method)) return of_weights(method);
  return unknown(method.empty() ? "that has no quant_method" : method);
}

}  // namespace

Quantisation read_quantisation(const Config& config) {
  Quantisation quantisation = of_products(config);
  quantisation.fp8_cache = config.has("kv_cache_scheme") || config.has("kv_cache_quant_algo");
  return quantisation;
}

}  // namespace kassay
