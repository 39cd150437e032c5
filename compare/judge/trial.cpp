#include "kassay/compare/judge/trial.h"

#include <fmt/core.h>

#include <memory>
#include <set>

#include "kassay/compare/judge/tally.h"
#include "kassay/reference/support/parallel.h"
#include "kassay/reference/cases/random.h"

namespace kassay {
namespace {

Index largest_output(const Problem& problem) {
  Index largest = 0;
  for (const auto& [name, type] : problem.outputs)
    largest = std::max(largest, element_count(problem.live(name)));
  return largest;
}

Index affordable_blocks(const Problem& problem, Index blocks) {
  constexpr double kMostElements = 0x1p29, kMostFlops = 4e11;
  const double excess =
      std::max(static_cast<double>(largest_output(problem)) / kMostElements, problem.flops() / kMostFlops);
  // Once sampling, a quarter of the limit says as much as all of it.
  return excess <= 1 ? blocks : 1 + static_cast<Index>(static_cast<double>(blocks) / excess / 4);
}

// Both ends, both sides of each offset at which 32 bits run out, and one from each stretch between.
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

// One thread's count for every output.
class Tallies {
 public:
  Tallies(const Problem& problem, const Observed& observed, const Variant& variant,
          const JudgeOptions& options)
      : problem_(problem), options_(options) {
    for (const auto& [name, tensor] : observed.outputs) {
      const Spans unwritten = observed.unwritten.contains(name) ? observed.unwritten.at(name) : Spans();
      outputs_.try_emplace(name, name, tensor.type(), &tensor, unwritten, variant.rounding(tensor.dtype()),
                           options);
    }
  }

  // Null for an output that the kernel did not give.
  Tally* find(const Expected& expected) {
    if (expected.derived.empty()) {
      const auto found = outputs_.find(expected.output);
      return found == outputs_.end() ? nullptr : &found->second;
    }
    const std::string name(expected.output);
    const TensorType type{DType::F64, *expected.derived_shape};
    return &derived_.try_emplace(name, name, type, nullptr, Spans(), Rounding::NearestEven, options_)
                .first->second;
  }

  void merge(const Tallies& other) {
    for (const auto& [name, tally] : other.outputs_) outputs_.at(name).merge(tally);
    for (const auto& [name, tally] : other.derived_) {
      const auto [own, is_new] = derived_.try_emplace(name, tally);
      if (!is_new) own->second.merge(tally);
    }
  }

  // An element that an oracle forgets would pass whatever it held.
  void require_complete() const {
    for (const auto& [name, tally] : outputs_) {
      const Index owned = element_count(problem_.live(name));
      if (tally.seen() == owned) continue;
      throw std::logic_error(fmt::format("the oracle of {} covered {} of {} elements of {}",
                                         problem_.op->name, tally.seen(), owned, name));
    }
  }

  void finish(Trial& trial) {
    for (const TensorDeclaration& output : problem_.op->outputs) {
      if (outputs_.contains(output.name)) outputs_.at(output.name).finish(trial);
    }
    for (auto& [name, tally] : derived_) tally.finish(trial);
  }

 private:
  const Problem& problem_;
  const JudgeOptions& options_;
  std::map<std::string, Tally, std::less<>> outputs_, derived_;
};

}  // namespace

Trial run_trial(const Problem& problem, const Observed& observed, const Variant& variant,
                const JudgeOptions& options, const TrialOptions& trial_options) {
  const Oracle oracle = problem.op->oracle(problem, variant, observed.outputs);
  // Only the oracle knows whether an unwritten element matters, so then no block is passed over.
  Index wanted = options.sample_large && observed.unwritten.empty()
                     ? affordable_blocks(problem, oracle.blocks)
                     : oracle.blocks;
  if (trial_options.most_blocks > 0) wanted = std::min(wanted, trial_options.most_blocks);
  std::vector<Index> chosen = trial_options.blocks;
  std::erase_if(chosen, [&](Index block) { return block >= oracle.blocks; });
  if (chosen.empty() && wanted < oracle.blocks) chosen = choose_blocks(problem, oracle.blocks, wanted);
  const Index count = chosen.empty() ? oracle.blocks : std::ssize(chosen);

  std::vector<std::unique_ptr<Tallies>> by_thread(thread_count());
  const bool went_through = parallel_while(count, [&](Index i, int thread) {
    std::unique_ptr<Tallies>& own = by_thread[thread];
    if (!own) own = std::make_unique<Tallies>(problem, observed, variant, options);
    const Index block = chosen.empty() ? i : chosen[i];
    std::function<void(const JudgedRun&)> visit;
    if (trial_options.visit) {
      visit = [&](JudgedRun run) {
        run.block = block;
        trial_options.visit(run);
      };
    }
    bool right = true;
    oracle.expect(block, [&](const Expected& expected) {
      if (Tally* tally = own->find(expected)) right = tally->add(expected, problem.world(), visit) && right;
    });
    return right || !trial_options.stop_at_first_wrong;
  });
  Tallies tallies(problem, observed, variant, options);
  for (const auto& own : by_thread) {
    if (own) tallies.merge(*own);
  }

  Trial trial;
  if (count < oracle.blocks) {
    trial.judged_share = static_cast<double>(count) / static_cast<double>(oracle.blocks);
  } else if (went_through) {
    tallies.require_complete();
  }
  tallies.finish(trial);
  return trial;
}

}  // namespace kassay
