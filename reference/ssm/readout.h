// The last step of a scan: y = (Cᵀ·S + D·x)·silu(z).
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kassay/reference/error/activations.h"
#include "kassay/reference/ssm/taps.h"

namespace kassay::ssm {

// A run of tokens of one head, a row for each.
struct HeadRows {
  Index first_token, head;
  const Matrix& x;
  const Estimate& sum;              // Cᵀ·S
  std::span<const double> sharers;  // for an op with a noise model; see Expected
};

class Readout {
 public:
  explicit Readout(const Scene<Taps>& scene);

  void expect(const HeadRows& rows, const Sink& sink) const;

 private:
  [[nodiscard]] Value read_out(const Value& sum, const Value& x, Span tokens, Index head) const;
  [[nodiscard]] Value silu_of_z(Span tokens, Index head) const;

  const Taps& tap_;
  std::vector<double> skip_;
  Index width_;
  const Tensor* z_;
  std::optional<Activator> silu_;
};

}  // namespace kassay::ssm
