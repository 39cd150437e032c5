// The parts that models are made of, each as the cases of one rank.
#pragma once

#include "kassay/harness/models/config.h"
#include "kassay/harness/models/model.h"
#include "kassay/harness/models/quantisation.h"

namespace kassay {

// A size of a case, and the first suite that has it.
template <class Size>
using Sizes = std::initializer_list<std::pair<Suite, Size>>;

struct AttentionLayer {
  Index window = 0;      // in some of the layers
  bool bias = false;     // of the projections into it
  std::string settings;  // more of them, each after a comma
  bool sinks = false;
};

struct ExpertLayer {
  std::string count_field, width_field;
  std::string routing;   // settings of moe_route
  bool clamped = false;  // the activation is gpt-oss's
};

class Layers {
 public:
  Layers(Config config, Quantisation quantisation, Index ranks, DType type, Model& model)
      : config_(std::move(config)),
        quantisation_(std::move(quantisation)),
        ranks_(ranks),
        type_(type),
        model_(model) {}

  [[nodiscard]] const Config& config() const { return config_; }

  // The norms of the residual stream, and the all-reduces into it. `offset` is added to the weights.
  void residual_stream(const std::string& eps_field, int offset = 0);
  void attention(const AttentionLayer& layer);
  // Of the queries and the keys.
  void head_norms(int offset = 0);
  void latent_attention();
  void mlp(const std::string& width_field, Index width_factor = 1);
  void experts(const ExpertLayer& layer);
  // The projection onto it.
  void vocabulary();
  void scan();
  void lacks(const std::string& op);

 private:
  // What one rank has of that size.
  [[nodiscard]] Index split(const std::string& field) const { return split(field, config_.size(field)); }
  [[nodiscard]] Index split(const std::string& field, Index size) const;
  // The same for heads or groups that several ranks may share.
  [[nodiscard]] Index split_or_share(const std::string& field, Index size) const;
  [[nodiscard]] Index head_dim() const;
  [[nodiscard]] Index key_heads() const;

  void activation(Index columns, Index rows_for_each_token);
  void rope(Index heads, Index columns, const std::string& more);
  // From k columns to n, quantised as the model is.
  void linear(Index n, Index k, bool bias = false);
  void grouped_linear(Index experts, Index n, Index k);
  void product(const std::string& op, const std::string& codes, Index n, Index k, const std::string& more);
  // These two add nothing unless the model is quantised by groups.
  void quantiser(Index width);
  void by_groups(const std::string& op, const std::string& settings);

  // `every_pattern`: the op's edge patterns too.
  void add(Suite suite, const std::string& name, const std::string& codes, const std::string& settings,
           bool every_pattern = false);
  void for_each_batch(const std::string& op, const std::string& settings, const std::string& codes = "",
                      Index rows_for_each_token = 1, Index rows_of_edge_cases = 16);

  Config config_;
  Quantisation quantisation_;
  Index ranks_;
  DType type_;
  Model& model_;
};

}  // namespace kassay
