#pragma once

#include "kassay/reference/ssm/taps.h"

namespace kassay::ssm {

// The five stages of the chunked scan, in the order in which they run.
Oracle cumsum_oracle(const Scene<Taps>& scene);
Oracle chunk_state_oracle(const Scene<Taps>& scene);
Oracle state_passing_oracle(const Scene<Taps>& scene);
Oracle bmm_oracle(const Scene<Taps>& scene);
Oracle chunk_scan_oracle(const Scene<Taps>& scene);

Oracle scan_oracle(const Scene<Taps>& scene);
Oracle update_oracle(const Scene<Taps>& scene);

// The decay over a whole chunk. `run` counts the heads of all chunks.
double last_decay(const Problem& problem, Index run);

}  // namespace kassay::ssm
