#include "kassay/reference/activation/halves.h"

#include <algorithm>
#include <cstring>

namespace kassay::activation {
namespace {

// The width is a constant, or each element would cost a call.
template <Index kWidth>
void copy_every_other(const std::byte* from, Index count, std::byte* to) {
  for (Index i = 0; i < count; ++i) std::memcpy(to + i * kWidth, from + 2 * i * kWidth, kWidth);
}

}  // namespace

Half::Half(const Problem& problem, Which which)
    : tensor_(&problem.input(!problem.has("gate") ? "x"
                             : which == Gate      ? "gate"
                                                  : "up")),
      which_(which),
      run_(problem.dim("n")) {
  if (problem.parameters.has("interleaved") && problem.parameters.flag("interleaved")) run_ = 1;
  if (tensor_->size() == problem.dim("m") * problem.dim("n")) run_ = 0;
}

std::vector<std::byte> Half::bits(Index first, Index count) const {
  const Index width = bytes_of(dtype());
  std::vector<std::byte> bits(count * width);
  if (run_ == 1) {
    std::vector<std::byte> pairs(2 * bits.size());
    tensor_->read_bits(2 * first, 2 * count, pairs.data());
    (width == 2 ? copy_every_other<2> : copy_every_other<4>)(&pairs[which_ * width], count, bits.data());
    return bits;
  }
  for (Index at = first; at < first + count;) {
    const Index run = run_ == 0 ? count : std::min(first + count - at, run_ - at % run_);
    tensor_->read_bits(run_ == 0 ? at : at + (at / run_ + which_) * run_, run, &bits[(at - first) * width]);
    at += run;
  }
  return bits;
}

}  // namespace kassay::activation
