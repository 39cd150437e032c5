// Sizes that are too many to cross with everything, each in the plain layout that takes a kernel's fast path.
#pragma once

#include "kassay/reference/cases/case_builder.h"

namespace kassay {

// Adds a crossed case for every choice of one level from each group of `each`. It also takes one level from
// each group of `in_turn`: the one that has met the others least.
// Besides settings, a level may hold T ("bf16"), the other dtypes ("-e4m3fn") and a pattern ("/needle"), all
// between commas. Call this after the op's own cases, which keep their tags if their ids come up again.
void sweep(CaseList& list, const std::vector<Axis::Group>& each,
           const std::vector<Axis::Group>& in_turn = {});

// The types that models are served in.
inline Axis::Group halves() { return {"bf16", "f16"}; }

}  // namespace kassay
