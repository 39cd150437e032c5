// What each part of the schedule adds to the state, on Hopper's warpgroup instructions.
//
// B is two thirds of what a head reads, so a block's two warpgroups share it: they take neighbouring heads,
// or neighbouring columns of one. Copies run two tiles ahead.
#pragma once

#include "kassay/device/kernels/ssm/panels.h"
#include "kassay/device/kernels/ssm/scan.h"

#ifdef KASSAY_TARGET_CUDA

namespace kassay::kernels::ssm::hopper {

inline constexpr int kPartGroups = kPanels;  // Each copies one panel of B.
inline constexpr int kPartStages = 3;

struct PartPanels {
  struct {
    Panel b[kPanels], x[kPartGroups];
  } stages[kPartStages];
  // Every fourth tile, each wave makes those of one of the next four.
  Decays decays[kPartGroups][2 * kWaves];
};

template <class T>
__global__ void __launch_bounds__(wgmma::block_bound(kPartGroups* kGroupThreads), 2)
    sum_parts([[maybe_unused]] Scan<T> in, [[maybe_unused]] float* factors) {
#ifdef KASSAY_HAS_WGMMA
  PartPanels& panels = wgmma::aligned_shared<PartPanels>();
  const int own = warpgroup(), across = ceil_div(static_cast<int>(in.x.shape[2]), kColumns);
  BlockDigits digits;
  const int unit = digits.next(in.x.shape[1] * across / kPartGroups) * kPartGroups + own,
            n = digits.next(ceil_div(in.b.shape[2], kRows)) * kRows;
  const int p = unit % across * kColumns, head = unit / across,
            group = head / (static_cast<int>(in.x.shape[1]) / static_cast<int>(in.b.shape[1]));
  const Index index = digits.last();
  await_earlier_kernels();
  if (index >= in.schedule->part_count) return;
  const Index begin = in.schedule->parts[index].begin, end = in.schedule->parts[index].end;

  const auto copy_tile = [&](unsigned tile) {
    if (const Index token = begin + tile * kTokens; token < end) {
      auto& to = panels.stages[tile % kPartStages];
      copy(to.x[own], in.x, {token, end, head, p});
      copy(to.b[own], in.b, {token, end, group, n + own * kSide});
    }
    commit_copies();
  };
  for (unsigned tile = 0; tile + 1 < kPartStages; ++tile) copy_tile(tile);
  HeadSteps steps(in.steps, head, end);
  const int ahead = wave_in_group() * kTokens;
  steps.fetch(begin + ahead);

  State state;
  float whole_factor = 1;
  unsigned tile = 0;
  for (Index token = begin; token < end; token += kTokens, ++tile) {
    Decays* decays = panels.decays[own] + tile % (2 * kWaves);
    const bool prepares = tile % kWaves == 0 && token + ahead < end;
    if (prepares) steps.prepare(decays[wave_in_group()], part(end, token + ahead, kTokens));
    wait_copies<kPartStages - 2>();
    wgmma::publish_shared();
    __syncthreads();
    copy_tile(tile + kPartStages - 1);
    if (prepares) steps.fetch(token + ahead + kWaves * kTokens);
    auto& now = panels.stages[tile % kPartStages];
    whole_factor *= state.start_adding<T>(now.x[own], now.b, *decays, part(end, token, kTokens));
    wgmma::finish();
    state.pin();
  }
  // Handed states are dense along N, so four lanes store a whole sector.
  const StatePlace to = state_at(in.handed, index, head, n, p);
  state.visit_runs<2>(to, part(in.b.shape[2], n, kRows), part(in.x.shape[2], p, kColumns),
                      [&](const float* pair, Index at) {
                        store_pack(static_cast<float*>(to.data) + at, Pack<float, 2>{{pair[0], pair[1]}});
                      });
  if (threadIdx.x % kGroupThreads == 0 && p == 0 && n == 0)
    factors[index * in.x.shape[1] + head] = whole_factor;
#endif
}

template <class T>
bool suits_parts(const Scan<T>& in) {
  const Index sharing_b = in.x.shape[1] / in.b.shape[1] * ceil_div(in.x.shape[2], kColumns);
  return in.b.shape[2] > kRows / 4 && sharing_b % kPartGroups == 0 && has_whole_packs(in.x) &&
         has_whole_packs(in.b) && wgmma::is_built(sum_parts<T>);
}

}  // namespace kassay::kernels::ssm::hopper

#endif
