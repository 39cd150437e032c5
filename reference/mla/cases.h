#pragma once

#include "kassay/reference/cases/case_builder.h"

namespace kassay::mla {

void list_decode_cases(CaseList& list);
void list_prefill_cases(CaseList& list);
void list_split_cases(CaseList& list);
void list_merge_cases(CaseList& list);
void list_fp8_cases(CaseList& list);
void list_sparse_cases(CaseList& list);

}  // namespace kassay::mla
