#include "kassay/harness/plan/kernel_forms.h"

#include <algorithm>
#include <map>

#include "kassay/harness/call/placement.h"
#include "kassay/reference/op/forms.h"

namespace kassay {
namespace {

kassay_kernel_flag flag_of(const Form& form) {
  static const std::map<std::string, kassay_kernel_flag> kFlags{
      {kF32Input, KASSAY_F32_INPUT}, {kNoWeight, KASSAY_NO_WEIGHT}, {kGateAndUp, KASSAY_GATE_AND_UP}};
  return kFlags.at(form.name);
}

}  // namespace

std::vector<const Form*> forms_among(const Op& op, std::uint32_t flags) {
  std::vector<const Form*> forms;
  for (const Form& form : op.forms) {
    if ((flags & flag_of(form)) != 0) forms.push_back(&form);
  }
  return forms;
}

std::uint32_t needed_forms(const Op& op, const Kernel& kernel) {
  if (!kernel.takes) return 0;
  const auto is_taken = [&](const std::string& tensor) { return kernel.takes->contains(tensor); };
  std::uint32_t flags = 0;
  for (const Form* form : forms_among(op, kernel.flags)) {
    const std::vector<std::string> dropped = changes_of(*form).dropped;
    if (!dropped.empty() && std::ranges::none_of(dropped, is_taken)) flags |= flag_of(*form);
  }
  return flags;
}

void decline_other_forms(const Kernel& kernel, const Problem& problem) {
  for (const Form* form : forms_among(*problem.op, ~kernel.flags)) {
    if (form->is_used(problem)) throw Skipped("the kernel is not declared to take the form " + form->name);
  }
}

}  // namespace kassay
