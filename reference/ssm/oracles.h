#pragma once

#include "kassay/reference/op/problem.h"

namespace kassay::ssm {

// The five stages of the chunked scan, in the order in which they run.
Oracle cumsum_oracle(const Problem& problem, const Variant& variant);
Oracle chunk_state_oracle(const Problem& problem, const Variant& variant);
Oracle state_passing_oracle(const Problem& problem, const Variant& variant);
Oracle bmm_oracle(const Problem& problem, const Variant& variant);
Oracle chunk_scan_oracle(const Problem& problem, const Variant& variant);

Oracle scan_oracle(const Problem& problem, const Variant& variant);
Oracle update_oracle(const Problem& problem, const Variant& variant);

// From an object with blocks() and expect(block, sink).
template <class Blocks>
Oracle as_oracle(const Blocks& blocks) {
  return {blocks.blocks(), [blocks](Index block, const Sink& sink) { blocks.expect(block, sink); }};
}

}  // namespace kassay::ssm
