// Fills the stages of the Hopper kernel, in order: for each work its queries and then its tiles of keys, and
// at the end a stage with nothing. The copy engine brings whole tiles that lie in one page; threads copy the
// rest.
#pragma once

#include "kassay/device/kernels/boxes.h"
#include "kassay/device/kernels/mla/schedule.h"

#ifdef KASSAY_TARGET_CUDA

namespace kassay::kernels::mla::hopper {

using wgmma::kGroupThreads;
using wgmma::kSide;
using wgmma::Panel;

inline constexpr int kValuePanels = 8, kPanels = kValuePanels + 1;
inline constexpr int kLoaderThreads = 2 * kGroupThreads;

struct Sources {
  wgmma::Boxes queries, keys;
  bool keys_once;  // Unless many rows come back to them, as a long prompt's do.
};

template <class T>
Sources sources_for(const Attention<T>& a, const Schedule& s) {
  Sources sources{{}, {}, s.cuts != nullptr};
  const std::int64_t rows = a.q.shape[0] * a.q.shape[1];
  // With few rows, a box would mostly hold other sequences' queries.
  if (rows >= kSide * s.last_page_lens.shape[0] && a.q.stride[0] == a.q.shape[1] * a.q.stride[1])
    sources.queries = {a.q.data, kPanels, rows, a.q.stride[1], 1, rows * a.q.stride[1]};
  if (s.page_size % kSide == 0 && s.tile.value() % kSide == 0)
    sources.keys = {a.kv.data, kPanels, s.page_size, a.kv.stride[1], a.kv.shape[0], a.kv.stride[0]};
  return sources;
}

// Memory would be idle while the blocks make their lists. So one thread of each fetches a box of queries and
// one of keys, for whichever block will need them. In a small batch that is all there are.
template <class T>
__device__ __forceinline__ void prefetch_queries(const Attention<T>& a, const Sources& sources) {
  const std::int64_t first = std::int64_t{blockIdx.x} * kSide;
  if (sources.queries.usable() && first + kSide <= a.q.shape[0] * a.q.shape[1])
    sources.queries.prefetch(0, int(first));
}

template <class T>
__device__ __forceinline__ void prefetch_keys(const Attention<T>& a, const Sources& sources) {
  const int first = int(blockIdx.x) * kSide, entry = a.page_size.quotient(first);
  if (!sources.keys.usable() || !sources.keys_once || entry >= a.page_indices.shape[0]) return;
  // A table that is sized for a graph may end in anything.
  if (const int page = *a.page_indices.at(entry); page >= 0 && page < a.kv.shape[0])
    sources.keys.prefetch(page, a.page_size.remainder(first));
}

template <class T>
class Loader {
 public:
  __device__ __forceinline__ Loader(const Attention<T>& a, const Sources& sources, const Work* works,
                                    WorkList list)
      : a_(a), sources_(sources), works_(works), left_(list) {}

  __device__ __forceinline__ void fill(Panel* stage, wgmma::Delivery& delivery) {
    // Most turns are between two boxes, where the other waves have nothing to do.
    if (threadIdx.x >= kWaveSize && first_ != kQueries && sources_.keys.usable() &&
        first_ + 2 * kSide <= key_count_) {
      first_ += kSide;
      return delivery.send_none();
    }
    if (first_ != kQueries) {
      fill_keys(stage, delivery);
      advance();
    } else if (left_.begin < left_.end) {
      open(works_[left_.begin], stage, delivery);
    } else if (left_.begin++ == left_.end) {
      delivery.send_none();
    }
  }

  // As fill, at the start of this work.
  __device__ __forceinline__ void open(const Work& work, Panel* stage, wgmma::Delivery& delivery) {
    key_count_ = work.key_count;
    first_key_ = work.keys.first;
    first_entry_ = work.first_entry;
    fill_queries(work, stage, delivery);
    first_ = 0;
    find_pages();
  }

 private:
  static constexpr int kQueries = -kSide, kPasses = kSide * 8 / kLoaderThreads;

  // Eight threads take a row.
  __device__ static int row(int pass) { return pass * (kLoaderThreads / 8) + int(threadIdx.x) / 8; }

  // One that is not valid is all zeros: 0 · NaN would leak.
  __device__ __forceinline__ static void copy_row(Panel* stage, int pass, const T* from, bool valid) {
    const int pack = int(threadIdx.x % 8);
    from += pack * 8;
    asm("" : "+l"(from));  // Or the compiler keeps each panel's offset in a register.
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel)
      copy_async(stage[panel].at(row(pass), pack), from + panel * kSide, valid);
  }

  __device__ __forceinline__ void advance() {
    first_ += kSide;
    if (first_ < key_count_) return find_pages();
    first_ = kQueries;
    ++left_.begin;
  }

  __device__ __forceinline__ void fill_queries(const Work& work, Panel* stage, wgmma::Delivery& delivery) {
    if (!sources_.queries.usable()) {
#pragma unroll 1
      for (int pass = 0; pass < kPasses; ++pass)
        copy_row(stage, pass, a_.query(work, row(pass)), row(pass) < work.rows);
      return delivery.send_copies();
    }
    if (threadIdx.x == 0) {
      delivery.add_bytes(kPanels * sizeof(Panel));
      sources_.queries.copy(stage, 0, work.first_row, delivery, true);
    }
    delivery.send_none();
  }

  __device__ bool is_box() const { return sources_.keys.usable() && first_ + kSide <= key_count_; }

  __device__ __forceinline__ void fill_keys(Panel* stage, wgmma::Delivery& delivery) {
    if (!is_box()) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass)
        copy_row(stage, pass, a_.kv.at(places_[pass].page, places_[pass].slot),
                 first_ + row(pass) < key_count_);
      return delivery.send_copies();
    }
    if (threadIdx.x == 0) {
      delivery.add_bytes(kPanels * sizeof(Panel));
      sources_.keys.copy(stage, places_[0].page, places_[0].slot, delivery, sources_.keys_once);
    }
    delivery.send_none();
  }

  // A tile ahead of the copy, so that the copy does not wait for the page table.
  __device__ __forceinline__ void find_pages() {
    if (is_box()) {
      if (threadIdx.x == 0) places_[0] = a_.find_key(first_entry_, first_key_, first_);
      return;
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (first_ + row(pass) < key_count_)
        places_[pass] = a_.find_key(first_entry_, first_key_, first_ + row(pass));
    }
  }

  const Attention<T>& a_;
  const Sources& sources_;
  const Work* works_;
  WorkList left_;
  int key_count_ = 0, first_key_ = 0, first_entry_ = 0;  // of the first of those works
  int first_ = kQueries;                                 // among its keys, of the next tile
  KeyPlace places_[kPasses] = {};
};

}  // namespace kassay::kernels::mla::hopper

#endif
