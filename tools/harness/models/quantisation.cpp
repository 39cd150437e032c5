#include "kassay/harness/models/quantisation.h"

#include <fmt/core.h>

#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

using Scale = Quantisation::Scale;

Quantisation scaled(Scale scale, bool integers = false) {
  Quantisation result{scale, integers, {fmt::format("gemm_scaled ({})", integers ? "int8" : "fp8")}};
  if (scale == Scale::Static) result.lacks.emplace_back("rmsnorm_staticquant");
  return result;
}

Quantisation by_groups(const std::string& codes) {
  return {
      .lacks = {fmt::format("quant_group ({})", codes), fmt::format("gemm_scaled ({} by blocks)", codes)}};
}

Quantisation of_weights(const std::string& method) {
  return {.lacks = {fmt::format("gemm with quantised weights ({})", method)}};
}

Quantisation unknown(const std::string& what) { return {.lacks = {"the quantisation " + what}}; }

Quantisation compressed_tensors(const Config& config) {
  for (const Config& group : config.part("config_groups").parts()) {
    if (!group.has("input_activations")) continue;
    const Config inputs = group.part("input_activations");
    const bool integers = inputs.word_or("type", "int") == "int";
    const Index bits = inputs.size_or("num_bits", 8);
    const std::string strategy = inputs.word_or("strategy", "tensor");
    if (bits != 8 || (strategy != "tensor" && strategy != "token"))
      return by_groups(fmt::format("{}{}", integers ? "int" : "fp", bits));
    return scaled(inputs.flag("dynamic") ? Scale::EachToken : Scale::Static, integers);
  }
  return of_weights("compressed-tensors");
}

Quantisation quark(const Config& config) {
  const Config inputs = config.part("global_quant_config").part("input_tensors");
  if (!inputs.has("dtype")) return of_weights("quark");
  const std::string dtype = inputs.word_or("dtype", "");
  if (inputs.word_or("qscheme", "") == "per_group") return by_groups(dtype);
  if (dtype != "fp8_e4m3" && dtype != "int8") return unknown(dtype);
  return scaled(inputs.flag("is_dynamic") ? Scale::EachToken : Scale::Static, dtype == "int8");
}

}  // namespace

Quantisation read_quantisation(const Config& config) {
  const std::string method = config.word_or("quant_method", config.has("load_in_4bit") ? "bitsandbytes" : "");
  if (method == "fp8" && config.has("weight_block_size")) return by_groups("fp8");
  if (method == "fp8" || method == "fbgemm_fp8")
    return scaled(config.word_or("activation_scheme", "dynamic") == "static" ? Scale::Static
                                                                             : Scale::EachToken);
  if (method == "compressed-tensors") return compressed_tensors(config);
  if (method == "quark") return quark(config);
  if (method == "modelopt") {
    const std::string algorithm = config.word_or("quant_algo", "");
    return algorithm == "FP8"     ? scaled(Scale::Static)
           : algorithm == "NVFP4" ? by_groups("NVFP4")
                                  : unknown(algorithm);
  }
  const std::vector<std::string> weights_only{"awq", "gptq", "mxfp4", "bitsandbytes"};
  if (contains(weights_only, method)) return of_weights(method);
  return unknown(method.empty() ? "that has no quant_method" : method);
}

}  // namespace kassay
