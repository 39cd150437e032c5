// Generated cases to a golden file.
#pragma once

#include "kassay/golden/writer.h"
#include "kassay/harness/plan/selection.h"

namespace kassay {

struct GoldenPlan {
  std::vector<Job> jobs;
  double bytes = 0;                   // see golden_bytes()
  std::vector<std::string> left_out;  // "id: why", for a listed case that the given parameters do not suit
};

// The smoke suite by default, and of a suite never the huge cases. Throws InputError.
GoldenPlan plan_golden(Selection selection, const Policy& policy);
void write_golden_case(CaseWriter& writer, const Job& job, const Policy& policy);

FileHeader file_header(std::uint64_t seed, const Policy& policy);
// The attributes that a file keeps of a job, for a replay.
Values job_notes(const Job& job);

}  // namespace kassay
