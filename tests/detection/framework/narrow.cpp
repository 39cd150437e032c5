#include "framework/narrow.h"

#include <fmt/core.h>

#include <algorithm>

#include "framework/examination.h"
#include "kassay/harness/explore/explorer.h"
#include "kassay/harness/plan/one_thread.h"
#include "kassay/harness/plan/shard.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/text.h"

namespace kassay::detection {
namespace {

Run damaged(const Run& right, const Damage& damage) {
  return [=](const kassay_call* call) {
    const Array output(call, damage.output);
    const Shape shape(output.shape, output.shape + output.ndim);
    // Chosen first, since the output may take an input's place.
    std::vector<Index> spoilt;
    for (Index i = 0; i < element_count(shape); ++i) {
      if (damage.where && !damage.where(call, i / (element_count(shape) / shape.front()), i % shape.back()))
        continue;
      Index& offset = spoilt.emplace_back();
      for (Index axis = output.ndim - 1, rest = i; axis >= 0; rest /= shape[axis--])
        offset += rest % shape[axis] * output.strides[axis];
    }
    const kassay_status status = right(call);
    for (const Index offset : spoilt) output.store(offset, output.load(offset) * damage.factor);
    return status;
  };
}

bool fires(const NarrowFault& fault, const Job& job) {
  const OneThread one_thread;
  const Problem problem = job.problem(0);
  return fault.trigger({problem, job.placement(problem)});
}

// The same kernel must pass without the damage.
bool catches(const NarrowFault& fault, const Case& c, std::uint64_t seed) {
  const Right& right =
      *std::ranges::find_if(registered_rights(), [&](const Right& r) { return contains(r.ops, fault.op); });
  if (!fails(damaged(right.run, fault.damage), right.declaration, c, seed)) return false;
  if (fails(right.run, right.declaration, c, seed))
    throw std::runtime_error("a right kernel fails " + c.id());
  return true;
}

// Only cases that fire the trigger are run, the cheapest first. The rest would meet a right kernel.
bool standard_suite_catches(const NarrowFault& fault, bool crossed) {
  std::multimap<Index, Case> firing;
  for (const Case& c : list_cases(find_op(fault.op), Suite::Standard)) {
    if (const Job job = make_job(c, 0); contains(c.tags, kCrossed) == crossed && fires(fault, job))
      firing.emplace(estimate_cost(job), c);
  }
  return std::ranges::any_of(firing, [&](const auto& entry) { return catches(fault, entry.second, 0); });
}

// How many cases it takes; 0 if `draws` are too few.
int draws_to_catch(const NarrowFault& fault, std::uint64_t seed, int draws) {
  const Selection selection{.seed = seed};
  int drawn = 0;
  bool caught = false;
  const auto run = [&](const Job& job) {
    ++drawn;
    caught = fires(fault, job) && catches(fault, *job.source, seed);
    return Status::Pass;
  };
  Explorer(selection, {&find_op(fault.op)}, false, 0, [seed](const Case& c) {
    return make_job(c, seed);
  }).explore(run, [&] { return !caught && drawn < draws; });
  return caught ? drawn : 0;
}

}  // namespace

bool hunt_narrow_faults(const std::string& family, int seeds, int draws) {
  std::vector<NarrowFault> faults = narrow_faults();
  std::erase_if(faults,
                [&](const NarrowFault& f) { return !family.empty() && find_op(f.op).family != family; });
  int by_list = 0, by_standard = 0, by_exploring = 0, by_either = 0;
  for (const NarrowFault& fault : faults) {
    const bool listed = standard_suite_catches(fault, false);
    const bool standard = listed || standard_suite_catches(fault, true);
    fmt::print("{:<26}{:<38}{:<9}", fault.op, fault.report,
               listed     ? "listed"
               : standard ? "crossed"
                          : "missed");
    for (int seed = 0; seed < seeds; ++seed) {
      const int needed = draws_to_catch(fault, seed, draws);
      fmt::print("{:>6}", needed > 0 ? std::to_string(needed) : "-");
      by_exploring += needed > 0 ? 1 : 0;
      by_either += needed > 0 || standard ? 1 : 0;
    }
    fmt::print("\n");
    std::fflush(stdout);
    by_list += listed ? 1 : 0;
    by_standard += standard ? 1 : 0;
  }
  const double mean = 1.0 / seeds;
  fmt::print(
      "Of {}: without the crossed cases {}, the standard suite {}, {} drawn cases {:.1f}, either {:.1f}\n",
      faults.size(), by_list, by_standard, draws, by_exploring * mean, by_either * mean);
  return by_standard == std::ssize(faults);
}

}  // namespace kassay::detection
