// Times a case's kernel beside a device copy, and judges what the timed runs wrote.
#pragma once

#include "kassay/harness/run_job.h"

namespace kassay {

CaseResult bench_job(Target& target, const Job& job, const RunOptions& options = {});

}  // namespace kassay
