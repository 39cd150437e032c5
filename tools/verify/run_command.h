// What a run in one process shares with one under MPI.
#pragma once

#include "kassay/harness/process/worker.h"
#include "kassay/verify/reporter.h"
#include "kassay/verify/run_files.h"

namespace kassay::cli {

// The arguments outlive the task.
WorkerTask make_task(const Arguments& arguments, const RunFiles& files, Ranks* ranks = nullptr);
// A reporter for the shard's part of the worker's jobs. `remark` is added to the report's selection.
Reporter start_report(const Arguments& arguments, const Worker& worker, const Shard& shard,
                      const std::string& remark = "");

}  // namespace kassay::cli
