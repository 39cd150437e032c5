// A user's f32 collective, and a kernel beside it. The variable FAULT makes rank 2 misbehave.
#include <unistd.h>

#include <array>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "kassay/device/plugin.h"

namespace {

bool has_fault(const std::string& fault) {
  const char *wanted = std::getenv("FAULT"), *rank = std::getenv("OMPI_COMM_WORLD_RANK");
  return wanted != nullptr && fault == wanted && rank != nullptr && std::string(rank) == "2";
}

// The one that mpirun started. A keeper stands between it and the worker.
pid_t launched_process() {
  std::string id, name, state;
  pid_t parent = getpid();
  std::ifstream("/proc/" + std::to_string(getppid()) + "/stat") >> id >> name >> state >> parent;
  return name == "(kassay-keeper)" ? parent : getpid();
}

void misbehave() {
  if (has_fault("killed")) kill(launched_process(), SIGKILL);
  if (has_fault("crashes")) raise(SIGKILL);
  if (has_fault("hangs")) pause();
}

kassay_status plan(const kassay_call* call, kassay_plan* /*needs*/) {
  return has_fault("declines") ? kassay_refuse(call, KASSAY_DECLINED, "not today") : KASSAY_OK;
}

kassay_status all_reduce(const kassay_call* call) {
  misbehave();
  if (has_fault("fails") || call->peers[call->rank] != nullptr)
    return kassay_refuse(call, KASSAY_FAILED, "no link");
  const kassay_tensor &x = call->tensors[0], &y = call->tensors[1];
  const int64_t size = x.shape[0] * x.shape[1];
  std::vector<float> all(size * call->world);
  if (call->all_gather(call, x.data, size * sizeof(float), all.data()) != KASSAY_OK) return KASSAY_FAILED;
  auto* sums = static_cast<float*>(y.data);
  for (int64_t i = 0; i < size; ++i) {
    sums[i] = all[i];
    for (int rank = 1; rank < call->world; ++rank) sums[i] += all[rank * size + i];
  }
  if (has_fault("wrong")) sums[5] += 1;
  if (has_fault("overruns")) sums[size] = 1;
  return KASSAY_OK;
}

kassay_status silu(const kassay_call* call) {
  misbehave();
  const auto* x = static_cast<const float*>(call->tensors[0].data);
  for (int64_t i = 0; i < call->tensors[0].shape[1]; ++i)
    static_cast<float*>(call->tensors[1].data)[i] = x[i] / (1 + std::exp(-x[i]));
  return KASSAY_OK;
}

constexpr std::array kKernels{kassay_kernel{.op = "all_reduce", .run = all_reduce, .plan = plan},
                              kassay_kernel{.op = "silu", .run = silu}};
constexpr kassay_plugin kPlugin{KASSAY_ABI_VERSION, KASSAY_PLATFORM_HOST, "mine", kKernels.data(), 2};

}  // namespace

const kassay_plugin* kassay_get_plugin() { return &kPlugin; }
