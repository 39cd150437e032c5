// Which forms of an op's tensors a kernel takes, from its kassay_kernel_flag bits.
#pragma once

#include <cstdint>
#include <vector>

#include "kassay/harness/call/kernel.h"
#include "kassay/reference/op/problem.h"

namespace kassay {

std::vector<const Form*> forms_among(const Op& op, std::uint32_t flags);
// The declared forms that drop only tensors which the kernel does not take: it can run no case without them.
std::uint32_t needed_forms(const Op& op, const Kernel& kernel);
// Throws Skipped if the problem is in a form that the kernel does not declare.
void decline_other_forms(const Kernel& kernel, const Problem& problem);

}  // namespace kassay
