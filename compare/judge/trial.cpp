#include "kassay/compare/judge/trial.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "kassay/compare/judge/sampling.h"
#include "kassay/compare/judge/tally.h"
#include "kassay/reference/support/parallel.h"

namespace kassay {
namespace {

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
    sources_.try_emplace(name, expected.derived_from);
    const TensorType type{DType::F64, *expected.derived_shape};
    return &derived_.try_emplace(name, name, type, nullptr, Spans(), Rounding::NearestEven, options_)
                .first->second;
  }

  // After each block.
  void note_unseen(Index block) {
    Index unseen = 0;
    for (const auto* tallies : {&outputs_, &derived_}) {
      for (const auto& [name, tally] : *tallies) unseen += tally.figures().unseen();
    }
    if (std::exchange(unseen_, unseen) < unseen) blocks_with_unseen_.push_back(block);
  }

  void merge(Tallies other) {
    blocks_with_unseen_.insert(blocks_with_unseen_.end(), other.blocks_with_unseen_.begin(),
                               other.blocks_with_unseen_.end());
    sources_.insert(other.sources_.begin(), other.sources_.end());
    for (auto& [name, tally] : other.outputs_) outputs_.at(name).merge(std::move(tally));
    derived_.merge(other.derived_);  // leaves those that both have
    for (auto& [name, tally] : other.derived_) derived_.at(name).merge(std::move(tally));
  }

  // An element that an oracle forgets would pass whatever it held.
  void require_complete() const {
    for (const auto& [name, tally] : outputs_) {
      const Index owned = element_count(problem_.live(name));
      const Index covered = tally.figures().judged + tally.figures().outside_domain;
      if (covered == owned) continue;
      throw std::logic_error(fmt::format("the oracle of {} covered {} of {} elements of {}",
                                         problem_.op->name, covered, owned, name));
    }
  }

  void finish(Trial& trial) {
    for (const TensorDeclaration& output : problem_.op->outputs) {
      if (outputs_.contains(output.name)) outputs_.at(output.name).finish(trial);
    }
    for (auto& [name, tally] : derived_) {
      tally.finish(trial);
      OutputFigures& source = *std::ranges::find(trial.outputs, sources_.at(name), &OutputFigures::name);
      source.resolution = std::min(source.resolution, trial.outputs.back().resolution);
    }
    trial.blocks_with_unseen = blocks_with_unseen_;
  }

 private:
  const Problem& problem_;
  const JudgeOptions& options_;
  std::map<std::string, Tally, std::less<>> outputs_, derived_;
  std::map<std::string, std::string> sources_;  // of the derived
  std::vector<Index> blocks_with_unseen_;
  Index unseen_ = 0;
};

}  // namespace

Trial run_trial(const Problem& problem, const Observed& observed, const Variant& variant,
                const JudgeOptions& options, const TrialOptions& trial_options) {
  const Oracle oracle = problem.op->oracle(problem, variant, observed.outputs);
  // Only the oracle knows whether an unwritten element matters, so then no block is passed over.
  Index wanted = affordable_blocks(problem, observed.unwritten.empty() ? options.sampling : Sampling::Never,
                                   oracle.blocks);
  const auto least = static_cast<Index>(trial_options.least_share * static_cast<double>(oracle.blocks));
  if (trial_options.most_blocks > 0) wanted = std::min(wanted, std::max(trial_options.most_blocks, least));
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
    own->note_unseen(block);
    return right || !trial_options.stop_at_first_wrong;
  });
  Tallies tallies(problem, observed, variant, options);
  for (auto& own : by_thread) {
    if (own) tallies.merge(std::move(*own));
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
