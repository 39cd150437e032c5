// mla_decode, mla_prefill and mla_decode_split: one kernel, whose splits are merged if they are its own
// choice.
#include "kassay/device/kernels/mla/attention.h"

#include "kassay/device/kernels/mla/hopper.h"

#include <initializer_list>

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
__global__ void __launch_bounds__(Block::kThreads) attend(Attention<T> a) {
  const Work work(a, Block::kRows);
  if (work.rows > 0) Block(a, work).run();
}

#ifdef KASSAY_TARGET_CUDA
template <class T>
__global__ void __launch_bounds__(wgmma::block_bound(HopperBlock<T>::kThreads), 1)
    attend_on_hopper([[maybe_unused]] Attention<T> a) {
#ifdef KASSAY_HAS_WGMMA
  const Work work(a, HopperBlock<T>::kRows);
  if (work.rows > 0) HopperBlock<T>(a, work).run();
#endif
}

template <class T>
bool suits_hopper(const Attention<T>& a) {
  return is_aligned(a.q.data, 16) && a.q.stride[0] % 8 == 0 && a.q.stride[1] % 8 == 0 &&
         wgmma::is_built(attend_on_hopper<T>);
}
#endif

bool is_full_width(const kassay_call* call) {
  const kassay_tensor& kv = tensor(call, "kv");
  return kv.shape[3] == kMostDepth && parameter(call, "v_dim") == kMostValues && kv.strides[0] % 8 == 0 &&
         kv.strides[1] % 8 == 0;
}

bool has_many_rows(const kassay_call* call) {
  const kassay_tensor& q = tensor(call, "q");
  return q.shape[0] * q.shape[1] > 32 * tensor(call, "kv_last_page_lens").shape[0];
}

// sm_86, sm_89 and sm_120 have too little shared memory for a wide block.
bool suits_wide_blocks(const kassay_call* call) {
  return has_many_rows(call) && sizeof(WideBlock<F16>::Shared) <= max_shared_bytes();
}

template <class Block, class T>
kassay_status launch_blocks(const kassay_call* call, Attention<T> a,
                            void (*kernel)(Attention<T>) = attend<Block, T>) {
  const std::int64_t blocks =
      first_row_block(a.last_page_lens.shape[0], a.q.shape[0], a.q.shape[1], Block::kRows);
  a.row_blocks = unsigned(blocks);
  return launch(call, kernel, blocks * a.to.out.shape[1], Block::kThreads, sizeof(typename Block::Shared), a);
}

kassay_status launch_attention(const kassay_call* call, const Results& to, bool interleaved,
                               double partition_tile) {
  const kassay_tensor& q = tensor(call, "q");
  if (q.shape[0] * q.shape[1] * tensor(call, "kv_last_page_lens").shape[0] == 0) return KASSAY_OK;
  return dispatch<F16, Bf16>(call, q.dtype, [&]<class T>(T) {
    const auto indices = [&](const char* name) { return view<const std::int32_t, 1>(call, name); };
    const Attention<T> a{view<const T, 3>(call, "q"),
                         view<const T, 4>(call, "kv"),
                         indices("qo_indptr"),
                         indices("kv_indptr"),
                         indices("kv_page_indices"),
                         indices("kv_last_page_lens"),
                         to,
                         float(parameter(call, "softmax_scale") * kLog2E),
                         parameter(call, "causal") != 0,
                         interleaved,
                         int(lesser(partition_tile, kMostKeys))};
    if (!is_full_width(call) || !is_aligned(a.kv.data, 16)) return launch_blocks<GeneralBlock<T>>(call, a);
#ifdef KASSAY_TARGET_CUDA
    if (has_many_rows(call) && suits_hopper(a))
      return launch_blocks<HopperBlock<T>>(call, a, attend_on_hopper<T>);
#endif
    return suits_wide_blocks(call) ? launch_blocks<WideBlock<T>>(call, a)
                                   : launch_blocks<NarrowBlock<T>>(call, a);
  });
}

kassay_status check_shapes(const kassay_call* call, kassay_plan* /*plan*/) {
  const kassay_tensor& kv = tensor(call, "kv");
  if (kv.shape[3] > kMostDepth || parameter(call, "v_dim") > kMostValues) {
    return decline(call, "D is above 576 or Dv is above 512");
  }
  if (tensor(call, "kv_page_indices").shape[0] * kv.shape[1] >= kMostKeys)
    return decline(call, "there are 2^30 keys or more");
  for (const char* name : {"q", "kv", "out", "split_out"}) {
    const kassay_tensor* found = kassay_find_tensor(call, name);
    if (found != nullptr && !has_unit_inner_stride(*found)) return decline(call, "the inner stride is not 1");
  }
  return KASSAY_OK;
}

// As many as fill the device once, while each still has a few tiles.
std::int64_t choose_splits(const kassay_call* call) {
  constexpr std::int64_t kFewestKeys = 4 * kKeys, kMostSplits = 128;
  const kassay_tensor& q = tensor(call, "q");
  const std::int64_t sequences = greater(tensor(call, "kv_last_page_lens").shape[0], 1);
  const bool wide = is_full_width(call) && suits_wide_blocks(call);
  const std::int64_t blocks =
      greater(ceil_div(q.shape[0] * q.shape[1], wide ? WideBlock<F16>::kRows : kTile), sequences);
  const std::int64_t room = multiprocessor_count() * (wide ? 1 : 2);
  const std::int64_t keys =
      tensor(call, "kv_page_indices").shape[0] * tensor(call, "kv").shape[1] / sequences;
  return greater(lesser(lesser(room / blocks, ceil_div(keys, kFewestKeys)), kMostSplits), 1);
}

// Dense f32 partials in the workspace: the values, then the LSEs.
Results workspace_results(const kassay_call* call, std::int64_t splits) {
  const kassay_tensor& out = tensor(call, "out");
  const std::int64_t tokens = out.shape[0], heads = out.shape[1], width = out.shape[2];
  auto* values = static_cast<float*>(call->workspace);
  return {{values, {tokens, splits, heads, width}, {splits * heads * width, heads * width, width, 1}},
          KASSAY_F32,
          {values + tokens * splits * heads * width, {tokens, splits, heads}, {splits * heads, heads, 1}},
          1.0F,
          -INFINITY};
}

kassay_status plan_whole(const kassay_call* call, kassay_plan* plan) {
  const kassay_tensor& out = tensor(call, "out");
  const std::int64_t splits = choose_splits(call);
  if (splits > 1)
    plan->workspace_bytes = sizeof(float) * out.shape[0] * splits * out.shape[1] * (out.shape[2] + 1);
  return check_shapes(call, plan);
}

kassay_status run_whole(const kassay_call* call) {
  const std::int64_t splits = choose_splits(call);
  if (splits == 1) return launch_attention(call, final_results(call), false, kKeys);
  const Results partials = workspace_results(call, splits);
  if (const kassay_status status = launch_attention(call, partials, false, kKeys); status != KASSAY_OK)
    return status;
  const auto qo_indptr = view<const std::int32_t, 1>(call, "qo_indptr");
  return launch_merge(call, {partials, final_results(call), {}, qo_indptr.at(qo_indptr.shape[0] - 1)});
}

kassay_status run_split(const kassay_call* call) {
  const double tile = parameter_is(call, "partition", "any") ? kKeys : parameter(call, "tile");
  return launch_attention(call, split_results(call, "lse_base"),
                          parameter_is(call, "partition", "interleaved"), tile);
}

constexpr kassay_kernel kernel_for(const char* op, decltype(kassay_kernel::run) run,
                                   decltype(kassay_kernel::plan) plan) {
  return {.op = op, .run = run, .plan = plan, .convention = "round-weights", .flags = KASSAY_CAPTURABLE};
}

const Registration kDecode(kernel_for("mla_decode", run_whole, plan_whole));
const Registration kPrefill(kernel_for("mla_prefill", run_whole, plan_whole));
const Registration kSplit(kernel_for("mla_decode_split", run_split, check_shapes));

}  // namespace
}  // namespace kassay::kernels::mla
