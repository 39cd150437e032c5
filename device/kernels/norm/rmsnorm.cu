// y = v · rsqrt(mean(v²) + eps) · (weight + weight_offset), by row or by head; v is x or x + residual.
#include "kassay/device/kernels/norm/launch.h"

namespace kassay::kernels::norm {
namespace {

// T is the type of y, and the other three may be f32.
template <class T>
__global__ void __launch_bounds__(kLargestTeam)
    wider_rows(Rows<T> rows, Steps<T> steps, AnyMatrix x, AnyMatrix residual, AnyMatrix residual_out) {
  constexpr int N = kPackSize<T>;
  const Place place = rows.own_place(steps.n);
  const bool adds = residual.data != nullptr;
  normalise_in_passes<false>(
      steps, rows.own_team(), place,
      [&](int at, int count) {
        Pack<float, N> v = x.load<N>(place.row, place.first_column + at, count);
        if (adds) detail::update(v, residual.load<N>(place.row, at, count), Sum{});
        return v;
      },
      [&](int at, const Pack<float, N>& v, int count) {
        if (adds) residual_out.store(place.row, at, v, count);
      });
}

template <class T>
kassay_status launch_wider_rows(const kassay_call* call) {
  const int width = width_of(call);
  return for_rows<T>(call, width, [&](const Rows<T>& rows, std::int64_t blocks, std::int64_t threads) {
    return launch(call, wider_rows<T>, blocks, threads, 0, rows, steps_of<T>(call, width),
                  any_matrix(call, "x"), any_matrix(call, "residual"), any_matrix(call, "residual_out"));
  });
}

kassay_status run(const kassay_call* call) {
  const kassay_dtype t = tensor(call, "y").dtype;
  for (int i = 0; i < call->input_count; ++i) {
    if (call->tensors[i].ndim == 2 && call->tensors[i].dtype != t)
      return dispatch<F16, Bf16>(call, t, [&]<class T>(T) { return launch_wider_rows<T>(call); });
  }
  return dispatch<F16, Bf16, float>(call, t, [&]<class T>(T) { return launch_rows<T, false>(call); });
}

constexpr std::uint32_t kForms = KASSAY_F32_INPUT | KASSAY_NO_WEIGHT;
const Registration kPlain(norm_kernel("rmsnorm", run, kForms));
const Registration kAdd(norm_kernel("add_rmsnorm", run, kForms));
const Registration kHead(norm_kernel("head_rmsnorm", run, kForms));

}  // namespace
}  // namespace kassay::kernels::norm
