// Attention for 64 rows on Hopper's warpgroup instructions. D is 576, Dv is 512, and the tensors are aligned.
//
// Tiles go round three stages of shared memory. One warpgroup keeps the queries in registers, and turns a
// tile of keys into weights. Two others each hold half of the output's columns, add the weighted values of
// the tile before, and then refill its stage.
#pragma once

#include "kassay/device/kernels/mla/hopper_loader.h"

#ifdef KASSAY_TARGET_CUDA

namespace kassay::kernels::mla::hopper {

using wgmma::Sums;

inline constexpr int kStages = 3, kSteps = kSide / 16;

// Operands of a product cannot use a thread's first 24 registers or its last two, which leaves room for
// these.
inline constexpr int kHeldSteps = kValuePanels * kSteps - 1;

// Nearly all that a block may have.
struct Tiles {
  // A tile's last panel holds no values, so its weights replace it.
  Panel stages[kStages][kPanels];
  Panel last_queries;
  wgmma::Strip unheld_queries;
  // For each row. With keys: what brings earlier sums to their weights. Otherwise: 1 / Σ of the work before.
  float factor[kStages][kSide];
  wgmma::Delivery delivery[kStages];
  ScheduleScratch schedule;
};

// A group's place in the ring of stages.
struct Turn {
  int stage = 0, parity = 0;

  __device__ void advance() {
    if (++stage == kStages) stage = 0, parity ^= 1;
  }
  // The scorer passes it when it has done with the stage.
  __device__ wgmma::Barrier<3> scored() const { return {3 + stage}; }
};

// Through a shuffle, so that the compiler knows that a wave branches as one.
__device__ __forceinline__ int uniform(int x) { return shuffle(x, 0); }

// A work with no keys has a tile too, all masked.
__device__ __forceinline__ int tile_count(const Work& work) {
  return uniform(greater(ceil_div(work.key_count, kSide), 1));
}

template <class T>
class Scorer {
 public:
  __device__ __forceinline__ Scorer(const Attention<T>& a, Tiles& shared, bool has_boxes)
      : a_(a), shared_(shared), has_boxes_(has_boxes) {
    take_queries(await_tile());
  }

  __device__ __forceinline__ void run(const Work& work) {
    for (int half = 0; half < 2; ++half) top_[half] = -INFINITY, sum_[half] = 0;
    const int tiles = tile_count(work), unmasked = uniform(a_.visible(work, 0) / kSide);
    Turn before = turn_;
    bool has_landed = false;
    for (int tile = 0; tile < tiles; ++tile) {
      // The others' product should run during our softmax, not during our product. So they get the last
      // weights late, unless the matrix unit would be idle.
      if (!has_landed) {
        before.scored().pass(tile > 0);
        await_tile();
      }
      if (!has_boxes_ || tile >= unmasked) wgmma::publish_shared();
      Sums scores = score(before, has_landed);
      if (tile >= unmasked) mask(scores, work, tile * kSide);
      before = turn_;
      turn_.advance();
      has_landed = weigh(scores, before.stage);
    }
    before.scored().pass();
    Panel* next = await_tile();
    for (int half = 0; half < 2; ++half) {
      sum_[half] = wave_sum(sum_[half], 4);
      if (lane_id() % 4 == 0)
        shared_.factor[turn_.stage][Sums::row(half)] = sum_[half] == 0 ? 0.0F : 1.0F / sum_[half];
    }
    take_queries(next);
    for (int half = 0; half < 2; ++half) {
      if (lane_id() % 4 == 0) a_.store_lse(work, Sums::row(half), top_[half], sum_[half]);
    }
  }

 private:
  __device__ __forceinline__ Panel* await_tile() const {
    shared_.delivery[turn_.stage].wait(turn_.parity);
    return shared_.stages[turn_.stage];
  }

  __device__ __forceinline__ void take_queries(Panel* tile) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) shared_.last_queries.store(step, tile[kValuePanels].load(step));
    shared_.unheld_queries.store(tile[kValuePanels - 1].load(kSteps - 1));
#pragma unroll
    for (int i = 0; i < kHeldSteps; ++i) q_[i] = tile[i / kSteps].load(i % kSteps);
    wgmma::publish_shared();
    wgmma::Barrier<1>{1}.meet();
    turn_.scored().pass();
    turn_.advance();
  }

  __device__ __forceinline__ Sums score(Turn before, bool late) const {
    const Panel* keys = shared_.stages[turn_.stage];
    Sums s{};
    s.pin();
    wgmma::begin();
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      if (panel == kPanels - 1) before.scored().pass(late);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const std::uint64_t b = keys[panel].columns(step);
        if (const int i = panel * kSteps + step; i < kHeldSteps) {
          wgmma::add_product_by_columns<T>(s, q_[i], b);
        } else {
          wgmma::add_product<T>(
              s, i == kHeldSteps ? shared_.unheld_queries.columns() : shared_.last_queries.columns(step), b);
        }
      }
    }
    wgmma::finish();  // The whole group's, so the weights may replace the last panel.
    s.pin();
    for (float& value : s.x) value *= a_.scale_log2;
    return s;
  }

  __device__ __forceinline__ void mask(Sums& s, const Work& work, int first) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int visible = a_.visible(work, Sums::row(half)) - first - Sums::column(0);
#pragma unroll
      for (int i = 0; i < Sums::kSize; ++i) {
        if (Sums::half(i) == half && i / 4 * 8 + i % 2 >= visible) s.x[i] = -INFINITY;
      }
    }
  }

  // Tells the others what brings earlier sums to the new tops. A top stays until a weight would pass
  // 2^kSlack, which saves most rescaling.
  __device__ __forceinline__ void raise_tops(const Sums& s, int stage) {
    constexpr float kSlack = 2;
    float highest[2] = {s.x[0], s.x[2]}, factor[2] = {1, 1};
#pragma unroll
    for (int i = 0; i < Sums::kSize; ++i) highest[Sums::half(i)] = fmaxf(highest[Sums::half(i)], s.x[i]);
    if (__any_sync(~0U, !(highest[0] - top_[0] <= kSlack && highest[1] - top_[1] <= kSlack))) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        // By each row's own scores: a row past the last may hold anything.
        const float high = wave_max(fmaxf(highest[half], top_[half]), 4);
        const float top = high - top_[half] <= kSlack ? top_[half] : high;
        factor[half] = fast_exp2(top_[half] - base_of(top));
        top_[half] = top;
        sum_[half] *= factor[half];
      }
    }
    if (lane_id() % 4 < 2)
      shared_.factor[stage][Sums::row(lane_id() % 2)] = lane_id() % 2 == 0 ? factor[0] : factor[1];
  }

  // Returns whether the next tile has landed.
  __device__ __forceinline__ bool weigh(const Sums& s, int stage) {
    raise_tops(s, stage);
    bool has_landed = false;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      if (step == kSteps - 1) has_landed = shared_.delivery[turn_.stage].has_landed(turn_.parity);
      Pack<float, 8> weights;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        weights.x[i] = fast_exp2(s.x[8 * step + i] - base_of(top_[Sums::half(i)]));
        sum_[Sums::half(i)] += weights.x[i];
      }
      shared_.stages[stage][kValuePanels].store(step, bit_cast<uint4>(from_float<T>(weights)));
    }
    wgmma::publish_shared();
    return __all_sync(~0U, has_landed);
  }

  const Attention<T>& a_;
  Tiles& shared_;
  bool has_boxes_;
  Turn turn_;
  uint4 q_[kHeldSteps];
  // For each of a thread's rows. Scores are in base 2, and sums over this thread's keys.
  float top_[2], sum_[2];
};

template <class T>
class Adder {
 public:
  __device__ __forceinline__ Adder(const Attention<T>& a, Tiles& shared, const Loader<T>& loader, int group)
      : a_(a), shared_(shared), loader_(loader), group_(group) {
    loader_.open(shared.schedule.first, shared.stages[0], shared.delivery[0]);
    turn_.advance();
#pragma unroll 1
    for (int i = 1; i <= kStages; ++i) {
      if (i == kStages) turn_.scored().meet();
      refill();
    }
  }

  __device__ __forceinline__ void run(const Work& work) {
    wgmma::WideSums out{};
    for (int tiles = tile_count(work); tiles > 0; --tiles) {
      const Panel* tile = shared_.stages[uniform(turn_.stage)];
      const Pack<float, 2> factor = await_factors();
      if (!__all_sync(~0U, factor.x[0] == 1.0F && factor.x[1] == 1.0F)) {
#pragma unroll
        for (int i = 0; i < out.kSize; ++i) out.x[i] *= factor.x[Sums::half(i)];
      }
      add_values(out, tile);
      all_adders().meet();
      refill();
    }
    const Pack<float, 2> reciprocal = await_factors();
    all_adders().meet();
    refill();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const RowPlace to = a_.result(work, Sums::row(half));
      const bool wanted = Sums::row(half) < work.rows;
      if (!__any_sync(~0U, wanted)) break;
      if (__all_sync(~0U, to.dtype == KASSAY_F32)) {
        store(out, half, reciprocal.x[half], static_cast<float*>(to.data) + to.offset, wanted);
      } else {
        store(out, half, reciprocal.x[half], static_cast<T*>(to.data) + to.offset, wanted);
      }
    }
  }

 private:
  __device__ static wgmma::Barrier<2> all_adders() { return {2}; }

  __device__ __forceinline__ Pack<float, 2> await_factors() const {
    turn_.scored().meet();
    return {{shared_.factor[turn_.stage][Sums::row(0)], shared_.factor[turn_.stage][Sums::row(1)]}};
  }

  __device__ __forceinline__ void refill() {
    loader_.fill(shared_.stages[turn_.stage], shared_.delivery[turn_.stage]);
    turn_.advance();
  }

  __device__ __forceinline__ void add_values(wgmma::WideSums& out, const Panel* tile) const {
    out.pin();
    wgmma::begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      wgmma::add_product<T>(out, tile[kValuePanels].columns(step),
                            tile[group_ * kValuePanels / 2].rows(step));
    wgmma::finish();
    out.pin();
  }

  // Of lanes that are `distance` apart, the lower gets both lefts, and the upper both rights.
  template <class Stored, int kCount>
  __device__ __forceinline__ static Pack<Stored, 2 * kCount> trade(Pack<Stored, kCount> left,
                                                                   Pack<Stored, kCount> right, int distance) {
    constexpr int kWords = sizeof(left) / sizeof(unsigned);
    // Given ?:, the compiler would part the lower lanes from the upper ones, shuffles and all.
    const unsigned own = (lane_id() & distance) == 0 ? 0x3210 : 0x7654;
    const auto lefts = bit_cast<Pack<unsigned, kWords>>(left),
               rights = bit_cast<Pack<unsigned, kWords>>(right);
    Pack<unsigned, 2 * kWords> both;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const unsigned theirs = __shfl_xor_sync(~0U, __byte_perm(rights.x[i], lefts.x[i], own), distance);
      both.x[i] = __byte_perm(lefts.x[i], theirs, own);
      both.x[kWords + i] = __byte_perm(theirs, rights.x[i], own);
    }
    return bit_cast<Pack<Stored, 2 * kCount>>(both);
  }

  // Lanes trade columns until each has 16 bytes.
  template <class Stored>
  __device__ __forceinline__ void store(const wgmma::WideSums& out, int half, float factor, Stored* row,
                                        bool wanted) const {
    constexpr bool kWide = std::is_same_v<Stored, float>;
    const auto two = [&](int i) {
      const Pack<float, 2> values{{out.x[i] * factor, out.x[i + 1] * factor}};
      if constexpr (kWide) {
        return values;
      } else {
        return from_float<Stored>(values);
      }
    };
    const auto four = [&](int i) { return trade(two(i), two(i + 4), 1); };
    row += group_ * kValuePanels / 2 * kSide + (lane_id() & 1) * 8 + (lane_id() & 2) * (kWide ? 2 : 8);
#pragma unroll
    for (int i = 2 * half; i < out.kSize; i += kWide ? 8 : 16) {
      Pack<Stored> pack;
      if constexpr (kWide) {
        pack = four(i);
      } else {
        pack = trade(four(i), four(i + 8), 2);
      }
      // Partial results will be read again. The rest should not push the keys that lanes share out of the
      // cache.
      auto* to = reinterpret_cast<uint4*>(row + i / 8 * 16);
      if (wanted) kWide ? __stcg(to, bit_cast<uint4>(pack)) : __stcs(to, bit_cast<uint4>(pack));
    }
  }

  const Attention<T>& a_;
  Tiles& shared_;
  Loader<T> loader_;
  Turn turn_;
  int group_;
};

inline constexpr int kThreads = 3 * kGroupThreads;

template <class T>
__global__ void __launch_bounds__(wgmma::block_bound(kThreads), 1)
    attend([[maybe_unused]] Attention<T> a, [[maybe_unused]] Schedule schedule,
           [[maybe_unused]] const __grid_constant__ Sources sources) {
#ifdef KASSAY_HAS_WGMMA
  extern __shared__ __align__(1024) uint4 aligned_memory[];
  Tiles& shared = *reinterpret_cast<Tiles*>(aligned_memory);
  if (threadIdx.x < kStages) shared.delivery[threadIdx.x].expect_from(kLoaderThreads);
  if (threadIdx.x == 0) sources.queries.prefetch_description(), sources.keys.prefetch_description();
  prefetch_tables(a, schedule);
  if (threadIdx.x == kThreads - 1) prefetch_queries(a, sources);
  await_earlier_kernels();
  if (threadIdx.x == kThreads - 1) prefetch_keys(a, sources);
  const WorkList found = list_work<kThreads>(schedule, shared.schedule),
                 list{uniform(found.begin), uniform(found.end)};
  if (list.begin >= list.end) return;
  // Each thread starts with 168 registers.
  if (const int group = uniform(int(threadIdx.x) / kGroupThreads); group < 2) {
    wgmma::give_up_registers<160>();
    Adder<T> adder(a, shared, {a, sources, schedule.works, list}, group);
    for (int i = list.begin; i < list.end; ++i) adder.run(schedule.works[i]);
  } else {
    wgmma::take_registers<184>();
    Scorer<T> scorer(a, shared, sources.keys.usable());
    for (int i = list.begin; i < list.end; ++i) scorer.run(schedule.works[i]);
  }
#endif
}

template <class T>
kassay_status start(const kassay_call* call, std::int64_t blocks, const Attention<T>& a,
                    const Schedule& schedule) {
  // Neighbouring lanes read the same keys.
  const bool pairs = schedule.cuts != nullptr && schedule.lanes.value() % 2 == 0;
  const Sources sources = sources_for(a, schedule);
  return pairs ? launch_overlapped<2>(call, attend<T>, blocks, kThreads, sizeof(Tiles), a, schedule, sources)
               : launch_overlapped(call, attend<T>, blocks, kThreads, sizeof(Tiles), a, schedule, sources);
}

}  // namespace kassay::kernels::mla::hopper

#endif
