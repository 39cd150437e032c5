// MPI_Allreduce as a plugin. MPI has no 16-bit floats, so those are summed in fp32 and rounded once.
#include <mpi.h>

#include <Eigen/Core>
#include <algorithm>
#include <cstdint>
#include <vector>

#include "kassay/device/plugin.h"

namespace {

template <class T>
T& element(const kassay_tensor& tensor, std::int64_t flat) {
  const std::int64_t row = flat / tensor.shape[1], column = flat % tensor.shape[1];
  return static_cast<T*>(tensor.data)[row * tensor.strides[0] + column * tensor.strides[1]];
}

template <class T>
void all_reduce(const kassay_tensor& x, const kassay_tensor& y) {
  constexpr std::int64_t kPiece = 1 << 24;  // MPI counts in an int.
  const std::int64_t size = x.shape[0] * x.shape[1];
  std::vector<float> sums(std::min(size, kPiece));
  for (std::int64_t first = 0; first < size; first += kPiece) {
    const auto count = static_cast<int>(std::min(kPiece, size - first));
    for (int i = 0; i < count; ++i) sums[i] = static_cast<float>(element<T>(x, first + i));
    MPI_Allreduce(MPI_IN_PLACE, sums.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; ++i) element<T>(y, first + i) = static_cast<T>(sums[i]);
  }
}

kassay_status plan(const kassay_call* call, kassay_plan* /*needs*/) {
  int initialised = 0;
  MPI_Initialized(&initialised);
  if (call->all_gather != nullptr && initialised != 0) return KASSAY_OK;
  return kassay_refuse(call, KASSAY_DECLINED, "it needs one process for each rank: use mpirun -n 2 to 8");
}

kassay_status run(const kassay_call* call) {
  const kassay_tensor &x = *kassay_find_tensor(call, "x"), &y = *kassay_find_tensor(call, "y");
  (x.dtype == KASSAY_F32   ? all_reduce<float>
   : x.dtype == KASSAY_F16 ? all_reduce<Eigen::half>
                           : all_reduce<Eigen::bfloat16>)(x, y);
  return KASSAY_OK;
}

// On the host, replaying a graph is calling again.
constexpr kassay_kernel kKernel{
    .op = "all_reduce", .run = run, .plan = plan, .flags = KASSAY_MAY_ALIAS | KASSAY_CAPTURABLE};
constexpr kassay_plugin kPlugin{KASSAY_ABI_VERSION, KASSAY_PLUGIN_PLATFORM, KASSAY_PLUGIN_NAME, &kKernel, 1};

}  // namespace

const kassay_plugin* kassay_get_plugin() { return &kPlugin; }
