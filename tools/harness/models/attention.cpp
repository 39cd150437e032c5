// The layers' attention, with its projections, norms and RoPE.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "kassay/harness/models/layers.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {

void Layers::rope(Index heads, Index columns, const std::string& more) {
  const std::string sizes = fmt::format("heads={},d={}{}", heads, columns, more);
  for_each_batch("rope", sizes + ",context=4096");
  // The table of a longer context would be most of the suite's work.
  const double context = std::clamp(config_.number_or("max_position_embeddings", 4096), 1.0, 0x1p20);
  add(Suite::Standard, "rope", "", fmt::format("tokens=67,{},context={:.0f}", sizes, context));
}

void Layers::attention(const AttentionLayer& layer) {
  const Index heads = split("num_attention_heads"), width = config_.size("hidden_size");
  if (heads % key_heads() != 0)
    throw InputError(config_.name_of("num_key_value_heads") + " does not divide num_attention_heads");
  linear((heads + 2 * key_heads()) * head_dim(), width, layer.bias);
  linear(width, heads * head_dim());
  const auto rotated =
      static_cast<Index>(static_cast<double>(head_dim()) * config_.number_or("partial_rotary_factor", 1));
  for (const Index own : {heads, key_heads()})
    rope(own, head_dim(), rotated < head_dim() ? fmt::format(",r={}", rotated) : "");

  const std::string plain =
      fmt::format("heads={},kv_heads={},dim={}{}", heads, key_heads(), head_dim(), layer.settings);
  const std::string sizes = plain + (layer.sinks ? ",with=sinks" : "");
  const Sizes<const char*> batches{{Suite::Smoke, "kv=130+1"},
                                   {Suite::Smoke, "q=33+1,kv=97+577"},
                                   {Suite::Standard, "kv=8192"},
                                   {Suite::Standard, "kv=1024x32"},
                                   {Suite::Standard, "q=256+130+1,kv=256+1154+4096"},
                                   {Suite::Full, "kv=32768+512x31"}};
  for (const auto& batch : batches)
    add(batch.first, "attention_paged", "", fmt::format("{},{}", sizes, batch.second),
        &batch == batches.begin());
  for (const char* codes : {"e4m3fn", "e4m3fnuz"}) {
    if (!quantisation_.fp8_cache) break;
    for (const auto& [suite, lengths] : batches) {
      add(suite, "attention_paged", "",
          fmt::format("{0},{1},dtype.k_cache={2},dtype.v_cache={2},with=k_scale+v_scale{3}", plain, lengths,
                      codes, layer.sinks ? "+sinks" : ""));
    }
  }
  for (const auto& [suite, tokens] :
       Sizes<Index>{{Suite::Smoke, 67}, {Suite::Standard, 512}, {Suite::Full, 4096}})
    add(suite, "attention", "", fmt::format("{0},q={1},kv={1},causal=1", sizes, tokens), tokens == 67);
  add(Suite::Smoke, "attention_merge", "", fmt::format("tokens=16,heads={},v_dim={}", heads, head_dim()),
      true);
  if (layer.window == 0) return;
  // Only keys past the window show it.
  const Suite suite = layer.window <= 1024 ? Suite::Smoke : Suite::Standard;
  const std::string windowed = fmt::format("{},window={}", sizes, layer.window);
  add(suite, "attention_paged", "",
      fmt::format("{},q=1+1+9,kv={}+{}+{}", windowed, layer.window, layer.window + 1, layer.window + 130),
      true);
  add(suite, "attention", "", fmt::format("{},q=35,kv={},causal=1", windowed, layer.window + 130));
}

void Layers::head_norms(int offset) {
  for (const Index own : {split("num_attention_heads"), key_heads()}) {
    for_each_batch("head_rmsnorm", fmt::format("n={},head_dim={},shared_weight=1,eps={}{}", own * head_dim(),
                                               head_dim(), config_.number_or("rms_norm_eps", 1e-6),
                                               offset == 0 ? "" : fmt::format(",weight_offset={}", offset)));
  }
}

void Layers::latent_attention() {
  const Index heads = split("num_attention_heads"), latent = config_.size("kv_lora_rank");
  const Index rotated = config_.size("qk_rope_head_dim");
  for (const char* field : {"q_lora_rank", "kv_lora_rank"}) {
    if (!config_.has(field)) continue;
    for_each_batch("rmsnorm",
                   fmt::format("n={},eps={}", config_.size(field), config_.number_or("rms_norm_eps", 1e-6)));
  }
  const Index width = config_.size("hidden_size"), plain = config_.size("qk_nope_head_dim");
  const Index query_rank = config_.size_or("q_lora_rank", 0), values = config_.size("v_head_dim");
  linear(query_rank + latent + rotated, width);
  linear(heads * (plain + rotated), query_rank > 0 ? query_rank : width);
  linear(heads * (plain + values), latent);
  linear(width, heads * values);
  for (const Index own : {heads, Index{1}}) rope(own, rotated, ",interleaved=1");
  // YaRN sharpens the softmax.
  const Config yarn = config_.part(config_.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const double sharper =
      1 + 0.1 * yarn.number_or("mscale_all_dim", 0) * std::log(std::max(yarn.number_or("factor", 1), 1.0));
  const double scale = sharper * sharper / std::sqrt(static_cast<double>(plain + rotated));
  const auto settings = [&](const char* lengths) {
    return fmt::format("heads={},{},dim={},v_dim={},softmax_scale={:.7g}", heads, lengths, latent + rotated,
                       latent, scale);
  };
  const Sizes<const char*> decode{{Suite::Smoke, "kv=130+1"},
                                  {Suite::Smoke, "kv=577,page=1"},
                                  {Suite::Standard, "kv=8192"},
                                  {Suite::Standard, "q=2,kv=4096+513+64x6"},
                                  {Suite::Standard, "kv=1024x32,page=16"},
                                  {Suite::Full, "kv=32768+512x31"}};
  for (const auto& size : decode) {
    add(size.first, "mla_decode", "", settings(size.second), &size == decode.begin());
    add(size.first, "mla_decode_split", "", settings(size.second));
    for (const char* codes : {"e4m3fn", "e4m3fnuz"}) {
      if (quantisation_.fp8_cache) add(size.first, "mla_decode_fp8", codes, settings(size.second));
    }
  }
  // A prefill mostly expands the latents, runs plain attention, and merges it with that of the context.
  for (const auto& [suite, tokens] :
       Sizes<Index>{{Suite::Smoke, 35}, {Suite::Standard, 257}, {Suite::Full, 2048}}) {
    add(suite, "attention", "",
        fmt::format("heads={0},dim={1},v_dim={2},softmax_scale={3:.7g},q={4},kv={4},causal=1", heads,
                    plain + rotated, values, scale, tokens));
  }
  add(Suite::Smoke, "attention_merge", "", fmt::format("tokens=16,heads={},v_dim={}", heads, values), true);
  for (const auto& [suite, lengths] : Sizes<const char*>{{Suite::Smoke, "q=33,kv=97"},
                                                         {Suite::Standard, "q=256+130,kv=256+1154"},
                                                         {Suite::Full, "q=2048,kv=2048"}})
    add(suite, "mla_prefill", "", settings(lengths));
  for (const auto& [suite, tokens] : Sizes<Index>{{Suite::Smoke, 2}, {Suite::Standard, 64}})
    add(suite, "mla_merge", "", fmt::format("tokens={},heads={},splits=8,v_dim={}", tokens, heads, latent),
        tokens == 2);
}

}  // namespace kassay
