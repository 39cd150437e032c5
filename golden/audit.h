// A golden file's stored expectations against today's oracle.
#pragma once

#include "kassay/golden/expectation.h"
#include "kassay/golden/reader.h"

namespace kassay {

struct AuditDifference {
  std::string output;
  std::string message;  // names the dataset and its first element that differs
};

// One difference for each dataset that has any. Another libm or CPU may change an oracle's last bits, and so
// round a bound the other way; that is no difference. `oracle_version` is the file's.
std::vector<AuditDifference> audit(const Problem& problem, const Acceptance& acceptance,
                                   const StoredExpectations& stored, Index oracle_version);

}  // namespace kassay
