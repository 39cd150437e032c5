#include "kassay/reference/activation/halves.h"

#include <algorithm>

namespace kassay::activation {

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
  std::vector<std::byte> bits((run_ == 1 ? 2 : 1) * count * width);
  if (run_ == 1) {
    tensor_->read_bits(2 * first, 2 * count, bits.data());
    for (Index i = 1 - which_; i < count; ++i)
      std::copy_n(&bits[(2 * i + which_) * width], width, &bits[i * width]);
    bits.resize(count * width);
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
