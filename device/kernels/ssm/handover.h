// The state at each cut of the schedule, found before the scan: what each part adds, all parts side by side,
// and then the running sum along them. No block waits for another.
#pragma once

#include "kassay/device/kernels/ssm/handover_hopper.h"
#include "kassay/device/kernels/ssm/scan.h"

namespace kassay::kernels::ssm {

// The scan's recurrence from a state of zero, with no y. It copies a tile while it works on the one before.
template <class T>
__global__ void __launch_bounds__(kThreads, kAmd ? 2 : 4) sum_parts(Scan<T> in, float* factors) {
  Terms<T>* terms = dynamic_shared<Terms<T>>();
  BlockDigits digits;
  const int p = digits.next(ceil_div(in.x.shape[2], kColumns)) * kColumns,
            n = digits.next(ceil_div(in.b.shape[2], kRows)) * kRows;
  const int head = digits.next(in.x.shape[1]), group = head / static_cast<int>(in.x.shape[1] / in.b.shape[1]);
  const Index index = digits.last();
  await_earlier_kernels();
  if (index >= in.schedule->part_count) return;
  const Index begin = in.schedule->parts[index].begin, end = in.schedule->parts[index].end;

  Fill fill{0, part(in.b.shape[2], n, kRows), part(in.x.shape[2], p, kColumns)};
  Sums state[kRowTiles]{};
  float whole_factor = 1;
  HeadSteps steps(in.steps, head, end);
  if (wave_id() == 0) steps.fetch(begin);
  int turn = 0;
  for (Index token = begin; token < end + kTokens; token += kTokens, turn ^= 1) {
    Terms<T>& next = terms[turn];
    const Terms<T>& now = terms[turn ^ 1];
    const int tokens = part(end, token, kTokens);
    if (tokens > 0) {
      fetch<kRows>(next.b, in.b.at(token, group) + n, in.b.stride[0], tokens, fill.rows);
      fetch<kColumns>(next.x, in.x.at(token, head) + p, in.x.stride[0], tokens, fill.columns);
      if (wave_id() == 0) {
        steps.prepare(next.decays, tokens);
        steps.fetch(token + kTokens);
      }
    }
    if (fill.tokens > 0 && fill.has_wave()) {
      const float factor = fast_exp(now.decays.decay[fill.tokens - 1]);
      whole_factor *= factor;
#pragma unroll
      for (Sums& sums : state) {
#pragma unroll
        for (float& value : sums.x) value *= factor;
      }
      with_fill(fill, [&](Fill known) { add_to_state(state, now, known); });
    }
    fill.tokens = tokens;
    finish_fetches();
  }
  const StatePlace to = state_at(in.handed, index, head, n, p);
  visit_state(state, to, fill, [&](float value, Index at) { static_cast<float*>(to.data)[at] = value; });
  if (threadIdx.x == 0 && p == 0 && n == 0) factors[index * in.x.shape[1] + head] = whole_factor;
}

inline constexpr int kCarryThreads = 256;

// Turns what each part adds into the state at its end. A thread loads several before it uses the first.
template <class T>
__global__ void __launch_bounds__(kCarryThreads) carry_over_parts(Scan<T> in, const float* factors) {
  constexpr int kAhead = 8;
  await_earlier_kernels();
  const int count = in.schedule->part_count;
  const auto rows = static_cast<unsigned>(in.b.shape[2]), columns = static_cast<unsigned>(in.x.shape[2]);
  const Index size = in.handed.stride[0];
  for (unsigned at = blockIdx.x * kCarryThreads + threadIdx.x; count > 0 && at < size;
       at += gridDim.x * kCarryThreads) {
    const unsigned n = at % rows, p = at / rows % columns, head = at / rows / columns;
    float* states = static_cast<float*>(in.handed.data) + at;
    float state = 0;
    for (int first = 0; first < count; first += kAhead) {
      float added[kAhead], factor[kAhead];
      int opens[kAhead];
#pragma unroll
      for (int k = 0; k < kAhead; ++k) {
        const int index = lesser(first + k, count - 1);
        added[k] = states[index * size];
        factor[k] = factors[index * in.x.shape[1] + head];
        opens[k] = in.schedule->parts[index].opens;
      }
#pragma unroll
      for (int k = 0; k < kAhead; ++k) {
        if (first + k >= count) continue;
        if (opens[k] >= 0) state = in.initial.load(0, opens[k], head, n, p);
        state = fmaf(factor[k], state, added[k]);
        states[(first + k) * size] = state;
      }
    }
  }
}

template <class T>
kassay_status launch_sums(const kassay_call* call, const Scan<T>& in, float* factors) {
  const Index blocks =
      in.listed * in.x.shape[1] * ceil_div(in.b.shape[2], kRows) * ceil_div(in.x.shape[2], kColumns);
#ifdef KASSAY_TARGET_CUDA
  if (hopper::suits_parts(in)) {
    return launch_overlapped(call, hopper::sum_parts<T>, blocks / hopper::kPartGroups,
                             hopper::kPartGroups * kThreads, wgmma::shared_bytes_for<hopper::PartPanels>(),
                             in, factors);
  }
#endif
  return launch_overlapped(call, sum_parts<T>, blocks, kThreads, 2 * sizeof(Terms<T>), in, factors);
}

template <class T>
kassay_status launch_handover(const kassay_call* call, const Scan<T>& in, float* factors) {
  const kassay_status status = launch_sums(call, in, factors);
  if (status != KASSAY_OK) return status;
  return launch_overlapped(call, carry_over_parts<T>,
                           lesser(ceil_div(in.handed.stride[0], kCarryThreads), 4 * multiprocessor_count()),
                           kCarryThreads, 0, in, factors);
}

}  // namespace kassay::kernels::ssm
