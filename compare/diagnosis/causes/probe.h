// Holds a hypothesis against a failing output, cheaply if it is false.
#pragma once

#include <cstdint>
#include <vector>

#include "kassay/compare/diagnosis/survey.h"

namespace kassay::diagnosis {

// Enough to weigh a hypothesis on. It must still pass on all.
inline constexpr std::size_t kMostBlocks = 64;

enum class Fit : std::uint8_t {
  None,
  Blind,   // The output passes, because the hypothesis leaves it unjudged.
  Chance,  // The output passes, but too little of it was wrong for that to mean much.
  Loose,   // It passes, but so would the right answer: the hypothesis only widens the bound.
  Sharp    // The hypothesis predicts the wrong values.
};

struct Outcome {
  Fit fit = Fit::None;
  Variant variant;
};

// What a probe does after a variant whose errors are gross.
enum class FarOff : std::uint8_t { GivesUp, TriesNext };

// The best fit under any of `variants`, which must differ only in how they round. `problem` and `observed`
// are the failure's own or altered copies; one that the oracle refuses does not fit.
Outcome probe(const Failure& failure, const Problem& problem, const Observed& observed,
              const std::vector<Variant>& variants, FarOff if_far_off = FarOff::GivesUp);

}  // namespace kassay::diagnosis
