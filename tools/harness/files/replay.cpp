#include <fmt/core.h>

#include "kassay/golden/file_error.h"
#include "kassay/harness/files/files.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

constexpr Index kLargestOffset = 4096;  // as in a case id

// The harness needs addresses that rise with the logical index.
void take_layout(const std::string& name, const StoredLayout& stored, Layout& layout) {
  bool valid =
      stored.strides.size() == layout.shape.size() && stored.offset >= 0 && stored.offset <= kLargestOffset;
  Index least = 1;
  for (std::size_t axis = layout.shape.size(); valid && axis-- > 0;) {
    const Index stride = stored.strides[axis];
    valid = axis + 1 == layout.shape.size() ? stride == layout.strides[axis] || (axis == 0 && stride > 0)
                                            : stride >= least;
    if (valid) least = element_count(Shape{stride, layout.shape[axis]});
  }
  if (!valid) {
    throw InputError(fmt::format("strides {} and offset {} of {} do not lay out shape {} row by row",
                                 format_shape(stored.strides), stored.offset, name,
                                 format_shape(layout.shape)));
  }
  layout.strides = stored.strides;
  layout.offset = stored.offset;
}

Placement stored_placement(const StoredCase& stored, const Problem& problem) {
  return at_place(stored.place, [&] {
    Placement placement = place(problem, parse_case(*stored.op, stored.run_settings).values());
    for (const auto& [name, layout] : stored.layouts) take_layout(name, layout, placement.layouts.at(name));
    for (const auto& [output, input] : placement.aliases)
      placement.layouts[output] = placement.layouts.at(input);
    return placement;
  });
}

Problem stored_problem(const CaseFile& file, const std::string& id, const Policy& policy) {
  const StoredCase stored = file.reader().read(id);
  TensorTypeMap outputs = file.golden_outputs(stored);
  for (const auto& [name, output] : stored.outputs) outputs.try_emplace(name, output.type());
  return file.problem(stored, outputs, policy);
}

}  // namespace

void validate_replay(const CaseFile& file, const Selection& selection, const Policy& policy) {
  for (const CaseFile::Entry& entry : file.entries()) stored_problem(file, entry.id, policy);
  if (selection.cases.empty()) file.reader().require_no_lost_case();
}

std::vector<Job> replay_jobs(const CaseFile& file, const Selection& selection, const Policy& policy,
                             const TargetInfo& target) {
  std::vector<Job> jobs;
  for (const CaseFile::Entry& entry : file.entries()) {
    const Op& op = *entry.op;
    if (!target.conventions.contains(op.name) && selection.cases.empty() && !contains(selection.ops, op.name))
      continue;
    const StoredCase stored = file.reader().read(entry.id);
    Placement placement = stored_placement(stored, stored_problem(file, entry.id, policy));
    jobs.push_back(
        {.id = entry.id,
         .op = &op,
         .tags = stored.tags,
         .problem = [&file, id = entry.id, policy](Index) { return stored_problem(file, id, policy); },
         .placement = [placement = std::move(placement)](const Problem&) { return placement; },
         .named = !selection.cases.empty(),
         .run_settings = stored.run_settings});
  }
  return jobs;
}

}  // namespace kassay
