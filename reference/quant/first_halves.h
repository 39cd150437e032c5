// What is quantised: x itself, or what a fused op computes from it.
#pragma once

#include <functional>

#include "kassay/reference/quant/conventions.h"
#include "kassay/reference/quant/taps.h"

namespace kassay::quant {

// z for whole rows, from flat index `first` of q on. It yields the outputs of its own.
using FirstHalf = std::function<Value(Index first, Extent extent, const Sink& sink)>;

// The scene outlives the result.
FirstHalf plain_values(const Scene<Taps>& scene);
FirstHalf gated_values(const Scene<Taps>& scene, GatePoints points);
FirstHalf normalised_values(const Scene<Taps>& scene, norm::Points points);

}  // namespace kassay::quant
