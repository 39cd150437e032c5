#include "kassay/harness/files/failures.h"

#include <fmt/core.h>

#include "kassay/golden/file_error.h"
#include "kassay/golden/reader.h"
#include "kassay/golden/writer.h"
#include "kassay/harness/files/golden.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// The id of a case that is alone in its file: in a part, or at the root of a replayed capture.
constexpr const char* kOnlyCase = "case";

StoredLayouts stored_layouts(const Placement& placement) {
  StoredLayouts layouts;
  for (const auto& [name, layout] : placement.layouts) layouts[name] = {layout.strides, layout.offset};
  return layouts;
}

// With no outputs in the file, a replay has only these to say which there were.
std::string with_output_dtypes(const std::string& run_settings, const Problem& problem) {
  std::vector<std::string> settings = split(run_settings, ',');
  std::erase_if(settings, [](const std::string& setting) { return setting.starts_with("dtype."); });
  for (const auto& [name, type] : problem.outputs)
    settings.push_back(fmt::format("dtype.{}={}", name, name_of(type.dtype)));
  return join(settings, ",");
}

}  // namespace

FailureFile::FailureFile(std::string path, FileHeader header, double max_tensor_bytes)
    : path_(std::move(path)), header_(std::move(header)), max_tensor_bytes_(max_tensor_bytes) {
  format_to_write(path_);
  parts_ = at_place("cannot write " + path_, [&] { return PendingFile(path_).temporary_path(); });
  std::filesystem::create_directory(parts_);
}

FailureFile::~FailureFile() {
  std::error_code ignored;
  std::filesystem::remove_all(parts_, ignored);
}

std::filesystem::path FailureFile::part_path(const std::string& id) const {
  return parts_ / fmt::format("{:x}.h5", std::hash<std::string>()(id));
}

bool FailureFile::fits(const Problem& problem) const {
  const auto is_small = [&](const auto& named) {
    const TensorType& type = problem.type(named.first);
    return static_cast<double>(element_count(type.shape) * bytes_of(type.dtype)) <= max_tensor_bytes_;
  };
  return std::ranges::all_of(problem.inputs, is_small) && std::ranges::all_of(problem.outputs, is_small);
}

void FailureFile::keep_outputs(const JudgedCall& call, const CaseResult& result) const {
  // With suspects it is a retrial, and the report shows the first run.
  if (result.status != Status::Fail || !call.job.suspects.empty() || !fits(call.problem)) return;
  const StoredLayouts layouts = stored_layouts(call.placement);
  try {
    CaseWriter writer(part_path(call.job.id), {});
    writer.add_case(kOnlyCase, call.problem, {{"convention", call.judging.policy.convention}}, layouts);
    writer.add_outputs(kOnlyCase, call.observed.outputs, layouts);
    writer.commit();
  } catch (const InputError&) {
    return;  // A full disk must not cost the verdict. write() says that the outputs are missing.
  }
}

void FailureFile::write_case(CaseWriter& writer, const Job& job, const CaseResult& result,
                             Problem problem) const {
  const std::string id = job.id.empty() ? kOnlyCase : job.id;
  Values notes = job_notes(job);
  notes.update({{"status", name_of(result.status)},
                {"reason", result.reason()},
                {"diagnosis", result.verdict.diagnosis},
                {"repro", result.repro}});
  if (!std::filesystem::exists(part_path(job.id))) {  // The kernel crashed, hung or gave an error.
    notes.set("run_settings", with_output_dtypes(notes.word("run_settings"), problem));
    writer.add_case(id, problem, notes, stored_layouts(job.placement(problem)));
    return;
  }
  const StoredCase kept =
      CaseReader(part_path(job.id).string(), {.max_tensor_bytes = max_tensor_bytes_}).read(kOnlyCase);
  problem.inputs = kept.inputs;  // Of several calls, those of the one that failed.
  notes.set("convention", kept.convention);
  writer.add_case(id, problem, notes, kept.layouts);
  writer.add_outputs(id, kept.outputs, kept.layouts);
}

std::vector<std::string> FailureFile::write(const std::vector<Job>& jobs, const Report& report) const {
  if (report.summary().failed == 0) return {fmt::format("No case failed, so {} was not written.", path_)};
  std::vector<std::string> lines;
  std::size_t saved = 0;
  CaseWriter writer(path_, header_);
  for (const CaseResult& result : report.cases) {
    if (result.status != Status::Fail) continue;
    const Job& job = *std::ranges::find(jobs, result.id, &Job::id);
    if (Problem problem = job.problem(0); fits(problem)) {
      if (!result.verdict.outputs.empty() && !std::filesystem::exists(part_path(job.id)))
        lines.push_back(fmt::format("The outputs of {} could not be kept.", job.id));
      write_case(writer, job, result, std::move(problem));
      std::filesystem::remove(part_path(job.id));  // Its room may be needed.
      ++saved;
    } else {
      lines.push_back(fmt::format("{} was not saved: a tensor is past --max-size.", job.id));
    }
  }
  if (saved == 0) return lines;
  writer.commit();
  lines.push_back(fmt::format("Saved {} failing case{} to {}.", saved, saved == 1 ? "" : "s", path_));
  return lines;
}

}  // namespace kassay
