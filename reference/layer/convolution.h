// The oracle of causal_conv1d.
#pragma once

#include "kassay/reference/error/value.h"
#include "kassay/reference/op/known_bug.h"

namespace kassay::layer {

// One input of a sequence. Offsets under 0 count back into its initial state, and past that are zeros.
struct Moment {
  Index sequence, offset;
};

struct ConvolutionTaps {
  Tap<Moment> seen;         // by an element of y
  Tap<Moment, Index> kept;  // in this slot of final_state
  Tap<Value> y;
};

// A state is [batch, C, S], unless its shape can only be [batch, S, C].
struct StateShape {
  explicit StateShape(const Problem& problem);

  // Within one sequence's state.
  [[nodiscard]] Index offset(Index channel, Index slot) const {
    return transposed ? slot * channels + channel : channel * slots + slot;
  }

  Index channels;
  bool transposed;
  Index slots;
};

// The sequence that holds a token, given cu_seqlens. Past the last one it is their number.
Index sequence_of(const std::vector<Index>& bounds, Index token);

Oracle make_convolution_oracle(const Scene<ConvolutionTaps>& scene);

}  // namespace kassay::layer
