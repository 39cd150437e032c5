// Digests, by which two runs can tell that they had the same bits.
#pragma once

#include "kassay/harness/plan/job.h"

namespace kassay {

// "crc32:" and zlib's CRC-32 in hex.
std::string digest_of(std::string_view bytes);
// The same for the elements in `spans`, one after another, on all threads.
std::string digest_of(const Tensor& tensor, const Spans& spans);
// Gives each output of the result the digest of the elements that the kernel owns.
void add_digests(const Problem& problem, const TensorMap& outputs, CaseResult& result);
// The same, for RunOptions::inspectors.
inline void keep_digests(const JudgedCall& call, CaseResult& result) {
  add_digests(call.problem, call.observed.outputs, result);
}

}  // namespace kassay
