#include "kassay/harness/models/layers.h"

#include <fmt/core.h>

#include <cmath>
#include <map>

#include "kassay/device/plugin.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// A size of a case, and the first suite that has it.
template <class Size>
using Sizes = std::initializer_list<std::pair<Suite, Size>>;

// Tokens in a step: batches of decoding, then chunks of prefill.
const Sizes<Index> kTokens{{Suite::Smoke, 1},      {Suite::Smoke, 16},  {Suite::Standard, 67},
                           {Suite::Standard, 256}, {Suite::Smoke, 512}, {Suite::Standard, 2048},
                           {Suite::Full, 8192}};

}  // namespace

Index Layers::split(const std::string& field, Index size) const {
  if (size % ranks_ != 0)
    throw InputError(
        fmt::format("--tp {} does not divide {}, which is {}", ranks_, config_.name_of(field), size));
  return size / ranks_;
}

Index Layers::split_or_share(const std::string& field, Index size) const {
  return ranks_ % size == 0 ? 1 : split(field, size);
}

// gfx942 has its own flavour of fp8.
std::vector<std::string> Layers::codes() const {
  return quantisation_.integers ? std::vector<std::string>{"i8"}
                                : std::vector<std::string>{"e4m3fn", "e4m3fnuz"};
}

void Layers::lacks(const std::string& op) {
  if (!contains(model_.lacks, op)) model_.lacks.push_back(op);
}

void Layers::add(Suite suite, const std::string& name, const std::string& codes, const std::string& settings,
                 bool every_pattern) {
  const Op& op = find_op(name);
  const std::vector<DType>& allowed = op.slots.front().allowed;
  const std::string dtypes =
      name_of(contains(allowed, type_) ? type_ : allowed.front()) + (codes.empty() ? "" : "-" + codes);
  for (const Pattern& pattern : op.patterns) {
    const bool is_usual = &pattern == &op.patterns.front();
    if (!is_usual && !every_pattern) break;
    Case c = parse_case(op, fmt::format("{}/{}/{}", dtypes, settings, pattern.name));
    c.suite = suite;
    if (c.tags.empty()) c.tags = {is_usual ? "typical" : "edge"};
    if (std::ranges::count(model_.cases, c.id(), &Case::id) == 0) model_.cases.push_back(std::move(c));
  }
}

void Layers::for_each_batch(const std::string& op, const std::string& settings, const std::string& codes,
                            Index rows_for_each_token, Index rows_of_edge_cases) {
  for (const auto& [suite, tokens] : kTokens)
    add(suite, op, codes, fmt::format("m={},{}", tokens * rows_for_each_token, settings));
  add(Suite::Smoke, op, codes, fmt::format("m={},{}", rows_of_edge_cases, settings), true);
}

void Layers::residual_stream(const std::string& eps_field, int offset) {
  const Index width = config_.size("hidden_size");
  const std::string plain = fmt::format("n={},eps={}", width, config_.number_or(eps_field, 1e-6));
  const std::string norm = plain + (offset == 0 ? "" : fmt::format(",weight_offset={}", offset));
  for (const std::string op : {"rmsnorm", "add_rmsnorm"}) {
    for_each_batch(op, norm);
    if (quantisation_.scale != Quantisation::Scale::EachToken) continue;
    for (const std::string& q : codes()) for_each_batch(op + "_dynamicquant", norm, q);
  }
  lacks("gemm");
  for (const std::string& op : quantisation_.lacks) lacks(op);
  if (ranks_ > KASSAY_MAX_RANKS) lacks(fmt::format("all_reduce over more than {} ranks", KASSAY_MAX_RANKS));
  if (ranks_ == 1 || ranks_ > KASSAY_MAX_RANKS) return;
  for_each_batch("all_reduce", fmt::format("n={},ranks={}", width, ranks_));
  if (offset == 0)
    for_each_batch("all_reduce_rmsnorm", fmt::format("{},ranks={},without=bias", plain, ranks_));
}

void Layers::attention(const std::string& features) {
  // No case has these sizes, but a server would refuse them.
  const Index heads = split("num_attention_heads") * ranks_;
  static_cast<void>(split_or_share("num_key_value_heads", config_.size_or("num_key_value_heads", heads)));
  lacks("rope");
  lacks(features.empty() ? "attention" : fmt::format("attention ({})", features));
}

void Layers::head_norms(int offset) {
  const Index heads = config_.size("num_attention_heads");
  const Index head_dim = config_.size_or("head_dim", config_.size("hidden_size") / heads);
  for (const Index own :
       {split("num_attention_heads"),
        split_or_share("num_key_value_heads", config_.size_or("num_key_value_heads", heads))}) {
    for_each_batch("head_rmsnorm", fmt::format("n={},head_dim={},shared_weight=1,eps={}{}", own * head_dim,
                                               head_dim, config_.number_or("rms_norm_eps", 1e-6),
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
  lacks("rope");
  // YaRN sharpens the softmax.
  const Config yarn = config_.part(config_.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  const double sharper =
      1 + 0.1 * yarn.number_or("mscale_all_dim", 0) * std::log(std::max(yarn.number_or("factor", 1), 1.0));
  const double scale =
      sharper * sharper / std::sqrt(static_cast<double>(config_.size("qk_nope_head_dim") + rotated));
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
  }
  for (const auto& [suite, lengths] : Sizes<const char*>{{Suite::Smoke, "q=33,kv=97"},
                                                         {Suite::Standard, "q=256+130,kv=256+1154"},
                                                         {Suite::Full, "q=2048,kv=2048"}})
    add(suite, "mla_prefill", "", settings(lengths));
  for (const auto& [suite, tokens] : Sizes<Index>{{Suite::Smoke, 2}, {Suite::Standard, 64}})
    add(suite, "mla_merge", "", fmt::format("tokens={},heads={},splits=8,v_dim={}", tokens, heads, latent),
        tokens == 2);
}

void Layers::mlp(const std::string& width_field, Index width_factor, Index rows_for_each_token) {
  static const std::map<std::string, std::string> kGated{
      {"silu", "silu_and_mul"},           {"swish", "silu_and_mul"},
      {"gelu", "gelu_and_mul"},           {"gelu_new", "gelu_tanh_and_mul"},
      {"gelu_fast", "gelu_tanh_and_mul"}, {"gelu_pytorch_tanh", "gelu_tanh_and_mul"}};
  const Index columns = split(width_field, config_.size(width_field) * width_factor);
  // A pattern that goes through the codes of a 16-bit type needs room for all.
  const Index edge_rows = std::max<Index>(16, ceil_div(Index{1} << 16, columns));
  const std::string width = fmt::format("n={}", columns);
  const std::string activation = config_.word_or("hidden_activation", config_.word_or("hidden_act", "silu"));
  const auto op = kGated.find(activation);
  if (op == kGated.end()) return lacks("the gated activation " + activation);
  for_each_batch(op->second, width, "", rows_for_each_token, edge_rows);
  if (quantisation_.scale != Quantisation::Scale::Static || quantisation_.integers ||
      op->second != "silu_and_mul")
    return;
  for (const std::string& q : codes())
    for_each_batch("scaled_silu_and_mul", width, q, rows_for_each_token, edge_rows);
}

void Layers::experts(const std::string& width_field, const std::string& own_activation) {
  if (own_activation.empty()) {
    mlp(width_field, 1, config_.size("num_experts_per_tok"));
  } else {
    static_cast<void>(split(width_field));
    lacks(own_activation);
  }
  lacks("moe_route");
  lacks("gemm_grouped");
}

void Layers::scan() {
  const Index head_dim = config_.size("head_dim"), state = config_.size("state_size");
  const Index heads =
      split("num_heads",
            config_.size_or("num_heads", config_.size("expand") * config_.size("hidden_size") / head_dim));
  const Index groups = split_or_share("n_groups", config_.size("n_groups"));
  if (heads == 0 || heads % groups != 0)
    throw InputError(config_.name_of("n_groups") + " does not divide num_heads");
  const Config limits = config_.part("time_step_limit");
  std::string steps;
  if (const double least = limits.number_or("0", 0); least > 0) steps += fmt::format(",dt_min={}", least);
  if (const double most = limits.number_or("1", kInfinity); most < kF32Max)
    steps += fmt::format(",dt_max={}", most);
  const std::string sizes = fmt::format("heads={},groups={},n={},p={}", heads, groups, state, head_dim);

  for (const auto& [suite, batch] : Sizes<Index>{{Suite::Smoke, 1}, {Suite::Smoke, 3}, {Suite::Standard, 64}})
    add(suite, "ssm_state_update", "", fmt::format("batch={},{}{}", batch, sizes, steps), batch == 3);
  const Index chunk = config_.size("chunk_size");
  for (const auto& [suite, lengths] : Sizes<std::string>{{Suite::Smoke, std::to_string(chunk + 1)},
                                                         {Suite::Standard, "2048"},
                                                         {Suite::Standard, "700+1+323"},
                                                         {Suite::Full, "8192"}}) {
    const std::string run = fmt::format("len={},chunk={}", lengths, chunk);
    add(suite, "ssm_scan", "", fmt::format("{},{}{}", run, sizes, steps));
    add(suite, "ssm_chunk_cumsum", "", fmt::format("{},heads={}{}", run, heads, steps));
    add(suite, "ssm_chunk_state", "", fmt::format("{},{}", run, sizes));
    add(suite, "ssm_state_passing", "", fmt::format("{},heads={},n={},p={}", run, heads, state, head_dim));
    add(suite, "ssm_chunk_bmm", "", fmt::format("{},groups={},n={}", run, groups, state));
    add(suite, "ssm_chunk_scan", "", fmt::format("{},{}", run, sizes));
  }
  lacks("causal_conv1d");
  lacks("gated_rmsnorm");
}

}  // namespace kassay
