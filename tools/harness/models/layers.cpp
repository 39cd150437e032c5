#include "kassay/harness/models/layers.h"

#include <fmt/core.h>

#include <map>

#include "kassay/device/plugin.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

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

Index Layers::head_dim() const {
  return config_.size_or(
      "head_dim", std::max<Index>(config_.size("hidden_size") / config_.size("num_attention_heads"), 1));
}

Index Layers::key_heads() const {
  return split_or_share("num_key_value_heads",
                        config_.size_or("num_key_value_heads", config_.size("num_attention_heads")));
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
  const char* rows = find_named(find_op(op).settings, "tokens") != nullptr ? "tokens" : "m";
  for (const auto& [suite, tokens] : kTokens)
    add(suite, op, codes, fmt::format("{}={},{}", rows, tokens * rows_for_each_token, settings));
  add(Suite::Smoke, op, codes, fmt::format("{}={},{}", rows, rows_of_edge_cases, settings), true);
}

void Layers::residual_stream(const std::string& eps_field, int offset) {
  const Index width = config_.size("hidden_size");
  const std::string plain = fmt::format("n={},eps={}", width, config_.number_or(eps_field, 1e-6));
  const std::string norm = plain + (offset == 0 ? "" : fmt::format(",weight_offset={}", offset));
  for (const char* op : {"rmsnorm", "add_rmsnorm"}) for_each_batch(op, norm);
  const std::string with_residual = norm + ",with=residual+residual_out";
  by_groups("rmsnorm_quant_group", with_residual);
  for (const DType codes : quantisation_.codes) {
    if (quantisation_.scale == Quantisation::Scale::Static)
      for_each_batch("rmsnorm_staticquant", with_residual, name_of(codes));
    if (quantisation_.scale != Quantisation::Scale::EachToken) continue;
    for (const char* op : {"rmsnorm_dynamicquant", "add_rmsnorm_dynamicquant"})
      for_each_batch(op, norm, name_of(codes));
  }
  if (!quantisation_.lacks.empty()) lacks(quantisation_.lacks);
  if (ranks_ > KASSAY_MAX_RANKS) lacks(fmt::format("all_reduce over more than {} ranks", KASSAY_MAX_RANKS));
  if (ranks_ == 1 || ranks_ > KASSAY_MAX_RANKS) return;
  for_each_batch("all_reduce", fmt::format("n={},ranks={}", width, ranks_));
  if (offset == 0)
    for_each_batch("all_reduce_rmsnorm", fmt::format("{},ranks={},without=bias", plain, ranks_));
}

void Layers::activation(Index columns, Index rows_for_each_token) {
  static const std::map<std::string, std::string> kGated{
      {"silu", "silu_and_mul"},           {"swish", "silu_and_mul"},
      {"gelu", "gelu_and_mul"},           {"gelu_new", "gelu_tanh_and_mul"},
      {"gelu_fast", "gelu_tanh_and_mul"}, {"gelu_pytorch_tanh", "gelu_tanh_and_mul"}};
  // A pattern that goes through the codes of a 16-bit type needs room for all.
  const Index edge_rows = std::max<Index>(16, ceil_div(Index{1} << 16, columns));
  const std::string width = fmt::format("n={}", columns);
  const std::string name = config_.word_or("hidden_activation", config_.word_or("hidden_act", "silu"));
  const auto op = kGated.find(name);
  if (op == kGated.end()) return lacks("the gated activation " + name);
  for_each_batch(op->second, width, "", rows_for_each_token, edge_rows);
  if (op->second != "silu_and_mul") return;
  by_groups("silu_and_mul_quant_group", width);
  for (const DType codes : quantisation_.codes) {
    if (quantisation_.scale == Quantisation::Scale::Static && codes != DType::I8)
      for_each_batch("scaled_silu_and_mul", width, name_of(codes), rows_for_each_token, edge_rows);
  }
}

void Layers::mlp(const std::string& width_field, Index width_factor) {
  const Index columns = split(width_field, config_.size(width_field) * width_factor);
  linear(2 * columns, config_.size("hidden_size"));
  activation(columns, 1);
  linear(config_.size("hidden_size"), columns);
}

void Layers::experts(const ExpertLayer& layer) {
  const Index columns = split(layer.width_field), width = config_.size("hidden_size");
  const Index count = config_.size(layer.count_field), chosen = config_.size("num_experts_per_tok");
  if (chosen > count)
    throw InputError(
        fmt::format("{} is more than {}", config_.name_of("num_experts_per_tok"), layer.count_field));
  product("gemm", "", count, width, "");
  for_each_batch("moe_route", fmt::format("experts={},k={},{}", count, chosen, layer.routing));
  grouped_linear(count, 2 * columns, width);
  if (layer.clamped) {
    for_each_batch("swiglu_clamped",
                   fmt::format("n={},limit={}", columns, config_.number_or("swiglu_limit", 7)), "", chosen);
  } else {
    activation(columns, chosen);
  }
  grouped_linear(count, width, columns);
}

void Layers::scan() {
  const Index head_width = config_.size("head_dim"), state = config_.size("state_size");
  const Index heads =
      split("num_heads",
            config_.size_or("num_heads", config_.size("expand") * config_.size("hidden_size") / head_width));
  const Index groups = split_or_share("n_groups", config_.size("n_groups"));
  if (heads == 0 || heads % groups != 0)
    throw InputError(config_.name_of("n_groups") + " does not divide num_heads");
  const Config limits = config_.part("time_step_limit");
  std::string steps;
  if (const double least = limits.number_or("0", 0); least > 0) steps += fmt::format(",dt_min={}", least);
  if (const double most = limits.number_or("1", kInfinity); most < kF32Max)
    steps += fmt::format(",dt_max={}", most);
  const std::string sizes = fmt::format("heads={},groups={},n={},p={}", heads, groups, state, head_width);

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
    add(suite, "ssm_state_passing", "", fmt::format("{},heads={},n={},p={}", run, heads, state, head_width));
    add(suite, "ssm_chunk_bmm", "", fmt::format("{},groups={},n={}", run, groups, state));
    add(suite, "ssm_chunk_scan", "", fmt::format("{},{}", run, sizes));
  }

  const Index inner = heads * head_width, channels = inner + 2 * groups * state;
  linear(inner + channels + heads, config_.size("hidden_size"), config_.flag("use_bias"));
  for (const auto& [suite, lengths] :
       Sizes<const char*>{{Suite::Smoke, "1x16"}, {Suite::Smoke, "67+0+2"}, {Suite::Standard, "2048"}}) {
    add(suite, "causal_conv1d", "",
        fmt::format("len={},channels={},width={},activation=silu", lengths, channels,
                    config_.size("conv_kernel")),
        suite == Suite::Smoke);
  }
  for_each_batch("gated_rmsnorm", fmt::format("n={},group={},eps={}", inner, inner / groups,
                                              config_.number_or("layer_norm_epsilon", 1e-5)));
  linear(config_.size("hidden_size"), inner);
}

}  // namespace kassay
