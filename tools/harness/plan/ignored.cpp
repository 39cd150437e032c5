#include "kassay/harness/plan/ignored.h"

#include <fmt/core.h>

#include "kassay/harness/call/placement.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

// What the op makes of a parameter that is left out, from what the kernel sees. Empty if that is too little.
std::string default_of(const Knob& knob, const Problem& problem, const std::set<std::string>& taken) {
  if (!knob.fallback.empty()) return canonical_value(knob, knob.fallback);
  ProblemRequest request{.inputs = problem.inputs, .dtypes = problem.slots};
  for (const auto& [name, text] : problem.parameters) {
    if (name != knob.name) request.parameters.set(name, text);
  }
  for (const auto& [name, type] : problem.outputs) {
    request.optional.insert(name);
    request.dtypes[name] = type.dtype;
    if (taken.contains(name)) request.outputs[name] = type;
  }
  try {
    const Values resolved = make_problem(*problem.op, request).parameters;
    return resolved.has(knob.name) ? resolved.word(knob.name) : "";
  } catch (const InputError&) {
    const Knob* usual = find_named(problem.op->settings, knob.name);
    return usual != nullptr ? usual->fallback : "";
  }
}

}  // namespace

void decline_what_is_ignored(const Kernel& kernel, const Problem& problem, const Values& fixed) {
  if (!kernel.takes) return;
  const auto decline = [](const std::string& name, const std::string& more) {
    throw Skipped(fmt::format("the kernel declined: it takes no argument {}{}", name, more));
  };
  for (const TensorDeclaration& input : problem.op->inputs) {
    if (input.presence != Presence::Required && problem.has(input.name) &&
        !kernel.takes->contains(input.name))
      decline(input.name, "");
  }
  for (const Knob& knob : problem.op->parameters) {
    // A required parameter has no default, so which value the kernel has built in is for the judge to find.
    if (knob.required || kernel.takes->contains(knob.name) || !problem.parameters.has(knob.name)) continue;
    const std::string assumed = fixed.has(knob.name) ? canonical_value(knob, fixed.word(knob.name))
                                                     : default_of(knob, problem, *kernel.takes);
    if (assumed.empty()) decline(knob.name, ", which this case sets");
    if (canonical_value(knob, assumed) != canonical_value(knob, problem.parameters.word(knob.name)))
      decline(knob.name, ", which this case changes from " + assumed);
  }
}

}  // namespace kassay
