#include <doctest/doctest.h>

#include <algorithm>
#include <list>

#include "kassay/reference/catalogue.h"
#include "kassay/reference/op/known_bug.h"
#include "support/oracles.h"

namespace kassay::test {
namespace {

// By output, or by what is derived from one, and by the first index of a run.
using Expectations = std::map<std::pair<std::string, Index>, std::vector<Interval>>;

constexpr double kLargestBytes = 4e6, kMostFlops = 3e8;

// The listed cases that are quick, the smallest first.
std::vector<Problem> small_problems(const Op& op) {
  std::vector<std::pair<double, Problem>> sized;
  for (const Case& c : list_cases(op, Suite::Smoke)) {
    Problem problem = instantiate(c, 0);
    if (problem.bytes() <= kLargestBytes && problem.flops() <= kMostFlops)
      sized.emplace_back(problem.bytes(), std::move(problem));
  }
  std::ranges::stable_sort(sized, {}, &std::pair<double, Problem>::first);
  std::vector<Problem> problems;
  for (auto& [bytes, problem] : sized) problems.push_back(std::move(problem));
  // No case has a decay that rises, since libraries differ there. A user's own tensors may.
  if (op.find_tensor("delta") != nullptr && problems.back().inputs.contains("decay")) {
    Problem rising = problems.back();
    change_input(rising, "decay", [](Index, double decay) { return -decay / 64; });
    problems.push_back(std::move(rising));
  }
  return problems;
}

Expectations expected_under(const Problem& problem, const std::vector<std::string>& bugs,
                            const TensorMap& outputs) {
  const Variant variant{problem.op->conventions.front().name, bugs};
  const Oracle oracle = problem.op->oracle(problem, variant, outputs);
  Expectations all;
  for (Index block = 0; block < oracle.blocks; ++block) {
    oracle.expect(block, [&](const Expected& run) {
      const Rounder round(run.derived.empty() ? problem.dtype(run.output) : DType::F64);
      std::vector<Interval>& stored = all[{std::string(run.output), run.first}];
      for (std::size_t i = 0; i < run.exact.size(); ++i) {
        const bool is_open = run.lo[i] == -kInfinity && run.hi[i] == kInfinity;
        const Interval legal{run.exact[i], run.lo[i], run.hi[i]};
        stored.push_back(is_open ? legal : rounded(legal, round));
      }
    });
  }
  return all;
}

// No stored value is legal under both, or the bug takes an ordinary element out of the op's domain.
bool differs(Interval right, Interval planted) {
  if (right.lo == -kInfinity && right.hi == kInfinity) return false;
  if (std::isnan(right.exact) && std::isnan(planted.exact)) return false;
  const bool overflows = planted.lo == -kInfinity && planted.hi == kInfinity && !std::isnan(planted.exact);
  return overflows || std::isnan(right.lo) || std::isnan(planted.lo) || right.hi < planted.lo ||
         planted.hi < right.lo;
}

bool changes_an_output(const Expectations& right, const Expectations& planted) {
  for (const auto& [run, intervals] : right) {
    const std::vector<Interval>& others = planted.at(run);
    for (std::size_t i = 0; i < intervals.size(); ++i) {
      if (differs(intervals[i], others.at(i))) return true;
    }
  }
  return false;
}

// Some bugs go on from what the kernel stored.
TensorMap stored(const Problem& problem) {
  TensorMap outputs;
  for (const auto& [name, values] : exact_outputs(problem))
    outputs[name] = Tensor::from_values(problem.outputs.at(name), values);
  return outputs;
}

}  // namespace

TEST_CASE("every known bug of every op changes an output") {
  for (const Op& op : all_ops()) {
    std::list<Behaviour> unseen(op.known_bugs.begin(), op.known_bugs.end());
    for (Problem& problem : small_problems(op)) {
      if (unseen.empty()) break;
      for (auto& [name, input] : problem.inputs) input = input.materialised();
      const TensorMap outputs = stored(problem);
      const Expectations right = expected_under(problem, {}, outputs);
      std::erase_if(unseen, [&](const Behaviour& bug) {
        return changes_an_output(right, expected_under(problem, {bug.name}, outputs));
      });
    }
    std::string names;
    for (const Behaviour& bug : unseen) names += " " + bug.name;
    CHECK_MESSAGE(unseen.empty(), op.name, ":", names);
  }
}

TEST_CASE(
    "an op's conventions, allowances and known bugs have different names, and its presets use only those") {
  for (const Op& op : all_ops()) {
    CAPTURE(op.name);
    std::set<std::string> names{kTiesAway, kTruncate};
    for (const auto* list : {&op.conventions, &op.allowances, &op.known_bugs}) {
      for (const Behaviour& behaviour : *list)
        CHECK_MESSAGE(names.insert(behaviour.name).second, behaviour.name);
    }
    std::map<std::string, bool> pins;
    for (const PresetRule& rule : op.presets) {
      pins[rule.library] |= !rule.conventions.empty();
      for (const std::string& name : rule.conventions)
        CHECK_MESSAGE(names.contains(name.substr(0, name.find('+'))), name);
      for (const std::string& name : rule.allow) CHECK_MESSAGE(names.contains(name), name);
    }
    for (const auto& entry : pins)
      CHECK_MESSAGE((entry.second || op.conventions.size() == 1), entry.first, " pins no convention");
  }
}

}  // namespace kassay::test
