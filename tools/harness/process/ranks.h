// Collectives with one process for each rank.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kassay/compare/report/report.h"
#include "kassay/device/backend.h"
#include "kassay/reference/cases/case.h"

namespace kassay {

// The processes of a run, as MPI or torch.distributed joins them.
class Ranks {
 public:
  virtual ~Ranks() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int world() const = 0;
  // Every rank's bytes, in rank order. Their lengths may differ. It returns once all have called it, and
  // throws if one has gone.
  virtual std::vector<std::string> all_gather(std::string_view bytes) = 0;
  void barrier() { all_gather({}); }
};

// Another process has finished the case, well or badly. RankGroup::agree gives its result.
struct CaseEnded {};

// The ranks of one case: all threads of this process, or one here and the others behind `processes`.
//
// Processes meet only in all-gathers. One that leaves the case, for whatever reason, sends its result in
// place of what the others expect next, so that they leave at that same all-gather.
class RankGroup {
 public:
  // `processes` may be null.
  explicit RankGroup(Ranks* processes) : processes_(processes) {}

  [[nodiscard]] bool is_distributed() const { return processes_ != nullptr; }
  [[nodiscard]] bool leads() const { return processes_ == nullptr || processes_->rank() == 0; }
  // Those that run in this process.
  [[nodiscard]] std::vector<int> local_ranks(const Problem& problem) const;
  [[nodiscard]] device::Device& device_of(device::Device& own, int rank, const Problem& problem) const;

  // What each process gives. Throws CaseEnded.
  std::vector<std::string> exchange(std::string_view bytes = {});
  // Fills in the other processes' slices. Throws CaseEnded.
  void share(const Problem& problem, TensorMap& outputs);
  // Those of all processes. Throws CaseEnded.
  std::vector<Finding> share(std::vector<Finding> findings);
  // Returns in the process of rank 0. The others wait for its verdict, and throw CaseEnded.
  void leave_judging_to_leader();
  // The last step of a case. Every process gets the same: the first failure, else the first skip, else
  // the pass.
  CaseResult agree(CaseResult own);

 private:
  // False if the case has ended.
  bool gather(char kind, std::string_view bytes, std::vector<std::string>& all);

  Ranks* processes_;
  std::optional<CaseResult> outcome_;
};

// Keeps one finding for each tensor.
void add_new_findings(std::vector<Finding>& findings, const std::vector<Finding>& more);

// Writes `world` into a collective case, if the op takes so many ranks.
void retarget(Case& c, int world);

}  // namespace kassay
