// What a run in one process shares with one under MPI.
#pragma once

#include "kassay/harness/explore/explorer.h"
#include "kassay/harness/process/worker.h"
#include "kassay/verify/reporter.h"
#include "kassay/verify/run_files.h"

namespace kassay::cli {

// The arguments outlive the task.
WorkerTask make_task(const Arguments& arguments, const RunFiles& files, Ranks* ranks = nullptr);
// A reporter for the shard's part of the worker's jobs. `remark` is added to the report's selection.
Reporter start_report(const Arguments& arguments, const Worker& worker, const Shard& shard,
                      const std::string& remark = "");
// Once the shard's listed cases of the op have run. The op's line follows, unless drawn cases are to come.
void add_stand_ins(const Arguments& arguments, Worker& worker, const Op& op, Reporter& reporter);
// `rank` picks other cases for each process of a shard.
Explorer make_explorer(const Arguments& arguments, const Worker& worker, const std::vector<const Op*>& ops,
                       Index rank = 0);
CaseResult run_drawn(Worker& worker, const Job& job);
// Tests the causes that the failures offer, and shrinks them. `report` has the shard's listed cases, in
// order.
void look_into_failures(const Arguments& arguments, Worker& worker, const Shard& shard, Report& report);

inline bool runs_on_all_ranks(const Arguments& arguments, const Op& op) {
  return op.collective && arguments.selection.processes > 0;
}

}  // namespace kassay::cli
