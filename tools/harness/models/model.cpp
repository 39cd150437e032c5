#include "kassay/harness/models/model.h"

#include <fmt/core.h>

#include <cmath>
#include <filesystem>

#include "kassay/harness/files/text_file.h"
#include "kassay/harness/models/layers.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

constexpr std::size_t kLargestFile = 16 << 20;

AttentionLayer usual_attention(const Config& config) {
  // Qwen's files give a window that they do not use.
  const bool slides = !config.has("use_sliding_window") || config.flag("use_sliding_window");
  return {slides ? config.size_or("sliding_window", 0, 0) : 0, config.flag("attention_bias")};
}

std::string renormalising(const Config& config) {
  return config.flag("norm_topk_prob") ? "renormalise=1" : "renormalise=0";
}

void llama(Layers& layers) {
  layers.residual_stream("rms_norm_eps");
  layers.attention(usual_attention(layers.config()));
  layers.mlp("intermediate_size");
}

void mixtral(Layers& layers) {
  layers.residual_stream("rms_norm_eps");
  layers.attention(usual_attention(layers.config()));
  layers.experts({"num_local_experts", "intermediate_size", "renormalise=1"});
}

void qwen3(Layers& layers) {
  llama(layers);
  layers.head_norms();
}

void qwen_moe(Layers& layers) {
  const Config& config = layers.config();
  layers.residual_stream("rms_norm_eps");
  layers.attention(usual_attention(config));
  layers.experts({config.has("num_local_experts") ? "num_local_experts" : "num_experts",
                  "moe_intermediate_size", renormalising(config)});
  if (config.size_or("shared_expert_intermediate_size", 0, 0) > 0)
    layers.mlp("shared_expert_intermediate_size");
  if (config.part("mlp_only_layers").has("0") || config.size_or("decoder_sparse_step", 1) > 1)
    layers.mlp("intermediate_size");
}

void qwen3_moe(Layers& layers) {
  qwen_moe(layers);
  layers.head_norms();
}

void gemma(Layers& layers, double usual_cap) {
  const Config& config = layers.config();
  layers.residual_stream("rms_norm_eps", 1);
  AttentionLayer attention = usual_attention(config);
  const auto scalar = static_cast<double>(config.size_or("query_pre_attn_scalar", 256));
  attention.settings = fmt::format(",softmax_scale={:.7g}", 1 / std::sqrt(scalar));
  if (const double cap = config.number_or("attn_logit_softcapping", usual_cap); cap > 0)
    attention.settings += fmt::format(",softcap={}", cap);
  layers.attention(attention);
  layers.mlp("intermediate_size");
  if (config.has("final_logit_softcapping")) layers.lacks("the cap on the logits");
}

void gemma2(Layers& layers) { gemma(layers, 50); }

void gemma3(Layers& layers) {
  gemma(layers, 0);
  layers.head_norms(1);
}

void deepseek_v3(Layers& layers) {
  const Config& config = layers.config();
  layers.residual_stream("rms_norm_eps");
  layers.latent_attention();
  if (config.size_or("first_k_dense_replace", 3, 0) > 0) layers.mlp("intermediate_size");
  layers.experts({"n_routed_experts", "moe_intermediate_size",
                  fmt::format("scoring=sigmoid,groups={},top_groups={},{},factor={},with=bias",
                              config.size_or("n_group", 8), config.size_or("topk_group", 4),
                              renormalising(config), config.number_or("routed_scaling_factor", 2.5))});
  if (const Index shared = config.size_or("n_shared_experts", 1, 0); shared > 0)
    layers.mlp("moe_intermediate_size", shared);
}

void gpt_oss(Layers& layers) {
  layers.residual_stream("rms_norm_eps");
  layers.attention({layers.config().size_or("sliding_window", 128), true, "", true});
  // A softmax over the chosen experts is the whole softmax, renormalised.
  layers.experts({"num_local_experts", "intermediate_size", "renormalise=1", true});
}

void mamba2(Layers& layers) {
  layers.residual_stream("layer_norm_epsilon");
  layers.scan();
  if (layers.config().part("attn_layer_idx").has("0")) layers.lacks("the layers of attn_layer_idx");
  if (layers.config().size_or("d_intermediate", 0, 0) > 0) layers.mlp("d_intermediate");
}

struct Architecture {
  std::string name;        // a model_type
  std::string class_name;  // in `architectures`
  void (*describe)(Layers&);
  // What transformers takes for fields that a file leaves out. A nested config may leave out more.
  const char *defaults = "{}", *nested_defaults = "{}";
};

const std::vector<Architecture>& architectures() {
  constexpr const char* kGemma = R"({"hidden_activation": "gelu_pytorch_tanh", "num_attention_heads": 8,
                                     "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096})";
  constexpr const char* kNestedGemma = R"({"hidden_size": 2304, "intermediate_size": 9216})";
  constexpr const char* kNestedGemma3 =
      R"({"hidden_size": 2304, "intermediate_size": 9216, "vocab_size": 262208})";
  static const std::vector<Architecture> kAll{
      {"llama", "LlamaForCausalLM", llama, "{}",
       R"({"hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32})"},
      {"mistral", "MistralForCausalLM", llama, R"({"num_key_value_heads": 8})",
       R"({"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32})"},
      {"mixtral", "MixtralForCausalLM", mixtral,
       R"({"rms_norm_eps": 1e-5, "num_key_value_heads": 8, "num_experts_per_tok": 2, "num_local_experts": 8})"},
      {"qwen2", "Qwen2ForCausalLM", llama, R"({"attention_bias": true, "use_sliding_window": false})"},
      {"qwen2_moe", "Qwen2MoeForCausalLM", qwen_moe,
       R"({"shared_expert_intermediate_size": 5632, "num_experts_per_tok": 4, "num_experts": 60,
           "attention_bias": true, "use_sliding_window": false})"},
      {"qwen3", "Qwen3ForCausalLM", qwen3, R"({"head_dim": 128, "use_sliding_window": false})"},
      {"qwen3_moe", "Qwen3MoeForCausalLM", qwen3_moe,
       R"({"num_key_value_heads": 4, "num_experts_per_tok": 8, "num_experts": 128, "use_sliding_window": false})"},
      {"gemma2", "Gemma2ForCausalLM", gemma2, kGemma, kNestedGemma},
      {"gemma3_text", "Gemma3ForCausalLM", gemma3, kGemma, kNestedGemma3},
      {"gemma3", "Gemma3ForConditionalGeneration", gemma3, kGemma, kNestedGemma3},
      {"deepseek_v3", "DeepseekV3ForCausalLM", deepseek_v3,
       R"({"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128,
           "num_experts_per_tok": 8, "n_routed_experts": 256, "norm_topk_prob": true})"},
      {"gpt_oss", "GptOssForCausalLM", gpt_oss,
       R"({"rms_norm_eps": 1e-5, "num_key_value_heads": 8, "head_dim": 64, "num_experts_per_tok": 4,
           "num_local_experts": 128})"},
      {"mamba2", "Mamba2ForCausalLM", mamba2,
       R"({"layer_norm_epsilon": 1e-5, "head_dim": 64, "state_size": 128, "expand": 2, "n_groups": 8,
           "chunk_size": 256, "conv_kernel": 4})"}};
  return kAll;
}

const Architecture& architecture_of(const Config& config, const Config& whole) {
  const Config& named = config.has("model_type") || config.has("architectures") ? config : whole;
  const std::string type = named.word_or("model_type", ""),
                    class_name = named.part("architectures").word_or("0", "");
  if (const Architecture* known = find_named(architectures(), type)) return *known;
  const auto same_class = std::ranges::find(architectures(), class_name, &Architecture::class_name);
  if (same_class != architectures().end()) return *same_class;
  if (type.empty() && class_name.empty()) throw InputError(config.name_of("model_type") + " is missing");
  throw InputError(fmt::format(
      "{} is '{}'{}, and kassay knows only {}", named.name_of(type.empty() ? "architectures" : "model_type"),
      type.empty() ? class_name : type,
      type.empty() || class_name.empty() ? "" : fmt::format(" (architectures: {})", class_name),
      join(names_of(architectures()))));
}

DType type_of(const Config& config, const Config& whole) {
  for (const Config* each : {&config, &whole}) {
    for (const char* field : {"dtype", "torch_dtype"}) {
      const std::string name = each->word_or(field, "");
      if (name.empty()) continue;
      if (name == "bfloat16" || name == "float16" || name == "float32")
        return name == "bfloat16" ? DType::BF16 : name == "float16" ? DType::F16 : DType::F32;
      throw InputError(fmt::format("{} is '{}': give --dtype bf16, f16 or f32", each->name_of(field), name));
    }
  }
  return DType::BF16;
}

// Mamba-2's authors publish their checkpoints with mamba_ssm's fields and defaults, and no model_type.
Config in_transformers_terms(const Config& config) {
  if (config.has("model_type") || !config.has("ssm_cfg")) return config;
  const Config mixer = config.part("ssm_cfg");
  if (const std::string layer = mixer.word_or("layer", "Mamba1"); layer != "Mamba2")
    throw InputError(fmt::format("{} is '{}', and kassay knows only Mamba2", mixer.name_of("layer"), layer));
  const nlohmann::json fields{{"model_type", "mamba2"},
                              {"hidden_size", config.size("d_model")},
                              {"state_size", mixer.size_or("d_state", 128)},
                              {"head_dim", mixer.size_or("headdim", 64)},
                              {"expand", mixer.size_or("expand", 2)},
                              {"n_groups", mixer.size_or("ngroups", 1)},
                              {"chunk_size", mixer.size_or("chunk_size", 256)},
                              {"conv_kernel", mixer.size_or("d_conv", 4)}};
  return config.with_defaults(fields.dump().c_str());
}

Model model_of(const Config& whole, Index ranks, std::vector<DType> types) {
  const bool is_nested = whole.has("text_config");
  const Config text = is_nested ? whole.part("text_config") : whole;
  const Architecture& architecture = architecture_of(text, whole);
  const Config config = text.with_defaults(architecture.defaults)
                            .with_defaults(is_nested ? architecture.nested_defaults : "{}");
  const Config& quantised = text.has("quantization_config") ? text : whole;
  const Quantisation quantisation = quantised.has("quantization_config")
                                        ? read_quantisation(quantised.part("quantization_config"))
                                        : Quantisation();
  if (types.empty()) types = {type_of(text, whole)};

  Model model;
  std::vector<std::string> type_names;
  for (const DType type : types) {
    Layers layers(config, quantisation, ranks, type, model);
    architecture.describe(layers);
    layers.vocabulary();
    if (whole.has("vision_config")) layers.lacks("the vision tower");
    type_names.push_back(name_of(type));
  }
  model.title =
      fmt::format("{} in {}, tensor parallelism {}", architecture.name, join(type_names, " and "), ranks);
  return model;
}

}  // namespace

std::string config_file_of(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) ? path + "/config.json" : path;
}

Model read_model(const std::string& path, Index tensor_parallelism, std::vector<DType> types) {
  const std::string file = config_file_of(path), text = read_text_file(file, kLargestFile);
  try {
    return model_of(in_transformers_terms(Config::parse(text)), tensor_parallelism, std::move(types));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file, error.what()));
  }
}

}  // namespace kassay
