#include "kassay/harness/process/ranks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "kassay/compare/report/json.h"
#include "kassay/harness/call/kernel.h"
#include "kassay/harness/process/activity.h"

namespace kassay {
namespace {

// The last byte of a message.
constexpr char kGoingOn = 'g', kFinished = 'f';

// MPI counts in 32 bits, and a gather holds every rank's piece at once.
constexpr Index kPieceBytes = Index{1} << 25;

int severity(const CaseResult& result) {
  if (result.status == Status::Fail) return 3;
  return !result.blame.empty() ? 2 : result.status == Status::Skip ? 1 : 0;
}

// For what only some ranks ran into.
void name_rank(CaseResult& result, std::size_t rank) {
  const std::string prefix = fmt::format("on rank {} ", rank);
  if (result.status == Status::Skip) result.skip_reason.insert(0, prefix);
  for (Finding& finding : result.verdict.findings) finding.message.insert(0, prefix);
}

}  // namespace

std::vector<int> RankGroup::local_ranks(const Problem& problem) const {
  if (processes_ != nullptr) return {processes_->rank()};
  std::vector<int> ranks(problem.world());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

device::Device& RankGroup::device_of(device::Device& own, int rank, const Problem& problem) const {
  return processes_ != nullptr ? own : own.for_rank(rank, static_cast<int>(problem.world()));
}

bool RankGroup::gather(char kind, std::string_view bytes, std::vector<std::string>& all) {
  if (outcome_) return false;
  const Stage stage = current_stage();
  if (stage != Stage::Kernel) enter(Stage::Waiting);  // A kernel's own gather stays under its time limit.
  all = processes_->all_gather(std::string(bytes) + kind);
  if (stage != Stage::Kernel) enter(stage);
  const bool unanimous = std::ranges::count(all, all.front()) == std::ssize(all);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const bool finished = all[rank].back() == kFinished;
    all[rank].pop_back();
    if (!finished) continue;
    CaseResult result = case_result_from_json(all[rank]);
    if (!unanimous && result.verdict.outputs.empty()) name_rank(result, rank);
    if (!outcome_ || severity(result) > severity(*outcome_)) outcome_ = std::move(result);
  }
  return !outcome_;
}

std::vector<std::string> RankGroup::exchange(std::string_view bytes) {
  if (processes_ == nullptr) return {std::string(bytes)};
  std::vector<std::string> all;
  if (!gather(kGoingOn, bytes, all)) throw CaseEnded();
  return all;
}

void RankGroup::share(const Problem& problem, TensorMap& outputs) {
  if (processes_ == nullptr) return;
  std::string names;
  for (const auto& [name, own] : outputs) names += name + " ";
  if (std::ranges::count(exchange(names), names) != processes_->world())
    throw KernelFailure("the kernel gives an optional output on some ranks, and not on others");
  for (auto& [name, own] : outputs) {
    const Index bytes = own.size() * bytes_of(own.dtype()), slice = bytes / problem.world();
    const std::shared_ptr<std::byte> whole = allocate_zeroed(bytes);
    const auto* mine = reinterpret_cast<const char*>(own.data()) + processes_->rank() * slice;
    for (Index at = 0; at < slice; at += kPieceBytes) {
      std::byte* to = whole.get() + at;
      for (const std::string& piece : exchange({mine + at, mine + std::min(at + kPieceBytes, slice)})) {
        std::memcpy(to, piece.data(), piece.size());
        to += slice;
      }
    }
    own = Tensor::view(own.type(), whole.get(), {}, whole);
  }
}

std::vector<Finding> RankGroup::share(std::vector<Finding> findings) {
  if (processes_ == nullptr) return findings;
  CaseResult carrier;
  carrier.verdict.findings = std::exchange(findings, {});
  for (const std::string& text : exchange(to_json(carrier)))
    add_new_findings(findings, case_result_from_json(text).verdict.findings);
  return findings;
}

void RankGroup::leave_judging_to_leader() {
  if (!leads()) exchange();
}

CaseResult RankGroup::agree(CaseResult own) {
  if (processes_ == nullptr) return own;
  std::vector<std::string> all;
  gather(kFinished, to_json(own), all);
  return outcome_.value();
}

void add_new_findings(std::vector<Finding>& findings, const std::vector<Finding>& more) {
  for (const Finding& finding : more) {
    if (std::ranges::find(findings, finding.tensor, &Finding::tensor) == findings.end())
      findings.push_back(finding);
  }
}

void retarget(Case& c, int world) {
  if (!c.op->collective || world < 2 || world > KASSAY_MAX_RANKS) return;
  if (c.values().integer("ranks") != world) c.set("ranks", std::to_string(world));
}

}  // namespace kassay
