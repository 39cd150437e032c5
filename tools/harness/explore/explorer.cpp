#include "kassay/harness/explore/explorer.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <numeric>
#include <random>

#include "kassay/compare/report/unlisted.h"
#include "kassay/harness/plan/one_thread.h"
#include "kassay/harness/plan/shard.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

constexpr Index kEnoughFailures = 64, kEnoughDeclines = 1000, kTaken = -1;
// In the units of estimate_cost, for most cases. A few may cost up to 64 times as much.
constexpr double kUsualCost = 0x1p23;

// What a kernel may decline a case for.
std::vector<std::string> traits_of(const Case& c) {
  std::vector<std::string> traits;
  for (const DType dtype : c.dtypes) traits.push_back(name_of(dtype));
  const Values values = c.values();
  for (const auto& [name, text] : values) {
    traits.push_back(fmt::format("{}={}", name, text));
    if (find_size(*c.op, name) == nullptr) continue;
    const Index size = std::ranges::max(values.integers(name));
    traits.push_back(fmt::format("{}%{}", name, std::gcd(size, 256)));
    traits.push_back(fmt::format("{}~{}", name, std::bit_width(static_cast<std::uint64_t>(size))));
  }
  return traits;
}

}  // namespace

Explorer::Explorer(const Selection& selection, const std::vector<const Op*>& ops, bool gpu, Index stream,
                   std::function<Job(const Case&)> job_of)
    : selection_(selection),
      gpu_(gpu),
      job_of_(std::move(job_of)),
      dice_(Random(selection.seed).fork("explore").fork(stream)) {
  for (const Op* op : ops) subjects_.push_back({{*op, Random(selection.seed).fork(op->name).fork(stream)}});
}

// Nothing for a case that is not valid.
std::optional<double> Explorer::cost_of(const Subject& subject, const Case& c) const {
  // Only the worker may run a user's reference, and one may be quadratic in a size.
  if (c.op->own) return kUsualCost * std::pow(subject.draws.relative_size(c), 2);
  const OneThread one_thread;
  try {
    const Job job = job_of_(c);
    const Problem problem = job.problem(0);
    const Placement placement = job.placement(problem);
    double spanned = 0;
    for (const auto& [name, layout] : placement.layouts)
      spanned += static_cast<double>(layout.extent() * problem.world() * bytes_of(problem.dtype(name)));
    const bool is_empty = std::ranges::all_of(
        problem.outputs, [&](const auto& output) { return element_count(problem.live(output.first)) == 0; });
    if (is_empty) return std::nullopt;
    return std::max(static_cast<double>(estimate_cost(problem, placement)), spanned);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// Makes the case cheap enough. Cases grow as a run goes on, so that a long one has no endless report.
bool Explorer::fit(Subject& subject, Case& c) {
  constexpr double kCasesToGrow = 5000, kMostGrowth = 8;
  double limit = kUsualCost * (gpu_ ? 4 : 1) *
                 std::min(1 + static_cast<double>(seen_.size()) / kCasesToGrow, kMostGrowth);
  for (int step = 0; step < 3 && dice_.chance(0.25); ++step) limit *= 4;
  std::optional<double> cost = cost_of(subject, c);
  // One size gives way for as long as that helps, so that the others stay as they were drawn.
  constexpr double kWorthACut = 0.85;
  const std::vector<std::size_t> order = subject.draws.order_of_cuts();
  for (std::size_t turn = 0; cost && turn < 2 * order.size(); ++turn) {
    for (Case smaller = c; *cost > limit && subject.draws.halve(smaller, order[turn % order.size()]);) {
      const std::optional<double> less = cost_of(subject, smaller);
      if (!less || *less > kWorthACut * *cost) break;
      c = smaller;
      cost = less;
    }
  }
  return cost && *cost <= limit;
}

std::optional<Job> Explorer::next(Subject& subject) {
  constexpr int kTries = 2000;
  for (int tries = 0; tries < kTries; ++tries) {
    Case c = subject.draws.draw();
    c.tags.emplace_back(c.tags.empty() && c.pattern == c.op->patterns.front().name ? "typical" : "edge");
    if (!is_wanted(selection_, c)) continue;
    Index doubt = 0;
    for (const std::string& trait : traits_of(c)) {
      if (const auto found = subject.declines.find(trait); found != subject.declines.end())
        doubt = std::max(doubt, found->second);
    }
    // Until the kernel has taken a case, every trait is in doubt.
    const bool insists = tries > kTries / 40;
    if ((!insists && dice_.below((1 + doubt) * (1 + doubt)) != 0) || !fit(subject, c)) continue;
    Job job = job_of_(c);
    job.tags = c.tags;
    job.tags.emplace_back(kDrawn);
    if (seen_.insert(job.id).second) return job;
  }
  return std::nullopt;
}

// False if it was the op's last.
bool Explorer::take_turn(Subject& subject, const Run& run) {
  const std::optional<Job> job = next(subject);
  if (!job) return false;
  const Case& c = job->source.value();
  const Status status = run(*job);
  for (const std::string& trait : traits_of(c)) {
    Index& declines = subject.declines[trait];
    declines = status != Status::Skip || declines == kTaken ? kTaken : declines + 1;
  }
  if (status != Status::Skip) subject.draws.remember(c);
  subject.failures += status == Status::Fail ? 1 : 0;
  subject.declined_in_a_row = status == Status::Skip ? subject.declined_in_a_row + 1 : 0;
  return subject.failures < kEnoughFailures && subject.declined_in_a_row < kEnoughDeclines;
}

void Explorer::explore(const Run& run, const std::function<bool()>& goes_on) {
  for (bool is_first_round = true; !subjects_.empty(); is_first_round = false) {
    for (auto subject = subjects_.begin(); subject != subjects_.end();) {
      if (!is_first_round && !goes_on()) return;
      subject = take_turn(*subject, run) ? subject + 1 : subjects_.erase(subject);
    }
  }
}

std::vector<const Op*> explored_ops(const Selection& selection, const TargetInfo& target) {
  std::vector<const Op*> ops = selection.explore > 0 ? selected_ops(selection) : std::vector<const Op*>();
  std::erase_if(ops, [&](const Op* op) { return !target.conventions.contains(op->name); });
  return ops;
}

std::function<bool()> for_seconds(double seconds) {
  using Clock = std::chrono::steady_clock;
  return [end = Clock::now() + std::chrono::duration<double>(seconds)] { return Clock::now() < end; };
}

// Short enough to type.
std::uint64_t fresh_seed() { return 1 + std::random_device()() % 999'999'999; }

}  // namespace kassay
