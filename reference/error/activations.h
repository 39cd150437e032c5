// The activations. Each is x·Φ(x), for a gate Φ that rises from 0 to 1, and is one rule since it uses x
// twice.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kassay/reference/error/value.h"

namespace kassay {

enum class Activation : std::uint8_t { Silu, Gelu, GeluTanh, GeluQuick };

// A function, and the short cuts that a kernel may take inside it.
struct ActivationForm {
  Activation function = Activation::Silu;
  bool fast_tanh = false, rational_tanh = false, polynomial_erf = false;
  DType steps = DType::F32;  // Any step, and any constant, may be rounded to this.
  Rounding step_rounding = Rounding::NearestEven;

  [[nodiscard]] bool stepwise() const { return steps != DType::F32; }
  auto operator<=>(const ActivationForm&) const = default;
};

// NaN gives NaN, +Inf gives +Inf, and -Inf gives 0 or NaN.
Value activate(const ActivationForm& form, const Value& x);

class StepNoise;

// The same for stored inputs. A 16-bit type gets a table of all its codes, which is made once.
class Activator {
 public:
  // `with_noise`: a stepwise form gives noise too. Its steps must be in `type`.
  Activator(const ActivationForm& form, DType type, bool with_noise = false);

  // One row.
  [[nodiscard]] Value operator()(std::span<const std::byte> bits) const;

 private:
  struct Table;

  ActivationForm form_;
  DType type_;
  const Table* table_ = nullptr;
  const StepNoise* noise_ = nullptr;
};

}  // namespace kassay
