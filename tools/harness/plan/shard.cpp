#include "kassay/harness/plan/shard.h"

#include <algorithm>
#include <numeric>

#include "kassay/harness/call/digest.h"
#include "kassay/harness/plan/one_thread.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {

constexpr Index kPerCase = 2'000'000, kPerByte = 4, kFlopsPerUnit = 8;

Index estimate_cost(const Problem& problem, const Placement& placement) {
  const auto whole = [](double amount) { return static_cast<Index>(std::min(amount, 0x1p40)); };
  return kPerCase +
         placement.calls * (kPerByte * whole(problem.bytes()) + whole(problem.flops()) / kFlopsPerUnit);
}

Index estimate_cost(const Job& job) {
  if (job.op->own) return kPerCase;  // Only the worker may run the user's code.
  const OneThread one_thread;
  try {
    const Problem problem = job.problem(0);
    return estimate_cost(problem, job.placement(problem));
  } catch (const InputError&) {
    return kPerCase;  // The shard that runs it will say what is wrong.
  }
}

std::vector<std::vector<Index>> deal(const std::vector<Job>& jobs, std::vector<Index> positions,
                                     Index count) {
  if (count == 1) return {positions};
  std::vector<Index> costs(jobs.size());
  for (const Index position : positions) costs[position] = estimate_cost(jobs[position]);
  std::ranges::sort(positions, {}, [&](Index position) { return std::pair(-costs[position], position); });
  std::vector<std::vector<Index>> parts(count);
  std::vector<Index> loads(count);
  for (const Index position : positions) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += costs[position];
    parts[lightest - loads.begin()].push_back(position);
  }
  for (std::vector<Index>& part : parts) std::ranges::sort(part);
  return parts;
}

Shard make_shard(const std::vector<Job>& jobs, Index index, Index count) {
  std::string ids;
  for (const Job& job : jobs) ids += job.id + "\n";
  std::vector<Index> all(jobs.size());
  std::iota(all.begin(), all.end(), 0);
  return {index, count, std::ssize(jobs), digest_of(ids), deal(jobs, all, count).at(index - 1)};
}

}  // namespace kassay
