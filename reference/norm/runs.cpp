#include "kassay/reference/norm/runs.h"

#include <algorithm>

#include "kassay/reference/op/yield.h"

namespace kassay::norm {

Oracle oracle_by_runs(const Problem& problem, Index width, std::function<Value(Index, Extent)> y_of) {
  // Short rows are taken several at a time.
  constexpr Index kFewestElements = 1024;
  const Index n = problem.dim("n"), size = problem.dim("m") * n, run = ceil_div(kFewestElements, n) * n;
  return {ceil_div(size, run), [=, y_of = std::move(y_of)](Index block, const Sink& sink) {
            const Index first = block * run;
            yield(sink, y_of(first, {std::min(run, size - first) / width, width}), {"y", first});
          }};
}

}  // namespace kassay::norm
