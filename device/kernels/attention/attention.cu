// attention, attention_paged, mla_decode_fp8 and mla_decode_sparse: the same kernels, told where each op's
// keys lie.
#include <initializer_list>

#include "kassay/device/kernels/attention/flash.h"
#include "kassay/device/kernels/attention/general.h"

namespace kassay::kernels::attention {
namespace {

// So that sums of two positions fit in an int.
constexpr std::int64_t kMostPositions = std::int64_t{1} << 29;

// Many rows are bound by the matrix unit: a tall block uses each fragment of the keys twice, and each tile
// eight times. Few are bound by memory: a short block is one wave, and many wait for their keys side by side.
template <class T, int kWidth>
using TallBlock = FlashBlock<T, kWidth, 4, 2, kAmd ? 32 : 64>;
template <class T, int kWidth>
using ShortBlock = FlashBlock<T, kWidth, 1, 1, 4096 / kWidth>;
constexpr int kNarrow = 64, kWide = 128;

enum class Blocks : std::uint8_t { kTall, kShort, kGeneral };

template <class Block>
__global__ void __launch_bounds__(Block::kThreads) attend(Attention a) {
  const Work work(a, Block::kRows);
  if (work.rows() > 0) Block(a, work).run();
}

// A block for each row, and a thread for each column.
__global__ void __launch_bounds__(kWide) merge_partials(Attention a, kassay_dtype dtype) {
  const Work work(a, 1);
  if (work.rows() <= 0) return;
  const float* parts = work.partial(0, 0);
  const int size = partial_size(a.v.width);
  float top = -INFINITY;
#pragma unroll 8
  for (int split = 0; split < a.splits; ++split) top = fmaxf(top, parts[split * size + kPartialTop]);
  for (int column = int(threadIdx.x); column < a.v.width; column += kWide) {
    float sum = 0, out = 0;
#pragma unroll 8
    for (int at = 0; at < a.splits * size; at += size) {
      const float weight = fast_exp2(parts[at + kPartialTop] - base_of(top));
      sum = fmaf(weight, parts[at + kPartialSum], sum);
      out = fmaf(weight, parts[at + kPartialValues + column], out);
    }
    store_float(dtype, a.out.data, work.offset_in(a.out, 0) + column,
                out * work.normalise(0, top, sum, column == 0));
  }
}

bool has(const kassay_call* call, const char* name) { return kassay_find_tensor(call, name) != nullptr; }

double parameter_or_zero(const kassay_call* call, const char* name) {
  return kassay_find_parameter(call, name) != nullptr ? parameter(call, name) : 0;
}

Paging paging_of(const kassay_call* call) {
  if (has(call, "block_table")) return Paging::kTable;
  if (has(call, "kv_page_indices")) return Paging::kLists;
  return has(call, "indices") ? Paging::kSlots : Paging::kNone;
}

const char* key_name(const kassay_call* call) {
  return has(call, "kv") ? "kv" : has(call, "k") ? "k" : "k_cache";
}
const char* value_name(const kassay_call* call) {
  return has(call, "kv") ? "kv" : has(call, "v") ? "v" : "v_cache";
}
std::int64_t last_extent(const kassay_tensor& t) { return t.shape[t.ndim - 1]; }

std::int64_t token_count(const kassay_call* call) {
  const kassay_tensor& q = tensor(call, "q");
  return q.shape[0] * (paging_of(call) == Paging::kNone ? q.shape[2] : 1);
}

Rows rows_of(const kassay_call* call, const char* name) {
  const kassay_tensor* t = kassay_find_tensor(call, name);
  if (t == nullptr) return {};
  if (paging_of(call) == Paging::kNone) return {t->data, t->strides[0], t->strides[2], t->strides[1]};
  if (paging_of(call) == Paging::kSlots) return {t->data, t->strides[0], 0, t->strides[1]};
  return {t->data, 0, t->strides[0], t->strides[1]};
}

Cache cache_of(const kassay_call* call, const char* name, const char* scale, std::int64_t width) {
  const kassay_tensor& t = tensor(call, name);
  const bool heads_first = paging_of(call) == Paging::kNone;
  return {t.data,
          t.dtype,
          int(width),
          t.strides[0],
          t.strides[heads_first ? 2 : 1],
          t.strides[heads_first ? 1 : 2],
          view<const float, 1>(call, has(call, "kv") ? "kv_scale" : scale)};
}

Batch batch_of(const kassay_call* call) {
  const kassay_tensor &q = tensor(call, "q"), &k = tensor(call, key_name(call));
  const auto list = [&](const char* name) { return view<const std::int32_t, 1>(call, name); };
  Batch batch{paging_of(call), int(q.shape[0]), greater(int(k.shape[1]), 1)};
  if (batch.paging == Paging::kNone) {
    batch.tokens = int(q.shape[2]);
    batch.keys = int(k.shape[2]);
  } else if (batch.paging == Paging::kSlots) {
    batch.entries = view<const std::int32_t, 2>(call, "indices");
    batch.tokens = 1;
    batch.keys = int(batch.entries.shape[1]);
  } else {
    batch.first_tokens = list("qo_indptr");
    batch.first_entries = list("kv_indptr");
    batch.lengths = list(batch.paging == Paging::kTable ? "kv_lens" : "kv_last_page_lens");
    batch.sequences = int(batch.lengths.shape[0]);
    const auto pages = list("kv_page_indices");
    batch.entries = batch.paging == Paging::kTable
                        ? view<const std::int32_t, 2>(call, "block_table")
                        : View<const std::int32_t, 2>{pages.data, {1, pages.shape[0]}, {0, pages.stride[0]}};
  }
  return batch;
}

// All but the splits.
Attention describe(const kassay_call* call) {
  const kassay_tensor& q = tensor(call, "q");
  const std::int64_t kv_heads = tensor(call, key_name(call)).shape[paging_of(call) == Paging::kNone ? 1 : 2];
  return {batch_of(call),
          rows_of(call, "q"),
          rows_of(call, "out"),
          rows_of(call, "lse"),
          cache_of(call, key_name(call), "k_scale", last_extent(q)),
          cache_of(call, value_name(call), "v_scale", last_extent(tensor(call, "out"))),
          int(kv_heads),
          int(q.shape[1] / kv_heads),
          float(parameter(call, "softmax_scale")),
          float(parameter_or_zero(call, "softcap")),
          parameter_or_zero(call, "causal") != 0,
          int(lesser(parameter_or_zero(call, "window"), kMostPositions)),
          view<const void, 1>(call, "sinks"),
          has(call, "sinks") ? tensor(call, "sinks").dtype : KASSAY_F32,
          per_log2(call),
          empty_mark(call, "empty_row")};
}

// That a sequence can have.
std::int64_t most_keys(const kassay_call* call) {
  const kassay_tensor& k = tensor(call, key_name(call));
  const Paging paging = paging_of(call);
  if (paging == Paging::kNone) return k.shape[2];
  if (paging == Paging::kSlots) return last_extent(tensor(call, "indices"));
  return k.shape[1] * last_extent(tensor(call, paging == Paging::kTable ? "block_table" : "kv_page_indices"));
}

// By shapes and dtypes alone, since a plan has no addresses.
Blocks choose_blocks(const kassay_call* call, const Attention& a) {
  const kassay_dtype dtype = tensor(call, "q").dtype;
  if (dtype == KASSAY_F32 || greater(a.k.width, a.v.width) > kWide || a.k.width % 8 != 0 ||
      a.v.width % 8 != 0 || a.k.dtype != a.v.dtype || a.batch.paging == Paging::kSlots) {
    return Blocks::kGeneral;
  }
  const bool has_many_rows = token_count(call) * a.group > std::int64_t{kTile} * a.batch.sequences;
  return has_many_rows && a.k.dtype == dtype ? Blocks::kTall : Blocks::kShort;
}

bool has_aligned_operands(const kassay_call* call) {
  for (const char* name : {"q", key_name(call), value_name(call), "out"}) {
    if (!has_aligned_rows(tensor(call, name))) return false;
  }
  return true;
}

// As many as fill the device once, while each still has a few tiles.
void split_keys(const kassay_call* call, Attention& a) {
  constexpr std::int64_t kFewestKeys = 256, kMostSplits = 64;
  const Blocks kind = choose_blocks(call, a);
  const int rows = kind == Blocks::kTall ? TallBlock<F16, kWide>::kRows : kTile;
  const int resident = kind == Blocks::kTall ? 2 : kind == Blocks::kShort ? 8 : 4;
  const std::int64_t sequences = greater(a.batch.sequences, 1);
  const std::int64_t blocks = greater(ceil_div(token_count(call) * a.group, rows), sequences) * a.kv_heads;
  const std::int64_t keys = lesser(most_keys(call) / (a.batch.paging == Paging::kLists ? sequences : 1),
                                   a.window > 0 && a.causal ? a.window : kMostPositions);
  const std::int64_t wanted = lesser(multiprocessor_count() * resident / blocks, keys / kFewestKeys);
  a.splits = int(greater(lesser(wanted, kMostSplits), 1));
  const std::int64_t head_stride = std::int64_t{a.splits} * partial_size(a.v.width);
  const std::int64_t token_stride = head_stride * a.kv_heads * a.group;
  a.partials = {call->workspace, a.batch.tokens * token_stride, token_stride, head_stride};
}

std::int64_t block_count(const kassay_call* call, const Attention& a, int rows) {
  return first_block(a.batch.sequences, token_count(call), a.group, rows) * a.kv_heads;
}

template <class Block>
kassay_status launch_blocks(const kassay_call* call, const Attention& a) {
  static_assert(sizeof(typename Block::Shared) <= std::size_t{kAmd ? 64 : 99} * 1024);
  return launch(call, attend<Block>, {block_count(call, a, Block::kRows), a.splits}, Block::kThreads,
                sizeof(typename Block::Shared), a);
}

template <class T>
kassay_status launch_attention(const kassay_call* call, const Attention& a) {
  if constexpr (sizeof(T) == 2) {
    const Blocks kind = has_aligned_operands(call) ? choose_blocks(call, a) : Blocks::kGeneral;
    const bool narrow = greater(a.k.width, a.v.width) <= kNarrow;
    if (kind == Blocks::kTall)
      return narrow ? launch_blocks<TallBlock<T, kNarrow>>(call, a)
                    : launch_blocks<TallBlock<T, kWide>>(call, a);
    if (kind == Blocks::kShort)
      return narrow ? launch_blocks<ShortBlock<T, kNarrow>>(call, a)
                    : launch_blocks<ShortBlock<T, kWide>>(call, a);
  }
  return launch_blocks<GeneralBlock<T>>(call, a);
}

kassay_status run_flash(const kassay_call* call) {
  Attention a = describe(call);
  if (token_count(call) * a.group == 0 || a.batch.sequences == 0) return KASSAY_OK;
  split_keys(call, a);
  const kassay_dtype dtype = tensor(call, "q").dtype;
  const kassay_status status =
      dispatch<F16, Bf16, float>(call, dtype, [&]<class T>(T) { return launch_attention<T>(call, a); });
  if (status != KASSAY_OK || a.splits == 1) return status;
  return launch(call, merge_partials, block_count(call, a, 1), kWide, 0, a, dtype);
}

kassay_status plan_flash(const kassay_call* call, kassay_plan* plan) {
  if (last_extent(tensor(call, "out")) > GeneralBlock<F16>::kMostValues)
    return decline(call, "Dv is above 512");
  if (most_keys(call) >= kMostPositions || token_count(call) * tensor(call, "q").shape[1] >= kMostPositions)
    return decline(call, "there are 2^29 keys or rows, or more");
  for (const char* name : {"q", key_name(call), value_name(call), "out"}) {
    if (!has_unit_inner_stride(tensor(call, name))) return decline(call, "the inner stride is not 1");
  }
  Attention a = describe(call);
  split_keys(call, a);
  if (a.splits > 1) plan->workspace_bytes = sizeof(float) * token_count(call) * a.partials.token_stride;
  return KASSAY_OK;
}

constexpr kassay_kernel flash_for(const char* op) {
  return {.op = op,
          .run = run_flash,
          .plan = plan_flash,
          .convention = "round-weights",
          .flags = KASSAY_CAPTURABLE};
}

const Registration kDense(flash_for("attention"));
const Registration kPaged(flash_for("attention_paged"));
const Registration kLatentFp8(flash_for("mla_decode_fp8"));
const Registration kLatentSparse(flash_for("mla_decode_sparse"));

}  // namespace
}  // namespace kassay::kernels::attention
