// The whole scan, a chunk at a time, and the single-token update.
#include "kernel.h"

namespace kassay::detection::ssm {
namespace {

// Tokens `first` up to `end` of a chunk that begins at `start`, which on one grid may be in an earlier
// sequence.
void scan_chunk(const Kernel& k, const kassay_call* call, Index start, Index first, Index end, Index h,
                Floats& state) {
  const Array x(call, "x"), b(call, "B"), c(call, "C");
  const Index g = k.group(x, b, h), n = b.shape[2], p = x.shape[2], count = end - first,
              skipped = first - start;
  const Floats steps = k.step_sizes(call, start, end - start, h), sums = k.cumulative_decay(call, steps, h);
  const float *d = &steps[skipped], *a = &sums[skipped], origin = skipped > 0 ? a[-1] : 0;
  const Floats b_rows = rows(b, first, count, g), c_rows = rows(c, first, count, g),
               columns = transposed(rows(x, first, count, h), count);

  Floats entry = state, y(p), mixing(count), weights(count);
  for (float& value : entry) value = k.operand(x.dtype, value);
  for (Index i = 0; i < count; ++i) {
    for (Index j = 0; j <= i; ++j) {
      const float score = k.dot(&c_rows[i * n], &b_rows[j * n], n);
      mixing[j] = k.operand(x.dtype,
                            (k.scores_in_t ? k.operand(x.dtype, score) : score) * k.decay(a[i], a[j]) * d[j]);
    }
    const float carried = k.decay(a[i], origin);
    for (Index e = 0; e < p; ++e)
      y[e] =
          k.dot(mixing.data(), &columns[e * count], i + 1, carried * k.dot(&c_rows[i * n], &entry[e * n], n));
    k.read_out(call, first + i, h, y);
    weights[i] = k.decay(a[count - 1], a[i]) * d[i];
  }
  const Floats added = k.chunk_state(x.dtype, b_rows, columns, weights);
  const float factor = k.decay(a[count - 1], origin);
  for (Index i = 0; i < n * p; ++i) state[i] = factor * state[i] + added[i];
}

// Gives C_tᵀ·S_t.
Floats scan_token(const Kernel& k, const kassay_call* call, Index token, Index h, Floats& state) {
  const Array x(call, "x"), b(call, "B");
  const Index g = k.group(x, b, h), n = b.shape[2];
  const Floats d = k.step_sizes(call, token, 1, h), x_row = rows(x, token, 1, h),
               b_row = rows(b, token, 1, g), c_row = rows({call, "C"}, token, 1, g);
  const float factor = k.exp(k.cumulative_decay(call, d, h)[0]);
  Floats y(x_row.size());
  for (Index e = 0; e < std::ssize(y); ++e) {
    float* column = &state[e * n];
    if (k.bug == Bug::StaleState) y[e] = k.dot(c_row.data(), column, n);
    for (Index i = 0; i < n; ++i) {
      column[i] = k.fused ? std::fma(b_row[i] * d[0], x_row[e], factor * column[i])
                          : factor * column[i] + b_row[i] * (d[0] * x_row[e]);
    }
    if (k.bug != Bug::StaleState) y[e] = k.dot(c_row.data(), column, n);
  }
  return y;
}

}  // namespace

void run_scan(const Kernel& k, const kassay_call* call) {
  const Array bounds(call, "cu_seqlens"), final = k.states(call, "final_state");
  const Array initial = k.states(call, k.bug == Bug::InitialIgnored ? "" : "initial_state");
  const auto asked = static_cast<Index>(parameter(call, "chunk")),
             q = k.chunk == 0 ? asked : std::min(k.chunk, asked);
  for (Index h = 0; h < final.shape[1]; ++h) {
    Floats state;
    for (Index b = 0; b < final.shape[0]; ++b) {
      if (k.bug != Bug::Leaks || b == 0) state = load_state(initial, b, h, final.shape[2], final.shape[3]);
      const Index first = bounds.integer(b), end = bounds.integer(b + 1);
      for (Index start = k.one_grid ? first / q * q : first; start < end && first < end; start += q) {
        if (k.bug == Bug::Dropped && start > first) state.assign(state.size(), 0);
        if (q == 1) {
          k.read_out(call, start, h, scan_token(k, call, start, h, state));
        } else {
          scan_chunk(k, call, start, std::max(start, first), std::min(start + q, end), h, state);
        }
      }
      store_state(final, b, h, state, k.round);
    }
  }
}

void run_update(const Kernel& k, const kassay_call* call) {
  const Array y(call, "y"), slots(call, "slot_mapping"), before = k.states(call, "state"),
                                                         after = k.states(call, "state_out");
  for (Index b = 0; b < y.shape[0]; ++b) {
    const Index slot = slots ? slots.integer(b) : b;
    for (Index h = 0; h < y.shape[1]; ++h) {
      if (slot < 0) {
        for (Index p = 0; p < y.shape[2] && k.bug != Bug::IdleRowsSkipped; ++p) y.store(y.offset(b, h, p), 0);
        continue;
      }
      Floats state = load_state(before, slot, h, before.shape[2], before.shape[3]);
      k.read_out(call, b, h, scan_token(k, call, b, h, state));
      store_state(after, slot, h, state, k.round);
    }
  }
}

}  // namespace kassay::detection::ssm
