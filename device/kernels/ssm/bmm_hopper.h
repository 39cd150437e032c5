// CB_ij = C_i·B_j on Hopper's warpgroup instructions, for N up to 128 and rows of whole, aligned packs.
//
// Memory is the limit, so a block asks for all its operands at once, and another block stores meanwhile. Each
// warpgroup takes 64 rows, 64 columns at a time.
#pragma once

#include "kassay/device/kernels/ssm/panels.h"

#ifdef KASSAY_TARGET_CUDA

namespace kassay::kernels::ssm::hopper {

inline constexpr int kBmmGroups = 2, kBmmTiles = 4;
inline constexpr int kBmmHeight = kBmmGroups * kSide, kBmmWidth = kBmmTiles * kSide;

// Two of these fill a multiprocessor's shared memory exactly.
struct BmmPanels {
  Panel c[kBmmGroups][kPanels], b[kBmmTiles][kPanels], staged[kBmmGroups];
};

// One chunk of CB as [i, group, j].
template <class Element>
__host__ __device__ View<Element, 3> chunk_rows(const Floats<4>& out, Index chunk) {
  return {static_cast<Element*>(out.data) + out.offset(chunk),
          {out.shape[2], out.shape[1], out.shape[3]},
          {out.stride[2], out.stride[1], 1}};
}

// Four lanes have a whole sector of a row, so floats need not go through shared memory.
__device__ __forceinline__ void store_f32(const Sums& sums, const View<float, 3>& rows, Corner corner) {
  const int height = part(corner.end, corner.token, kSide), width = part(rows.shape[2], corner.first, kSide);
  float* own = rows.at(corner.token + Sums::row(0), corner.middle) + corner.first + Sums::column(0);
#pragma unroll
  for (int i = 0; i < Sums::kSize; i += 2) {
    const int half = Sums::half(i), column = i / 4 * 8;
    if (Sums::row(half) < height && column < width)
      store_pack(own + 8 * half * rows.stride[0] + column, Pack<float, 2>{{sums.x[i], sums.x[i + 1]}});
  }
}

template <class T>
__global__ void __launch_bounds__(wgmma::block_bound(kBmmGroups* kGroupThreads), 2)
    chunk_bmm([[maybe_unused]] Batch batch, [[maybe_unused]] View<const T, 3> b,
              [[maybe_unused]] View<const T, 3> c, [[maybe_unused]] Floats<4> out) {
#ifdef KASSAY_HAS_WGMMA
  BmmPanels& panels = wgmma::aligned_shared<BmmPanels>();
  BlockDigits digits;
  const int top = digits.next(ceil_div(batch.chunk, kBmmHeight)) * kBmmHeight,
            left = digits.next(ceil_div(batch.chunk, kBmmWidth)) * kBmmWidth;
  const int group = digits.next(b.shape[1]), own = warpgroup(), i = top + own * kSide;
  const Index chunk = digits.last();
  batch.prefetch_lengths();
  await_earlier_kernels();
  const Run run = batch.tokens_of(chunk);
  if (run.length <= greater(top, left)) return;

  const auto copy_tile = [&](Panel(&to)[kPanels], const View<const T, 3>& from, int first) {
#pragma unroll
    for (int k = 0; k < kPanels; ++k)
      copy(to[k], from, {run.first_token + first, run.first_token + run.length, group, k * kSide});
  };
  const int tiles = ceil_div(part(run.length, left, kBmmWidth), kSide);
  copy_tile(panels.c[own], c, i);
#pragma unroll 1
  for (int tile = own; tile < tiles; tile += kBmmGroups) copy_tile(panels.b[tile], b, left + tile * kSide);
  commit_copies();
  wait_copies();
  wgmma::publish_shared();
  __syncthreads();
  if (run.length <= i) return;

#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    Sums sums = start_scores<T>(panels.c[own], panels.b[tile]);
    wgmma::wait();
    sums.pin();
    const Corner corner{i, run.length, group, left + tile * kSide};
    if (out.dtype == KASSAY_F32) {
      store_f32(sums, chunk_rows<float>(out, chunk), corner);
    } else {
      sync_wave();
      stage<T>(panels.staged[own], sums);
      store_own_rows<false>(panels.staged[own], chunk_rows<T>(out, chunk), corner);
    }
  }
#endif
}

// A short chunk would leave most of a block idle.
template <class T>
bool suits_bmm(const Batch& batch, const View<const T, 3>& b, const View<const T, 3>& c,
               const Floats<4>& out) {
  return batch.chunk > kSide && b.shape[2] <= kRows && has_whole_packs(b) && has_whole_packs(c) &&
         has_whole_packs(chunk_rows<T>(out, 0)) && out.stride[0] % kPack == 0 &&
         wgmma::is_built(chunk_bmm<T>);
}

template <class T>
kassay_status launch_bmm(const kassay_call* call, const Batch& batch, const View<const T, 3>& b,
                         const View<const T, 3>& c, const Floats<4>& out) {
  const Index blocks =
      batch.chunks * b.shape[1] * ceil_div(batch.chunk, kBmmHeight) * ceil_div(batch.chunk, kBmmWidth);
  return launch_overlapped(call, chunk_bmm<T>, blocks, kBmmGroups * kGroupThreads,
                           wgmma::shared_bytes_for<BmmPanels>(), batch, b, c, out);
}

}  // namespace kassay::kernels::ssm::hopper

#endif
