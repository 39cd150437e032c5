// ncclAllReduce as a plugin: NCCL for CUDA, RCCL for HIP. It declares no convention, so a run names it.
#ifdef __HIP__
#include <rccl.h>
#else
#include <nccl.h>
#endif

#include <array>

#include "kassay/device/gpu/runtime.h"
#include "kassay/device/plugin.h"

namespace {

// One for all cases, as making it takes seconds.
ncclComm_t communicator = nullptr;

kassay_status checked(const kassay_call* call, ncclResult_t result) {
  return result == ncclSuccess ? KASSAY_OK : kassay_refuse(call, KASSAY_FAILED, ncclGetErrorString(result));
}

kassay_status plan(const kassay_call* call, kassay_plan* /*needs*/) {
  if (call->all_gather == nullptr)
    return kassay_refuse(call, KASSAY_DECLINED, "it needs one process for each rank: use mpirun -n 2 to 8");
  if (communicator != nullptr) return KASSAY_OK;
  ncclUniqueId own{};
  if (call->rank == 0 && checked(call, ncclGetUniqueId(&own)) != KASSAY_OK) return KASSAY_FAILED;
  std::array<ncclUniqueId, KASSAY_MAX_RANKS> ids{};
  if (call->all_gather(call, &own, sizeof own, ids.data()) != KASSAY_OK) return KASSAY_FAILED;
  return checked(call, ncclCommInitRank(&communicator, call->world, ids[0], call->rank));
}

kassay_status run(const kassay_call* call) {
  const kassay_tensor &x = *kassay_find_tensor(call, "x"), &y = *kassay_find_tensor(call, "y");
  const ncclDataType_t type = x.dtype == KASSAY_F32   ? ncclFloat32
                              : x.dtype == KASSAY_F16 ? ncclFloat16
                                                      : ncclBfloat16;
  const int64_t width = x.dtype == KASSAY_F32 ? 4 : 2;
  // NCCL takes no strides: rows with gaps go one by one, in a group.
  const bool dense = x.strides[0] == x.shape[1] && y.strides[0] == y.shape[1];
  const int64_t pieces = dense ? 1 : x.shape[0], count = dense ? x.shape[0] * x.shape[1] : x.shape[1];
  ncclResult_t result = ncclGroupStart();
  for (int64_t i = 0; i < pieces && result == ncclSuccess; ++i) {
    result = ncclAllReduce(static_cast<const char*>(x.data) + i * x.strides[0] * width,
                           static_cast<char*>(y.data) + i * y.strides[0] * width, count, type, ncclSum,
                           communicator, static_cast<kassay::gpu::runtime::Stream>(call->stream));
  }
  const ncclResult_t ended = ncclGroupEnd();
  return checked(call, result != ncclSuccess ? result : ended);
}

const kassay_kernel kKernel{
    .op = "all_reduce", .run = run, .plan = plan, .flags = KASSAY_MAY_ALIAS | KASSAY_CAPTURABLE};
const kassay_plugin kPlugin{KASSAY_ABI_VERSION, KASSAY_PLUGIN_PLATFORM, KASSAY_PLUGIN_NAME, &kKernel, 1};

}  // namespace

const kassay_plugin* kassay_get_plugin() { return &kPlugin; }
