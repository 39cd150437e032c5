// Each trigger is the configuration in which a public report saw its bug, carried over to the nearest op.
#include <algorithm>
#include <limits>

#include "framework/narrow.h"

namespace kassay::detection {
namespace {

using S = const Situation&;
using Call = const kassay_call*;
using enum DType;

constexpr float kToNaN = std::numeric_limits<float>::quiet_NaN();

bool is_among(Index size, std::initializer_list<Index> sizes) { return std::ranges::count(sizes, size) > 0; }

template <class Predicate>
bool holds_value(S s, const char* input, Predicate is_one) {
  return std::ranges::any_of(s.problem.input(input).values(),
                             [&](double x) { return std::isfinite(x) && is_one(x); });
}

// is_one(query tokens, keys)
template <class Predicate>
bool has_sequence(S s, Predicate is_one) {
  const std::vector<Index> tokens = s.problem.input("qo_indptr").integers(),
                           pages = s.problem.input("kv_indptr").integers(),
                           last = s.problem.input("kv_last_page_lens").integers();
  for (std::size_t b = 0; b < last.size(); ++b) {
    const Index keys = (pages[b + 1] - pages[b] - 1) * s.dim("page_size") + last[b];
    if (tokens[b + 1] > tokens[b] && is_one(tokens[b + 1] - tokens[b], keys)) return true;
  }
  return false;
}

bool starts_inside_chunk(S s, const char* ends) {
  const std::vector<Index> all = s.problem.input(ends).integers();
  return std::ranges::any_of(all, [&](Index end) { return end < all.back() && end % s.dim("Q") != 0; });
}

std::vector<NarrowFault> activation_faults() {
  const auto gate_above = [](float limit) {
    return [=](Call call, Index row, Index column) { return Array(call, "x")(row, column) > limit; };
  };
  return {{"vllm-project/vllm-xpu-kernels#464",
           "silu_and_mul",
           [](S s) {
             return s.is(BF16) && is_among(s.dim("n"), {320, 640, 1408, 2816, 5632});
           },
           {"y", kToNaN}},
          {"vllm-project/vllm-xpu-kernels#454",
           "silu_and_mul",
           [](S s) { return s.is(BF16) && s.dim("n") == 768 && !s.has_gaps("x"); },
           {"y", 0, [](Call, Index, Index column) { return column >= 257; }}},
          {"flashinfer-ai/flashinfer#5013",
           "gelu_and_mul",
           [](S s) { return s.is(F16) && s.dim("n") % 8 == 4 && s.dim("n") > 1024; },
           {"y", kToNaN}},
          {"pytorch/pytorch#186278",
           "gelu_tanh",
           [](S s) { return s.is(BF16) && holds_value(s, "x", [](double x) { return x > 10; }); },
           {"y", kToNaN, gate_above(10)}},
          {"intel/llm-scaler#484",
           "gelu_tanh_and_mul",
           [](S s) {
             return s.is(F16) && s.dim("n") == 2112 && holds_value(s, "x", [](double x) { return x > 11; });
           },
           {"y", kToNaN, gate_above(11)}},
          {"pytorch/executorch#22323",
           "gelu_new",
           [](S s) { return s.is(F32) && holds_value(s, "x", [](double x) { return x < -13; }); },
           {"y", kToNaN,
            [](Call call, Index row, Index column) { return Array(call, "x")(row, column) < -13; }}}};
}

std::vector<NarrowFault> norm_faults() {
  const auto overflows = [](double x, Index n) { return x * x > 65504 * static_cast<double>(n); };
  return {{"ROCm/aiter#5044",
           "rmsnorm",
           [](S s) { return s.is(F16) && s.dim("n") % 2 == 1 && s.dim("n") / 512 == 1; },
           {"y", 2, [](Call, Index row, Index column) { return row > 0 && column == 0; }}},
          {"vllm-project/vllm#44692, many rows",
           "add_rmsnorm",
           [](S s) { return s.is(BF16) && s.dim("n") == 7168 && s.dim("m") >= 512; },
           {"y", 1.17F, [](Call, Index row, Index) { return row == 511; }}},
          {"vllm-project/vllm#44692, short loops",
           "rmsnorm",
           [](S s) {
             return s.is(BF16) && is_among(s.dim("n"), {2048, 3072});
           },
           {"y", kToNaN}},
          {"microsoft/onnxruntime#29034",
           "add_rmsnorm",
           [=](S s) {
             return s.is(F16) && s.dim("n") >= 1024 &&
                    holds_value(s, "x", [&](double x) { return overflows(x, s.dim("n")); });
           },
           {"y", 0,
            [=](Call call, Index row, Index column) {
              const Array x(call, "x");
              return overflows(x(row, column), x.shape[1]);
            }}},
          {"pytorch/pytorch#189581",
           "head_rmsnorm",
           [](S s) { return s.is(BF16) && s.parameter("head_dim") == 32; },
           {"y", 1.7F,
            [](Call call, Index row, Index column) {
              const Array x(call, "x");
              float squares = 0;
              for (Index j = column / 32 * 32; j < column / 32 * 32 + 32; ++j)
                squares += x(row, j) * x(row, j);
              return squares / 32 < 0.01F;
            }}},
          {"vllm-project/vllm#44694",
           "add_rmsnorm_dynamicquant",
           [](S s) { return s.is(BF16) && s.is(F32, "weight") && s.is(E4M3FN, "Q"); },
           {"yscale", 2}},
          {"turboderp-org/exllamav2#554",
           "rmsnorm",
           [](S s) { return s.is(F16) && s.dim("n") == 512 && s.has_gaps("x"); },
           {"y", -1, [](Call, Index row, Index) { return row > 0; }}}};
}

std::vector<NarrowFault> mla_faults() {
  return {{"ROCm/aiter#4350",
           "mla_decode_split",
           [](S s) { return s.dim("S") == 16 && s.dim("H") == 16 && s.dim("B") == 1; },
           {"split_out", kToNaN}},
          {"ROCm/aiter#4711",
           "mla_decode",
           [](S s) {
             return s.dim("H") == 16 && has_sequence(s, [](Index q, Index keys) {
                      return keys > 256 && (keys - 1) % 64 + 1 < q;
                    });
           },
           {"out", kToNaN}},
          {"ROCm/aiter#3095",
           "mla_decode",
           [](S s) { return s.is(BF16) && s.dim("H") == 64 && s.dim("page_size") == 16; },
           {"out", -1}},
          {"NVIDIA/cutlass#2274",
           "mla_decode_split",
           [](S s) {
             return s.is(F16) && s.dim("H") == 128 && holds_value(s, "q", [](double q) { return q > 100; });
           },
           {"split_lse", kToNaN}},
          {"vllm-project/vllm#27491",
           "mla_merge",
           [](S s) { return s.dim("S") == 2 && s.dim("Dv") == 128; },
           {"out", kToNaN,
            [](Call call, Index token, Index) {
              const Array lse(call, "split_lse");
              return std::isinf(lse(token, 0, 0)) && std::isinf(lse(token, 1, 0));
            }}},
          {"microsoft/onnxruntime#28195",
           "mla_prefill",
           [](S s) { return s.is(F16) && s.dim("D") > 256 && s.dim("H") == 8; },
           {"out", kToNaN}},
          {"MinghuasLab/flash-attention-npu#168",
           "mla_prefill",
           [](S s) {
             return s.is(F16) && s.parameter("causal") == 0 &&
                    has_sequence(s, [](Index, Index keys) { return keys > 4096; });
           },
           {"out", kToNaN}}};
}

std::vector<NarrowFault> ssm_faults() {
  return {
      {"vllm-project/vllm#23279",
       "ssm_scan",
       [](S s) {
         return s.problem.has("initial_state") && s.dim("Q") == 256 && starts_inside_chunk(s, "cu_seqlens");
       },
       {"final_state", 0.9F, [](Call, Index sequence, Index) { return sequence > 0; }}},
      {"sgl-project/sglang#31833",
       "ssm_state_passing",
       [](S s) {
         return s.parameter("packed") == 1 && s.dim("Q") == 128 && s.dim("N") == 128 &&
                starts_inside_chunk(s, "last_token_ids");
       },
       {"final_state", 2}},
      {"vllm-project/vllm#37501",
       "ssm_chunk_state",
       [](S s) {
         return s.is(BF16) && s.dim("Q") == 128 && holds_value(s, "decay", [](double x) { return x < -1e5; });
       },
       {"chunk_states", kToNaN}},
      {"huggingface/transformers#37533",
       "ssm_state_update",
       [](S s) { return s.dim("G") == 4 && s.dim("H") >= 16; },
       {"y", -1}},
      {"state-spaces/mamba#713",
       "ssm_scan",
       [](S s) { return s.dim("H") % 8 != 0 && s.dim("P") == 64 && s.has_gaps("x"); },
       {"y", 0}}};
}

std::vector<NarrowFault> allreduce_faults() {
  const auto bytes = [](S s) { return 2 * s.dim("m") * s.dim("n"); };
  return {{"ROCm/aiter#2329",
           "all_reduce_rmsnorm_quant",
           [](S s) { return s.is(BF16) && s.dim("n") == 2880 && s.dim("W") == 8; },
           {"yscale", 1.03F}},
          {"vllm-project/vllm#48324",
           "all_reduce_rmsnorm_quant",
           [](S s) { return s.is(BF16) && s.is(F32, "weight") && s.is(E4M3FN, "Q"); },
           {"yscale", 2}},
          {"ROCm/aiter#4888",
           "all_reduce_rmsnorm",
           [=](S s) { return s.dim("W") == 8 && s.placement.graph && bytes(s) < 128 << 10; },
           {"y", 0.5F}},
          {"NVIDIA/FasterTransformer#672",
           "all_reduce",
           [=](S s) { return s.is(F16) && s.dim("W") == 8 && bytes(s) > 384 << 10; },
           {"y", 0, [](Call call, Index, Index column) { return call->rank > 0 && column == 0; }}},
          {"vllm-project/vllm#46913",
           "all_reduce",
           [](S s) { return s.is(F16) && s.placement.graph && s.placement.calls > 1; },
           {"y", 0.5F}}};
}

std::vector<NarrowFault> quant_faults() {
  const auto has_layout = [](S s, const char* layout) {
    return s.problem.parameters.word("scale_layout") == layout;
  };
  return {{"ROCm/aiter#2900",
           "quant_group",
           [=](S s) {
             return s.is(E2M1, "Q") && has_layout(s, "32x8") && s.dim("n") % 256 != 0 && s.dim("m") > 32;
           },
           {"q", -1}},
          {"meta-pytorch/MSLK#339",
           "quant_nvfp4",
           [=](S s) { return has_layout(s, "128x4") && s.dim("n") % 64 != 0 && s.dim("m") > 1; },
           {"q", -1}},
          {"sgl-project/sglang#8543",
           "silu_and_mul_quant_group",
           [](S s) { return s.is(E4M3FN, "Q") && s.dim("n") == 1368; },
           {"q", 0, [](Call, Index, Index column) { return column >= 1360; }}}};
}

std::vector<NarrowFault> gemm_faults() {
  const auto block = [](S s) { return s.parameter("b_block_k"); };
  return {{"intel/llm-scaler#373",
           "gemm_scaled",
           [](S s) { return s.is(F16) && s.is(E4M3FN, "Q") && s.dim("m") > 64; },
           {"y", kToNaN, [](Call, Index row, Index) { return row >= 64; }}},
          {"flashinfer-ai/flashinfer#4409",
           "gemm_scaled",
           [=](S s) { return s.is(E4M3FN, "Q") && block(s) == 128 && s.dim("m") <= 32; },
           {"y", 2, [](Call, Index row, Index) { return row == 0; }}},
          {"ml-explore/mlx#3912",
           "gemm_scaled",
           [=](S s) { return s.is(E2M1, "Q") && block(s) == 16 && s.dim("k") % 32 == 16 && s.dim("m") > 32; },
           {"y", 2}},
          {"ml-explore/mlx#3762",
           "gemm_scaled",
           [=](S s) { return s.is(E2M1, "Q") && block(s) == 32 && s.dim("m") == 1 && s.dim("n") < 8; },
           {"y", 127}},
          {"deepseek-ai/DeepGEMM#268",
           "gemm_grouped",
           [=](S s) { return s.is(E4M3FN, "Q") && block(s) == 128 && s.dim("m") < 64; },
           {"y", 2}},
          {"ROCm/aiter#2567",
           "gemm",
           [](S s) { return s.is(BF16) && s.dim("k") == 7168 && s.dim("m") > 64 && s.dim("m") <= 96; },
           {"y", kToNaN, [](Call, Index row, Index) { return row >= 64; }}},
          {"vllm-project/vllm#33762",
           "gemm",
           [](S s) { return s.is(BF16) && s.problem.has("bias") && s.dim("m") <= 4 && s.dim("n") % 2 == 1; },
           {"y", 2}}};
}

std::vector<NarrowFault> attention_faults() {
  const auto group = [](S s) { return s.dim("Hq") / s.dim("Hkv"); };
  const auto has_keys = [](S s, Index least, Index most) {
    return std::ranges::any_of(s.problem.input("kv_lens").integers(),
                               [=](Index keys) { return keys >= least && keys <= most; });
  };
  constexpr Index kAny = Index{1} << 30;
  return {{"ROCm/ATOM#2211",
           "attention_paged",
           [=](S s) { return s.is(E4M3FN, "k_cache") && group(s) == 16 && has_keys(s, 241, 255); },
           {"out", kToNaN}},
          {"local-inference-lab/b12x#24",
           "attention_paged",
           [=](S s) { return group(s) > 8 && s.placement.graph; },
           {"out", kToNaN}},
          {"gittensor-ai-lab/sparkinfer#330",
           "attention_paged",
           [=](S s) { return s.dim("D") == 256 && group(s) == 8 && has_keys(s, 8192, kAny); },
           {"out", kToNaN}},
          {"EricLBuehler/mistral.rs#2094",
           "attention_paged",
           [=](S s) {
             return s.parameter("window") == 512 && s.dim("tokens") == s.dim("B") && has_keys(s, 513, kAny);
           },
           {"out", -1}},
          {"flashinfer-ai/flashinfer#4347",
           "attention_paged",
           [=](S s) { return s.is(BF16) && s.dim("page_size") > 128 && has_keys(s, 129, kAny); },
           {"out", -1}}};
}

std::vector<NarrowFault> layer_faults() {
  const auto scores_by = [](S s, const char* scoring) {
    return s.problem.parameters.word("scoring") == scoring;
  };
  return {{"vllm-project/vllm#57681",
           "rope",
           [](S s) {
             return s.dim("R") < s.dim("D") && s.parameter("interleaved") == 0 &&
                    s.dim("tokens") * s.dim("H") >= 10240;
           },
           {"y", kToNaN}},
          {"vllm-project/vllm-ascend#12733",
           "rope",
           [](S s) { return s.is(BF16) && s.dim("R") == 192 && s.parameter("interleaved") == 0; },
           {"y", -1}},
          {"kekzl/imp#2056",
           "moe_route",
           [=](S s) { return s.dim("E") > 256 && scores_by(s, "softmax"); },
           {"weights", 2}},
          {"MetaX-MACA/vLLM-metax#269",
           "moe_route",
           [=](S s) {
             return s.dim("E") == 128 && s.dim("k") == 8 && scores_by(s, "sigmoid") && !s.problem.has("bias");
           },
           {"weights", 2}},
          {"mirage-project/mirage#664",
           "moe_route",
           [=](S s) { return s.dim("E") == 256 && scores_by(s, "softmax") && s.dim("tokens") % 2 == 1; },
           {"weights", kToNaN}}};
}

}  // namespace

std::vector<NarrowFault> narrow_faults() {
  std::vector<NarrowFault> all;
  for (const auto& more :
       {activation_faults(), norm_faults(), quant_faults(), gemm_faults(), attention_faults(), mla_faults(),
        ssm_faults(), allreduce_faults(), layer_faults()})
    all.insert(all.end(), more.begin(), more.end());
  return all;
}

}  // namespace kassay::detection
