// Kernels that lack an optional output, and can tell only once they have run.
#pragma once

#include <stdexcept>

#include "kassay/harness/plan/job.h"

namespace kassay {

// Thrown by a kernel's run. what() is the output's name.
struct OmittedOutput : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Runs the job, and again without each output that its kernel omits. Such an output is not judged.
inline CaseResult run_without_omitted(Job job, const std::function<CaseResult(const Job&)>& run) {
  while (true) {
    try {
      return run(job);
    } catch (const OmittedOutput& omitted) {
      job.problem = [whole = job.problem, output = std::string(omitted.what())](Index call) {
        Problem problem = whole(call);
        problem.outputs.erase(output);
        return problem;
      };
    }
  }
}

}  // namespace kassay
