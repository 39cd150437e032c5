// aiter's hand-written MLA and all-reduce kernels for gfx942, from its commit e4048607. They are launched as
// aiter launches them, or did: that commit has the all-reduce's code object, and no longer its launcher.
//
//   AITER_CODE_OBJECTS=aiter/hsa/gfx942 ./verify --device isa:gfx942 --plugin build-mine/libaiter_assembly.so
//       --convention aiter-2026
//
// Most of the suite is declined. docs/third-party.md has the cases that were run.
#include <hip/hip_runtime.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "plugin.h"

namespace {

// kassay takes an exception for the kernel's failure.
void check(hipError_t error) {
  if (error != hipSuccess) throw std::runtime_error(hipGetErrorString(error));
}

// The kernels take one buffer, in which each argument has 16 bytes.
struct Slot {
  Slot(const void* pointer) : bits(reinterpret_cast<uint64_t>(pointer)) {}
  Slot(int64_t number) : bits(number) {}
  Slot(float number) : bits(std::bit_cast<uint32_t>(number)) {}

  alignas(16) uint64_t bits;
};

struct CodeObject {
  std::string file, kernel;
};

hipFunction_t load(const CodeObject& object) {
  static std::mutex mutex;
  static std::map<std::string, hipFunction_t> loaded;
  const std::lock_guard lock(mutex);
  hipFunction_t& kernel = loaded[object.file];
  if (kernel != nullptr) return kernel;
  hipModule_t module = nullptr;
  check(hipModuleLoad(&module, (std::getenv("AITER_CODE_OBJECTS") + ("/" + object.file)).c_str()));
  check(hipModuleGetFunction(&kernel, module, object.kernel.c_str()));
  return kernel;
}

hipStream_t stream_of(const kassay_call* call) { return static_cast<hipStream_t>(call->stream); }

void launch(const kassay_call* call, const CodeObject& object, dim3 grid, std::vector<Slot> slots) {
  size_t bytes = slots.size() * sizeof(Slot);
  void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, slots.data(), HIP_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                   HIP_LAUNCH_PARAM_END};
  check(hipModuleLaunchKernel(load(object), grid.x, grid.y, grid.z, 256, 1, 1, 0, stream_of(call), nullptr,
                              extra));
}

const kassay_tensor& tensor(const kassay_call* call, const char* name) {
  return *kassay_find_tensor(call, name);
}

bool says(const kassay_call* call, const char* parameter, const std::string& text) {
  return kassay_find_parameter(call, parameter)->text == text;
}

kassay_status decline(const kassay_call* call, const char* why) {
  return kassay_refuse(call, KASSAY_DECLINED, why);
}

bool all_are_contiguous(const kassay_call* call) {
  return std::all_of(call->tensors, call->tensors + call->input_count + call->output_count,
                     [](const kassay_tensor& t) {
                       int64_t dense = 1;
                       for (int axis = t.ndim - 1; axis >= 0; dense *= t.shape[axis--]) {
                         if (t.shape[axis] > 1 && t.strides[axis] != dense) return false;
                       }
                       return reinterpret_cast<uintptr_t>(t.data) % 16 == 0;
                     });
}

// aiter takes the longest query from its caller. Here it is read back, so these kernels cannot be captured.
std::vector<int32_t> query_lengths(const kassay_call* call) {
  const kassay_tensor& starts = tensor(call, "qo_indptr");
  std::vector<int32_t> lengths(starts.shape[0]);
  check(hipMemcpyWithStream(lengths.data(), starts.data, 4 * lengths.size(), hipMemcpyDefault,
                            stream_of(call)));
  for (size_t i = 0; i + 1 < lengths.size(); ++i) lengths[i] = lengths[i + 1] - lengths[i];
  lengths.pop_back();
  return lengths;
}

CodeObject mla(const std::string& name) {
  return {"mla/" + name + ".co", "_ZN5aiter" + std::to_string(name.size()) + name + "E"};
}

// For the three ops. mla_decode is the split kernel with one split: aiter merges several in Triton.
kassay_status run_mla(const kassay_call* call) {
  const bool prefills = call->op == std::string("mla_prefill"),
             splits = call->op == std::string("mla_decode_split");
  const kassay_tensor &q = tensor(call, "q"), &kv = tensor(call, "kv"),
                      &out = tensor(call, splits ? "split_out" : "out");
  const kassay_tensor* lse = kassay_find_tensor(call, splits ? "split_lse" : "lse");
  const int64_t heads = q.shape[1], page = kv.shape[1], parts = splits ? out.shape[1] : 1;
  if (q.dtype != KASSAY_BF16) return decline(call, "it takes bf16");
  if ((heads != 16 && heads != 128) || q.shape[2] != 576 || out.shape[out.ndim - 1] != 512)
    return decline(call, "it takes 16 or 128 heads of 512 + 64 columns");
  if (!all_are_contiguous(call)) return decline(call, "it takes contiguous tensors, aligned to 16 bytes");
  if (!says(call, "lse_base", "e") || !says(call, "causal", "1"))
    return decline(call, "it is causal, and its LSE is natural");
  const std::vector<int32_t> lengths = query_lengths(call);
  const int64_t batch = lengths.size(), longest = batch > 0 ? *std::ranges::max_element(lengths) : 0;
  if (longest == 0) return KASSAY_OK;

  const std::string size = "subQ" + std::to_string(heads) + "_mqa" + std::to_string(heads);
  const bool one_tile = !prefills && heads == 16 && longest == 1;
  const bool is_final = parts == 1 && !one_tile;
  if (out.dtype != (is_final ? KASSAY_BF16 : KASSAY_F32) || (lse == nullptr) != is_final)
    return decline(call,
                   "it gives f32 splits with their LSE; or from one split of over 16 rows, bf16 and no LSE");
  const CodeObject object = prefills                   ? mla("mla_pfl_bf16_a16w16_causal_" + size)
                            : one_tile || heads == 128 ? mla("mla_dec_stage1_bf16_a16w16_" + size)
                            : longest <= 4             ? mla("mla_a16w16_qh16_m16x4_n16x1_coex0_mask1")
                                                       : mla("mla_a16w16_qh16_m32x4_n16x1_coex0_mask1");
  std::vector<int32_t> split_starts;
  for (int64_t sequence = 0; sequence <= batch; ++sequence) split_starts.push_back(sequence * parts);
  check(hipMemcpyWithStream(call->workspace, split_starts.data(), 4 * split_starts.size(), hipMemcpyDefault,
                            stream_of(call)));
  const int64_t tokens = prefills ? 1 : longest, tile = one_tile ? 16 : 128, none = 0;
  launch(call, object, dim3((longest * heads + tile - 1) / tile, batch, parts),
         {out.data,
          is_final ? nullptr : lse->data,
          q.data,
          kv.data,
          tensor(call, "kv_indptr").data,
          tensor(call, "kv_page_indices").data,
          tensor(call, "kv_last_page_lens").data,
          float(kassay_find_parameter(call, "softmax_scale")->number),
          heads * tokens,
          parts,
          2 * 576 * heads * tokens,
          2 * 576 * page,
          int64_t(std::bit_width(uint64_t(page)) - 1),
          tensor(call, "qo_indptr").data,
          call->workspace,
          none,
          none,
          none,
          int64_t{parts == 1},
          none,
          none,
          int64_t{1},
          none});
  return KASSAY_OK;
}

kassay_status plan_mla(const kassay_call* call, kassay_plan* needs) {
  needs->workspace_bytes = 4 * tensor(call, "qo_indptr").shape[0];
  return KASSAY_OK;
}

// Each rank's peer memory has its input, which is reduced in place, its signals, and every rank's address.
constexpr int64_t kRanks = 8, kBlocks = 64, kBytes = kRanks * kBlocks * 256 * 16, kSignalBytes = 8 << 10;

kassay_status plan_all_reduce(const kassay_call* call, kassay_plan* needs) {
  const kassay_tensor& x = tensor(call, "x");
  if (x.dtype != KASSAY_BF16 || call->world != kRanks || 2 * x.shape[0] * x.shape[1] != kBytes)
    return decline(call, "it takes 2 MiB of bf16 from each of 8 ranks: each thread moves 16 bytes, once");
  needs->peer_bytes = kBytes + kSignalBytes + sizeof call->peers;
  return KASSAY_OK;
}

kassay_status run_all_reduce(const kassay_call* call) {
  if (!all_are_contiguous(call)) return decline(call, "it takes contiguous tensors, aligned to 16 bytes");
  char* own = static_cast<char*>(call->peers[call->rank]);
  char* addresses = own + kBytes + kSignalBytes;
  check(hipMemcpyAsync(addresses, call->peers, sizeof call->peers, hipMemcpyDefault, stream_of(call)));
  check(hipMemcpyAsync(own, tensor(call, "x").data, kBytes, hipMemcpyDefault, stream_of(call)));
  std::vector<Slot> slots{addresses};
  for (void* peer : call->peers) slots.push_back(static_cast<char*>(peer) + kBytes);
  constexpr int64_t kOfRank = kBytes / kRanks, kPause = 10;
  slots.insert(slots.end(), {int64_t{call->rank}, kOfRank, kOfRank / kBlocks, kOfRank / kBlocks / 4, kPause});
  launch(call, {"all_reduce.co", "allreduce_kernel_func"}, kBlocks, slots);
  check(hipMemcpyAsync(tensor(call, "y").data, own, kBytes, hipMemcpyDefault, stream_of(call)));
  return KASSAY_OK;
}

}  // namespace

const kassay_plugin* kassay_get_plugin() {
  static const kassay_kernel kKernels[] = {
      {.op = "mla_decode", .run = run_mla, .plan = plan_mla},
      {.op = "mla_decode_split", .run = run_mla, .plan = plan_mla},
      {.op = "mla_prefill", .run = run_mla, .plan = plan_mla},
      {.op = "all_reduce", .run = run_all_reduce, .plan = plan_all_reduce, .flags = KASSAY_MAY_ALIAS}};
  static const kassay_plugin kPlugin{KASSAY_ABI_VERSION, KASSAY_PLATFORM_HIP, "aiter's assembly", kKernels,
                                     4};
  const char* folder = std::getenv("AITER_CODE_OBJECTS");
  if (folder != nullptr && std::filesystem::exists(std::filesystem::path(folder) / "all_reduce.co"))
    return &kPlugin;
  std::fputs("set AITER_CODE_OBJECTS to the folder hsa/gfx942 of aiter\n", stderr);
  return nullptr;
}
