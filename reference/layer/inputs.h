// The inputs of this family's cases. cases.cpp describes the patterns.
#pragma once

#include "kassay/reference/cases/case_builder.h"

namespace kassay::layer {

void generate_rope(CaseBuilder& b);
void generate_convolution(CaseBuilder& b);
void generate_routing(CaseBuilder& b);

}  // namespace kassay::layer
