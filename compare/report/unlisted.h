// Cases of a run that no suite lists, and what a run could not reach.
#pragma once

#include "kassay/compare/report/report.h"

namespace kassay {

// Tags: a case of --explore, and one that ran in place of a declined one.
inline constexpr const char* kDrawn = "drawn";
inline constexpr const char* kStandIn = "stand-in";
// Report::suite of a run that has only drawn cases.
inline constexpr const char* kExploring = "explore";

bool is_unlisted(const CaseResult& result);
// By the kernel, or by what it declares.
bool was_declined(const CaseResult& result);

// Puts the listed cases first, in their order; then the stand-ins by id; then the drawn cases. Of cases with
// one id, one stays: a failure, if there is one.
void arrange_unlisted(std::vector<CaseResult>& cases);

// For ops that verified something: each pattern, dtype and option that only skipped cases had.
std::vector<std::string> describe_unreached(const Report& report);

}  // namespace kassay
