#include "kassay/compare/judge/sampling.h"

#include <algorithm>
#include <set>

#include "kassay/reference/cases/random.h"
#include "kassay/reference/support/parallel.h"

namespace kassay {
namespace {

Index largest_output(const Problem& problem) {
  Index largest = 0;
  for (const auto& [name, type] : problem.outputs)
    largest = std::max(largest, element_count(problem.live(name)));
  return largest;
}

// How many times over the case is too large.
double excess_of(const Problem& problem, Sampling sampling) {
  if (sampling == Sampling::PastAMinute) return core_seconds(problem) / thread_count() / 60;
  return std::max(static_cast<double>(largest_output(problem)) / 0x1p29, problem.flops() / 4e11);
}

}  // namespace

double core_seconds(const Problem& problem) {
  constexpr double kElementsPerSecond = 1e8, kFlopsPerSecond = 2e10;
  return static_cast<double>(largest_output(problem)) / kElementsPerSecond +
         problem.flops() / kFlopsPerSecond;
}

Index affordable_blocks(const Problem& problem, Sampling sampling, Index blocks) {
  const double excess = sampling == Sampling::Never ? 0 : excess_of(problem, sampling);
  // Once sampling, a quarter of the limit says as much as all of it.
  return excess <= 1 ? blocks : 1 + static_cast<Index>(static_cast<double>(blocks) / excess / 4);
}

std::vector<Index> choose_blocks(const Problem& problem, Index blocks, Index wanted) {
  std::set<Index> chosen{0, blocks - 1};
  const auto size = static_cast<double>(largest_output(problem));
  for (const double boundary : {0x1p29, 0x1p30, 0x1p31, 0x1p32}) {
    if (boundary >= size) break;
    const auto middle = static_cast<Index>(boundary / size * static_cast<double>(blocks));
    for (Index block = std::max<Index>(middle - 2, 0); block < std::min(middle + 3, blocks); ++block)
      chosen.insert(block);
  }
  const Index stretch = blocks / wanted;
  for (Index i = 0; i * stretch < blocks; ++i)
    chosen.insert(std::min(i * stretch + Random(0).below(i, stretch), blocks - 1));
  return {chosen.begin(), chosen.end()};
}

}  // namespace kassay
