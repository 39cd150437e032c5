#include "kassay/reference/formats/dtype.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "kassay/reference/support/input_error.h"

namespace kassay {

std::optional<DType> find_dtype(std::string_view name) {
  static const std::map<std::string, DType, std::less<>> kSpellings{
      {"float32", DType::F32}, {"fp32", DType::F32},    {"float", DType::F32},     {"float16", DType::F16},
      {"fp16", DType::F16},    {"half", DType::F16},    {"bfloat16", DType::BF16}, {"e4m3", DType::E4M3FN},
      {"int8", DType::I8},     {"int32", DType::I32},   {"float64", DType::F64},   {"fp64", DType::F64},
      {"double", DType::F64},  {"int64", DType::I64},   {"e8m0fnu", DType::E8M0},  {"ue8m0", DType::E8M0},
      {"fp4", DType::E2M1},    {"e2m1fn", DType::E2M1}, {"e2m1fn_x2", DType::E2M1}};
  std::string lower(name);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  // ml_dtypes' type of this name has infinities. Elsewhere, as in F8_E4M3, the name means e4m3fn.
  if (lower.ends_with("float8_e4m3")) return std::nullopt;
  std::string_view bare = lower;
  for (const std::string_view prefix :
       {"torch.", "numpy.", "np.", "jax.numpy.", "jnp.", "ml_dtypes.", "float8_", "fp8_", "f8_", "float4_"}) {
    if (bare.starts_with(prefix)) bare.remove_prefix(prefix.size());
  }
  if (const Format* format = find_named(kFormats, bare)) return static_cast<DType>(format - kFormats.data());
  if (const auto found = kSpellings.find(bare); found != kSpellings.end()) return found->second;
  return std::nullopt;
}

DType parse_dtype(std::string_view name) {
  if (const auto dtype = find_dtype(name)) return *dtype;
  if (name.find("float8_") != std::string_view::npos) {
    throw InputError(
        "unknown dtype '" + std::string(name.substr(0, 80)) +
        "': its bits mean other numbers than those of e4m3fn, e4m3fnuz, e5m2, e5m2fnuz and e8m0");
  }
  throw_unknown("dtype", name, names_of(kFormats));
}

}  // namespace kassay
