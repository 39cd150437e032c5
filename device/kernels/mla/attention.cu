// mla_decode, mla_prefill and mla_decode_split: the choice of a kernel and of its schedule.
#include "kassay/device/kernels/mla/attention.h"

#include <vector>

#include "kassay/device/kernels/mla/hopper.h"
#include "kassay/device/kernels/mla/schedule.h"

namespace kassay::kernels::mla {
namespace {

// Few rows are bound by memory, and two such blocks share a multiprocessor. Many are bound by the matrix
// unit, and use each fragment of the keys twice and each tile four times.
template <class T>
using NarrowBlock = AttentionBlock<T, 1, 1, true>;
template <class T>
using WideBlock = AttentionBlock<T, 2, 2, true>;
template <class T>
using GeneralBlock = AttentionBlock<T, 1, 1, false>;

template <class Block, class T>
__global__ void __launch_bounds__(Block::kThreads) attend(Attention<T> a, Schedule schedule) {
  prefetch_tables(a, schedule);
  await_earlier_kernels();
  __shared__ ScheduleScratch scratch;
  const WorkList list = list_work<Block::kThreads>(schedule, scratch);
  for (int i = list.begin; i < list.end; ++i) {
    if (schedule.works[i].rows > 0) Block(a, schedule.works[i]).run();
  }
}

template <class T>
struct Kernel {
  kassay_status (*start)(const kassay_call*, std::int64_t blocks, const Attention<T>&, const Schedule&);
  int rows, tile, per_multiprocessor;
  Costs costs;
};

template <class Block, class T>
Kernel<T> portable(int per_multiprocessor, Costs costs) {
  const auto start = [](const kassay_call* call, std::int64_t blocks, const Attention<T>& a,
                        const Schedule& s) {
    return launch_overlapped(call, attend<Block, T>, blocks, Block::kThreads, sizeof(typename Block::Shared),
                             a, s);
  };
  return {start, Block::kRows, kKeys, per_multiprocessor, costs};
}

// On average.
std::int64_t rows_of_a_sequence(const kassay_call* call) {
  const kassay_tensor& q = tensor(call, "q");
  return q.shape[0] * q.shape[1] / tensor(call, "kv_last_page_lens").shape[0];
}
bool has_tall_sequences(const kassay_call* call) { return rows_of_a_sequence(call) > 32; }

#ifdef KASSAY_TARGET_CUDA
template <class T>
Kernel<T> for_hopper(const kassay_call* call) {
  constexpr int kSide = wgmma::kSide;
  if (!has_tall_sequences(call)) return {hopper::start<T>, kSide, kSide, 1, {3, 5, 1}};
  // A block stores its rows slowly, so two share them where most of the card would be idle.
  const std::int64_t keys = tensor(call, "kv_page_indices").shape[0] * tensor(call, "kv").shape[1];
  const bool is_tiny =
      ceil_div(keys, kSide) * ceil_div(rows_of_a_sequence(call), kSide) <= multiprocessor_count() / 4;
  return {hopper::start<T>, is_tiny ? kSide / 2 : kSide, kSide, 1, {3, 8, 4}};
}
#endif

// The best first. While planning there are no addresses, so a call may get any of them.
template <class T>
std::vector<Kernel<T>> kernels_for(const kassay_call* call, [[maybe_unused]] const kassay_tensor& out) {
  const kassay_tensor& kv = tensor(call, "kv");
  std::vector<Kernel<T>> kernels;
  if (kv.shape[3] == kMostDepth && parameter(call, "v_dim") == kMostValues && has_aligned_rows(kv)) {
#ifdef KASSAY_TARGET_CUDA
    const kassay_tensor& q = tensor(call, "q");
    if (has_aligned_rows(q) && has_aligned_rows(out) && (out.dtype == KASSAY_F32 || out.dtype == q.dtype) &&
        wgmma::is_built(hopper::attend<T>)) {
      kernels.push_back(for_hopper<T>(call));
    }
#endif
    // sm_86, sm_89 and sm_120 have too little shared memory for a wide block.
    const bool wide = has_tall_sequences(call) &&
                      sizeof(typename WideBlock<T>::Shared) + sizeof(ScheduleScratch) <= max_shared_bytes();
    kernels.push_back(wide ? portable<WideBlock<T>, T>(1, {3, 6, 1})
                           : portable<NarrowBlock<T>, T>(2, {2, 3, 1}));
  }
  kernels.push_back(portable<GeneralBlock<T>, T>(2, {2, 3, 1}));
  return kernels;
}

// How many blocks read the same keys at the same time. It should divide each sequence's row blocks.
int count_lanes(std::int64_t tokens, std::int64_t heads, std::int64_t sequences, int block_rows) {
  std::int64_t lanes = ceil_div((tokens % sequences == 0 ? tokens / sequences : 1) * heads, block_rows);
  while (lanes > 4 && lanes % 2 == 0) lanes /= 2;
  return int(lesser(lanes, 8));
}

// The grid and the workspace of a launch.
template <class T>
class Launch {
 public:
  Launch(const kassay_call* call, const Kernel<T>& kernel, const Results& to, bool is_split)
      : call_(call), kernel_(kernel) {
    const auto indices = [&](const char* name) { return view<const std::int32_t, 1>(call, name); };
    a_.q = view<const T, 3>(call, "q");
    a_.kv = view<const T, 4>(call, "kv");
    a_.page_indices = indices("kv_page_indices");
    a_.to = to;
    a_.scale_log2 = float(parameter(call, "softmax_scale") * kLog2E);
    a_.heads = s_.heads = Divisor(a_.q.shape[1]);
    a_.page_size = Divisor(a_.kv.shape[1]);
    s_.qo_indptr = indices("qo_indptr");
    s_.kv_indptr = indices("kv_indptr");
    s_.last_page_lens = indices("kv_last_page_lens");
    s_.page_size = a_.page_size.value();
    s_.causal = parameter(call, "causal") != 0;
    s_.block_rows = kernel.rows;
    s_.tile = Divisor(kernel.tile);
    s_.costs = kernel.costs;
    const std::int64_t splits = to.out.shape[1];
    s_.splits = Divisor(splits);
    if (is_split && !parameter_is(call, "partition", "any")) {
      s_.tile = Divisor(std::int64_t(lesser(parameter(call, "tile"), kMostKeys)));
      s_.interleaved = parameter_is(call, "partition", "interleaved");
    }
    if (s_.interleaved)
      a_.interleaving = s_.interleaving = {Divisor(lesser(splits * s_.tile.value(), kMostKeys)), s_.tile};
    if (is_split || !balance()) {
      blocks_ = row_blocks(kernel.rows) * splits;
      s_.works = take<Work>(blocks_);
    }
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return taken_; }

  [[nodiscard]] kassay_status run() const {
    const kassay_status status = kernel_.start(call_, blocks_, a_, s_);
    if (status != KASSAY_OK || s_.cuts == nullptr) return status;
    // A few tall sequences are sure to be cut, and twice the blocks join them in one round of loads.
    // Otherwise most would be launched for nothing.
    const bool doubled = 4 * sequences() <= s_.shares.value() && has_tall_sequences(call_);
    return launch_join(call_, {s_.cuts, s_.lanes.value(), a_.heads, a_.partials, a_.to},
                       {blocks_, kernel_.rows / kTile * (doubled ? 2 : 1)});
  }

 private:
  [[nodiscard]] std::int64_t sequences() const { return s_.last_page_lens.shape[0]; }
  // At most.
  [[nodiscard]] std::int64_t row_blocks(int rows) const {
    return first_row_block(sequences(), a_.q.shape[0], s_.heads.value(), rows);
  }

  template <class Item>
  Item* take(std::int64_t count) {
    const std::size_t offset = taken_;
    taken_ += ceil_div(count * sizeof(Item), 256) * 256;
    return call_->workspace == nullptr
               ? nullptr
               : reinterpret_cast<Item*>(static_cast<char*>(call_->workspace) + offset);
  }

  // Not if nothing is worth cutting. Nor for long prompts, whose many blocks the device balances as they end.
  bool balance() {
    const int room = multiprocessor_count() * kernel_.per_multiprocessor;
    const std::int64_t tiles = ceil_div(a_.page_indices.shape[0] * s_.page_size, kernel_.tile);
    if (tiles <= s_.costs.start || row_blocks(kernel_.rows) >= greater(32 * sequences(), 4 * room))
      return false;
    const int lanes = lesser(count_lanes(a_.q.shape[0], a_.q.shape[1], sequences(), kernel_.rows), room);
    const std::int64_t units = row_blocks(lanes * kernel_.rows),
                       longest_line = units * (tiles + s_.costs.start);
    if (longest_line >= kLongestLine) return false;
    const std::int64_t shares = lesser(room / lanes, longest_line);
    blocks_ = shares * lanes;
    s_.lanes = Divisor(lanes);
    s_.shares = Divisor(shares);
    s_.unit_rows = Divisor(std::int64_t{lanes} * kernel_.rows);
    s_.lane_works = int(units + shares);
    s_.works = take<Work>(std::int64_t{lanes} * s_.lane_works);
    s_.cuts = take<Cut>(blocks_);
    const int width = int(ceil_div(greater(a_.to.out.shape[3], 1), Partials::kColumns)) * Partials::kColumns;
    const std::int64_t rows = 2 * blocks_ * kernel_.rows;
    a_.partials = {take<float>(rows * width), take<float>(rows), kernel_.rows, width};
    return true;
  }

  const kassay_call* call_;
  Kernel<T> kernel_;
  Attention<T> a_{};
  Schedule s_{};
  std::int64_t blocks_ = 0;
  std::size_t taken_ = 0;
};

// Returns use(the possible launches).
template <class Use>
kassay_status with_launches(const kassay_call* call, Use use) {
  const kassay_tensor& q = tensor(call, "q");
  if (q.shape[0] * q.shape[1] * tensor(call, "kv_last_page_lens").shape[0] == 0) return KASSAY_OK;
  const bool is_split = kassay_find_tensor(call, "split_out") != nullptr;
  const Results to = is_split ? split_results(call, "lse_base") : final_results(call);
  return dispatch<F16, Bf16>(call, q.dtype, [&]<class T>(T) {
    std::vector<Launch<T>> launches;
    for (const Kernel<T>& kernel : kernels_for<T>(call, tensor(call, is_split ? "split_out" : "out")))
      launches.emplace_back(call, kernel, to, is_split);
    return use(launches);
  });
}

kassay_status plan(const kassay_call* call, kassay_plan* plan) {
  const kassay_tensor &q = tensor(call, "q"), &kv = tensor(call, "kv");
  if (kv.shape[3] > kMostDepth || parameter(call, "v_dim") > kMostValues) {
    return decline(call, "D is above 576 or Dv is above 512");
  }
  if (tensor(call, "kv_page_indices").shape[0] * kv.shape[1] >= kMostKeys ||
      q.shape[0] * q.shape[1] >= kMostRows)
    return decline(call, "there are 2^30 keys or rows of q, or more");
  for (const char* name : {"q", "kv", "out", "split_out"}) {
    const kassay_tensor* found = kassay_find_tensor(call, name);
    if (found != nullptr && !has_unit_inner_stride(*found)) return decline(call, "the inner stride is not 1");
  }
  return with_launches(call, [&](const auto& launches) {
    for (const auto& launch : launches)
      plan->workspace_bytes = greater(plan->workspace_bytes, launch.workspace_bytes());
    return KASSAY_OK;
  });
}

kassay_status run(const kassay_call* call) {
  return with_launches(call, [](const auto& launches) { return launches.front().run(); });
}

constexpr kassay_kernel kernel_for(const char* op) {
  return {.op = op, .run = run, .plan = plan, .convention = "round-weights", .flags = KASSAY_CAPTURABLE};
}

const Registration kDecode(kernel_for("mla_decode"));
const Registration kPrefill(kernel_for("mla_prefill"));
const Registration kSplit(kernel_for("mla_decode_split"));

}  // namespace
}  // namespace kassay::kernels::mla
