// The three matrix products.
#include <fmt/core.h>

#include "kassay/reference/error/gemm/product.h"
#include "kassay/reference/gemm/bugs.h"
#include "kassay/reference/gemm/cases.h"
#include "kassay/reference/gemm/conventions.h"
#include "kassay/reference/gemm/layout.h"
#include "kassay/reference/op/flush_subnormals.h"

namespace kassay::gemm {
namespace {

constexpr std::array kFloats{DType::BF16, DType::F16, DType::F32};
constexpr std::array kCodes{DType::E4M3FN,   DType::E4M3FNUZ, DType::E5M2,
                            DType::E5M2FNUZ, DType::I8,       DType::E2M1};

Op product(const char* name, const char* formula, const char* operands) {
  Op op{.name = name, .family = "gemm", .formula = formula};
  op.domain =
      "Results whose sum of |products| is finite in fp32. NaN fills its row or column of y with NaN. An "
      "infinity gives what IEEE 754 does, or NaN.";
  op.slots = {{"T", {kFloats.begin(), kFloats.end()}}};
  op.inputs = {{"a", {operands}, {"m", "k"}, "The activations."},
               {"b", {operands}, {"n", "k"}, "The weights, as nn.Linear holds them."}};
  op.outputs = {{"y", {"T"}, {"m", "n"}, "The output."}};
  op.conventions = {kRoundOnce};
  op.allowances = {kRoundedPartials};
  op.resolve = check_inputs;
  op.flops = count_flops;
  op.landmarks = name_places;
  return op;
}

void add_bias(Op& op) {
  op.inputs.push_back(
      {"bias", {"T", "f32"}, {"n"}, "Added to each row, after any scales.", Presence::Optional});
  op.allowances.push_back(kRoundThenBias);
}

void add_scales(Op& op, Presence presence) {
  const std::vector<std::string> types{"f32", "e8m0", "e4m3fn"};
  op.domain += fmt::format(
      " Scales up to 2^{}. Under fast-accumulation, a sum that is short by more than {:.1f}% is judged only "
      "if it "
      "is what one chain through k gives.",
      std::ilogb(kLargestScale), 100 * kMostUnexplainedLoss);
  op.inputs.push_back({"a_scale",
                       types,
                       {"a_rows", "a_blocks"},
                       "[1 or m, ⌈k / a_block_k⌉]: multiplies the codes of a.",
                       presence});
  op.inputs.push_back({"b_scale",
                       types,
                       {"b_rows", "b_blocks"},
                       "[⌈n / b_block_n⌉, ⌈k / b_block_k⌉]: multiplies the codes of b.",
                       presence});
  op.parameters = {
      integer_knob("a_block_k", "0", "The columns of a that share a scale; 0 for all.", 0),
      integer_knob("b_block_n", "0",
                   "The rows of b that share a scale; 0 for all. It is 1 if b_scale is a vector of n.", 0),
      integer_knob("b_block_k", "0", "The columns of b that share a scale; 0 for all.", 0)};
  op.conventions = {kRoundOnce, kPromoted, kFastAccumulation};
  op.allowances.push_back(kDequantise);
  op.presets = {{"deepgemm", {kRoundOnce.name, kPromoted.name}}};
}

Op plain() {
  Op op = product("gemm", "y = a·bᵀ + bias", "T");
  op.outputs.front().dtypes = {"T", "f32", "bf16", "f16"};
  op.allowances.insert(op.allowances.end(), {kTf32, kFlushSubnormals});
  add_bias(op);
  return op;
}

Op scaled() {
  Op op = product("gemm_scaled", "y = alpha · (a · a_scale)(b · b_scale)ᵀ + bias", "Q");
  op.slots.push_back({"Q", {kCodes.begin(), kCodes.end()}});
  add_scales(op, Presence::Required);
  add_bias(op);
  op.inputs.push_back({"alpha",
                       {"f32"},
                       {"1"},
                       "For NVFP4: 1 over the product of the two global scales.",
                       Presence::Optional});
  return op;
}

Op grouped() {
  Op op = product("gemm_grouped",
                  "y[i] = (a[i] · a_scale)(b[e] · b_scale[e])ᵀ, for offsets[e] ≤ i < offsets[e + 1]", "Q");
  op.domain += " Rows from offsets[E] on are neither read nor written.";
  op.slots.push_back({"Q", {kFloats.begin(), kFloats.end()}});
  op.slots.back().allowed.insert(op.slots.back().allowed.end(), kCodes.begin(), kCodes.end());
  op.inputs.back() = {"b", {"Q"}, {"E", "n", "k"}, "The weights of each expert."};
  op.inputs.push_back(
      {"offsets", {"i32", "i64"}, {"E+1"}, "The first row of each expert, from 0, and the end of the last."});
  add_scales(op, Presence::Optional);
  op.inputs.back().dims = {"E", "b_rows", "b_blocks"};
  op.inputs.back().doc = "For each expert, " + op.inputs.back().doc;
  op.allowances.insert(op.allowances.end(), {kTf32, kFlushSubnormals});
  op.live = live_elements;
  return op;
}

}  // namespace
}  // namespace kassay::gemm

namespace kassay {

void add_gemm_ops(std::vector<Op>& ops) {
  for (Op op : {gemm::plain(), gemm::scaled(), gemm::grouped()}) {
    set_oracle(op, gemm::make_gemm_oracle, gemm::known_bugs(op));
    gemm::add_inputs(op);
    gemm::add_cases(op);
    ops.push_back(std::move(op));
  }
}

}  // namespace kassay
