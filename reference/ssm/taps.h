// Where a known bug can change what the oracles of the family compute.
#pragma once

#include "kassay/reference/error/scan/recurrence.h"
#include "kassay/reference/op/known_bug.h"
#include "kassay/reference/ssm/batch.h"
#include "kassay/reference/ssm/layout.h"

namespace kassay::ssm {

struct Taps {
  Tap<Index, Index> group;                  // of this head
  Tap<Index> first_sequence;                // the one at whose start the state of a sequence begins: itself
  Tap<scan::Recurrence, Index> recurrence;  // before the token at this place in its sequence

  Tap<Value, const Value&> softplus;  // of this argument
  Tap<Value, Index> step;             // of this head, before its limits
  Tap<Value, Span, Index> gate, y;    // of these tokens and this head

  Tap<Value, const Chunk&, Index> delta, decay;  // of this head
  Tap<Row> exponents, entry_exponents;           // of the weights between tokens, and of the entry state's
  Tap<Index> sharing_a_decay;                    // so many elements of a state: one head's
  Tap<Value, Index> entry_state;                 // from this flat index on
  Tap<Value> scores;                             // C·B of one chunk
  Tap<Uncertain, const Matrix&> state_for_y;     // and the state before the update
};

// The group whose B and C a head uses.
inline Index group_of(const Scene<Taps>& scene, Index head) {
  return scene.taps.group(head / (scene.problem.dim("H") / scene.problem.dim("G")), head);
}

}  // namespace kassay::ssm
