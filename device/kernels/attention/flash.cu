// attention, attention_paged, mla_decode_fp8 and mla_decode_sparse: one kernel, told where each op's keys
// lie.
#include "kassay/device/kernels/attention/flash.h"

#include <initializer_list>

namespace kassay::kernels::attention {
namespace {

// So that sums of two positions fit in an int.
constexpr std::int64_t kMostPositions = std::int64_t{1} << 29;

template <class Block>
__global__ void __launch_bounds__(kThreads) flash_attention(Attention a) {
  Block(a).run();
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

template <class Block>
kassay_status launch_blocks(const kassay_call* call, const Attention& a) {
  const std::int64_t blocks = first_block(a.batch.sequences, token_count(call), a.group, Block::kRows);
  return launch(call, flash_attention<Block>, blocks * a.kv_heads, kThreads, sizeof(typename Block::Shared),
                a);
}

kassay_status run_flash(const kassay_call* call) {
  const Attention a = describe(call);
  const std::int64_t rows = token_count(call) * a.group;
  if (rows == 0 || a.batch.sequences == 0) return KASSAY_OK;
  return dispatch<F16, Bf16, float>(call, tensor(call, "q").dtype, [&]<class T>(T) {
    // A tall block uses each tile of keys four times.
    if constexpr (sizeof(T) == 2) {
      using Tall = FlashBlock<T, 4>;
      static_assert(sizeof(typename Tall::Shared) <= 64 * 1024);
      if (a.v.width <= Tall::kMostValues && rows > std::int64_t{kTile} * a.batch.sequences)
        return launch_blocks<Tall>(call, a);
    }
    return launch_blocks<FlashBlock<T, 1>>(call, a);
  });
}

kassay_status plan_flash(const kassay_call* call, kassay_plan* /*plan*/) {
  if (last_extent(tensor(call, "out")) > FlashBlock<F16, 1>::kMostValues)
    return decline(call, "Dv is above 512");
  const kassay_tensor& k = tensor(call, key_name(call));
  const Paging paging = paging_of(call);
  const std::int64_t keys =
      paging == Paging::kNone ? k.shape[2]
      : paging == Paging::kSlots
          ? last_extent(tensor(call, "indices"))
          : k.shape[1] *
                last_extent(tensor(call, paging == Paging::kTable ? "block_table" : "kv_page_indices"));
  if (keys >= kMostPositions || token_count(call) * tensor(call, "q").shape[1] >= kMostPositions)
    return decline(call, "there are 2^29 keys or rows, or more");
  for (const char* name : {"q", key_name(call), value_name(call), "out"}) {
    if (!has_unit_inner_stride(tensor(call, name))) return decline(call, "the inner stride is not 1");
  }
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
