#include "allreduce/collective.h"

namespace kassay::detection::allreduce {
namespace {

void store_row(const kassay_call* call, const Recipe& recipe, Index row, const float* sum) {
  const Array x(call, "x");
  Array y(call, "y");
  if (recipe.has(Flaw::SharedStride)) y.strides[0] = std::min(y.strides[0], x.strides[0]);
  const Index n = y.shape[1], pack = 16 / bytes_of(y.dtype), size = y.shape[0] * n;
  const Index dealt = size - size % (pack * call->world);
  for (Index j = 0; j < n; ++j) {
    if (recipe.has(Flaw::RemainderDropped) && row * n + j >= dealt) return;
    float value = sum[j];
    if (recipe.has(Flaw::Averaged)) value /= static_cast<float>(call->world);
    if (recipe.has(Flaw::Saturates))
      value = std::fmax(std::fmin(value, largest_of(y.dtype)), -largest_of(y.dtype));
    if (recipe.has(Flaw::AddsToOutput)) value += 0 * y(row, j);
    if (recipe.has(Flaw::InputAsScratch)) x.store(x.offset(row, j), value);
    y.store(y.offset(row, j), value, recipe.round);
  }
  if (!recipe.has(Flaw::LastPackWhole) || row + 1 < y.shape[0]) return;
  for (Index j = n; (row * n + j) % pack != 0; ++j) y.store(y.offset(row, j), 0);
}

}  // namespace

Run kernel(const Recipe& recipe) {
  return [recipe](const kassay_call* call) {
    const Array x(call, "x");
    const std::vector<float> sum = exchange(call, recipe);
    Index rows = x.shape[0];
    if (recipe.has(Flaw::RowsPastWorldDropped)) rows -= rows % call->world;
    if (recipe.has(Flaw::RowsPast65535Dropped)) rows = std::min<Index>(rows, 65535);
    const auto finish_row = Array(call, "residual") ? normalise_row : store_row;
    for (Index row = 0; row < rows; ++row) finish_row(call, recipe, row, &sum[row * x.shape[1]]);
  };
}

Declaration declaration(const std::string& convention) {
  const auto plan = [](const kassay_call* call, kassay_plan* needs) {
    const Array x(call, "x");
    needs->peer_bytes = kPeerHeader + 2 * sizeof(float) * x.shape[0] * x.shape[1];
  };
  return {plan, convention, KASSAY_MAY_ALIAS | KASSAY_CAPTURABLE};
}

}  // namespace kassay::detection::allreduce
