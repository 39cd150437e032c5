#include "kassay/harness/explore/stand_ins.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kassay/compare/report/unlisted.h"
#include "kassay/harness/plan/shard.h"
#include "kassay/reference/cases/axes.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

using Setting = std::pair<std::string, std::string>;

// In the units of estimate_cost.
constexpr Index kDearestStandIn = Index{1} << 28;

Values sizes_of(const Case& c) {
  Values sizes;
  for (const auto& [name, text] : c.values()) {
    if (find_size(*c.op, name) != nullptr) sizes.set(name, text);
  }
  return sizes;
}

// One for each size that differs, and a little more the more it does.
double distance(const Values& a, const Values& b) {
  const auto magnitude = [](const Values& sizes, const std::string& name) {
    const std::vector<Index> all = sizes.has(name) ? sizes.integers(name) : std::vector<Index>();
    return std::log2(1 + std::fabs(std::accumulate(all.begin(), all.end(), 0.0)));
  };
  Values both = a;
  both.update(b);
  double sum = 0;
  for (const auto& [name, text] : both) {
    if (!a.has(name) || !b.has(name) || a.word(name) != b.word(name))
      sum += 1 + std::fabs(magnitude(a, name) - magnitude(b, name)) / 4;
  }
  return sum;
}

Case without_options(Case c) {
  std::erase_if(c.settings,
                [&](const Setting& setting) { return find_size(*c.op, setting.first) == nullptr; });
  return c;
}

Case with_size_of(Case c, const Values& sizes, const std::string& name) {
  if (sizes.has(name)) {
    c.set(name, sizes.word(name));
  } else {
    std::erase_if(c.settings, [&](const Setting& setting) { return setting.first == name; });
  }
  return c;
}

class Search {
 public:
  Search(const Op& op, const std::vector<Job>& jobs, const std::vector<CaseResult>& results,
         const std::function<CaseResult(const Case&)>& run)
      : run_(run) {
    for (const CaseResult& result : results) {
      if (result.op == op.name) taken_[result.id] = result.status != Status::Skip;
    }
    for (const Job& job : jobs) {
      if (job.op != &op || job.is_users_own()) continue;
      listed_[job.id] = &job;
      if (job.source->suite == Suite::Smoke || contains(job.tags, kCrossed))
        small_.emplace_back(&job, sizes_of(*job.source));
    }
  }

  void replace(const CaseResult& skipped) {
    const auto job = listed_.find(skipped.id);
    if (job == listed_.end() || contains(skipped.tags, "huge")) return;
    const Case& c = *job->second->source;
    // Its options may be all that is in the way, and they would take a pair of other axes with them.
    const bool is_crossed = contains(c.tags, kCrossed);
    const Case plain = without_options(c);
    if (is_crossed && is_taken(plain)) return;
    const bool is_only_a_shape = plain.settings == c.settings && c.pattern == c.op->patterns.front().name;
    if (is_only_a_shape || !skipped.skip_reason.starts_with("the kernel declined")) return;

    const Values own = sizes_of(c);
    const Values* nearest = nearest_taken(c, own);
    if (nearest == nullptr) return;
    Values both = own;
    both.update(*nearest);
    Case moved = c;
    for (const auto& [name, text] : both) {
      if (own.has(name) && nearest->has(name) && own.word(name) == nearest->word(name)) continue;
      // A pattern may need its rows or its lengths, so one size is tried before all.
      if (is_taken(with_size_of(c, *nearest, name))) return;
      moved = with_size_of(moved, *nearest, name);
    }
    if (!is_taken(moved) && is_crossed) is_taken(without_options(moved));
  }

  std::vector<CaseResult> found;

 private:
  const Values* nearest_taken(const Case& c, const Values& own) {
    std::multimap<double, const std::pair<const Job*, Values>*> by_distance;
    for (const auto& other : small_) {
      if (other.first->source->dtypes == c.dtypes) by_distance.emplace(distance(own, other.second), &other);
    }
    for (const auto& [how_far, other] : by_distance) {
      if (is_taken(*other->first->source)) return &other->second;
    }
    return nullptr;
  }

  bool is_taken(const Case& c) {
    const auto [known, is_new] = taken_.try_emplace(c.id(), false);
    const bool is_listed = listed_.contains(c.id());
    if (!is_new || (!is_listed && estimate_cost(make_job(c, 0)) > kDearestStandIn)) return known->second;
    CaseResult result = run_(c);
    known->second = result.status != Status::Skip;
    result.tags.emplace_back(kStandIn);
    if (known->second && !listed_.contains(result.id)) found.push_back(std::move(result));
    return known->second;
  }

  const std::function<CaseResult(const Case&)>& run_;
  std::map<std::string, bool> taken_;
  std::map<std::string, const Job*> listed_;
  std::vector<std::pair<const Job*, Values>> small_;  // with their sizes
};

}  // namespace

std::vector<CaseResult> run_stand_ins(const Op& op, const std::vector<Job>& jobs,
                                      const std::vector<CaseResult>& results,
                                      const std::function<CaseResult(const Case&)>& run) {
  std::optional<Search> search;
  for (const CaseResult& result : results) {
    if (result.op != op.name || !was_declined(result)) continue;
    if (!search) search.emplace(op, jobs, results, run);
    search->replace(result);
  }
  return search ? std::move(search->found) : std::vector<CaseResult>();
}

}  // namespace kassay
