#include "kassay/harness/files/check_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "kassay/compare/gate/list_lines.h"
#include "kassay/golden/file_error.h"
#include "kassay/harness/files/paths.h"
#include "kassay/reference/support/text.h"

namespace kassay {

class CheckPlan::OpenPart {
 public:
  OpenPart(const CheckPlan& plan, const CheckedFiles& files, const Selection& selection)
      : file(announced(plan, files), selection, plan.reading_), options(plan.options_) {
    if (!files.outputs) return;
    ReadOptions reading = plan.reading_;
    auto& ops = reading.outputs_of.emplace();
    // A case that is not selected may be of an op that is not known here.
    const Op* some_op = file.entries().empty() ? nullptr : file.entries().front().op;
    for (const std::string& id : file.reader().ids()) ops[id] = some_op;
    for (const CaseFile::Entry& entry : file.entries()) ops[entry.id] = entry.op;
    options.outputs = &outputs.emplace(*files.outputs, reading);
  }

  CaseFile file;
  std::optional<CaseReader> outputs;
  CheckOptions options;

 private:
  static const Source& announced(const CheckPlan& plan, const CheckedFiles& files) {
    plan.announce_(files.cases.name() + (files.outputs ? " or " + files.outputs->name() : ""));
    return files.cases;
  }
};

CheckPlan::CheckPlan(const std::vector<Source>& sources, Selection selection, ReadOptions reading,
                     CheckOptions options, Announce announce)
    : selection_(std::move(selection)),
      reading_(with_selection(std::move(reading), selection_)),
      options_(std::move(options)),
      announce_(std::move(announce)) {
  const bool paired = is_pair(sources);
  std::vector<const Op*> ops;
  for (const auto& [source, own, labels] :
       name_cases(paired ? std::vector{sources[0]} : sources, selection_, reading_, announce_)) {
    Part& part = parts_.emplace_back(Part{{source, paired ? std::optional(sources[1]) : std::nullopt}});
    const OpenPart open(*this, part.files, own);
    if (ops.empty()) {
      seed_ = open.file.reader().header().seed;
      policy_ = open.file.policy(options_.judging.policy);
    }
    for (const CaseFile::Entry& entry : open.file.entries()) {
      validate_case(open.file, entry.id, open.options);
      part.cases.push_back({entry.id, labels.at(entry.id), entry.op});
      ops.push_back(entry.op);
    }
    if (!own.cases.empty()) continue;
    open.file.reader().require_no_lost_case();
    if (open.outputs) open.outputs->require_no_lost_case();
  }
  check_overrides(selection_.parameters, ops);
  if (selection_.cases.empty() && !ops.empty()) require_names_used(reading_);
}

// The second of two files holds the outputs of the first if it has no inputs, or if it is a copy of a file
// with no outputs to which they were added.
bool CheckPlan::is_pair(const std::vector<Source>& sources) const {
  if (sources.size() != 2 || options_.audit) return false;
  announce_(sources[0].name() + " or " + sources[1].name());
  const CaseReader first(sources[0], reading_);
  const std::vector<std::string> ids = first.ids();
  ReadOptions reading = reading_;
  const Op* op = reading.op = &first.op_of(ids.front());
  const CaseReader second(sources[1], reading);
  if (!second.holds("inputs", op)) return true;
  const auto is_in_first = [&](const std::string& id) { return std::ranges::binary_search(ids, id); };
  return !first.holds("outputs", op) && std::ranges::all_of(second.ids(), is_in_first);
}

std::vector<NamedCases> name_cases(const std::vector<Source>& sources, const Selection& selection,
                                   const ReadOptions& reading, const Announce& announce) {
  std::vector<NamedCases> files;
  std::map<std::string, int> files_with_id;
  std::map<FileIdentity, std::string> given;
  for (const Source& source : sources) {
    const std::string& path = source.paths.front();
    if (const auto [earlier, is_new] = given.emplace(identity_of_file(path), path); !is_new)
      throw FileError(path + ": it is the same file as " + earlier->second);
    announce(source.name());
    NamedCases& file = files.emplace_back(NamedCases{source, selection});
    file.selection.cases.clear();
    for (const std::string& id : CaseReader(source, reading).ids()) ++files_with_id[file.labels[id] = id];
  }
  std::vector<std::string> labels;
  for (NamedCases& file : files) {
    for (auto& [id, label] : file.labels) {
      if (files_with_id[id] > 1) label = file.source.paths.front() + ":" + id;
      labels.push_back(label);
    }
  }
  for (const std::string& wanted : selection.cases) {
    // An id that has a * or a [ of its own means that case alone.
    const bool is_id = files_with_id.contains(wanted) || contains(labels, wanted);
    const auto fits = [&](const std::string& name) { return is_id ? name == wanted : matches(wanted, name); };
    bool found = false;
    for (NamedCases& file : files) {
      for (const auto& [id, label] : file.labels) {
        if (!fits(id) && !fits(label)) continue;
        found = true;
        file.selection.cases.push_back(id);
      }
    }
    if (found) continue;
    at_place(sources.size() == 1 ? sources.front().name() : "--case",
             [&] { throw_unknown("case", wanted, labels); });
  }
  std::erase_if(
      files, [&](const NamedCases& file) { return file.selection.cases.empty() != selection.cases.empty(); });
  return files;
}

std::vector<PlannedCase> CheckPlan::cases() const {
  std::vector<PlannedCase> all;
  for (const Part& part : parts_) all.insert(all.end(), part.cases.begin(), part.cases.end());
  return all;
}

std::string CheckPlan::judged_files() const {
  const CheckedFiles& first = parts_.front().files;
  if (parts_.size() > 1) return fmt::format("{} and {} more", first.cases.paths.front(), parts_.size() - 1);
  return first.outputs.value_or(first.cases).name();
}

void CheckPlan::check(
    const std::function<void(const CheckedFiles&, const PlannedCase&, CaseResult)>& take) const {
  for (const Part& part : parts_) {
    if (part.cases.empty()) continue;
    Selection all{.parameters = selection_.parameters};
    for (const PlannedCase& c : part.cases) all.cases.push_back(c.id);
    const OpenPart open(*this, part.files, all);
    for (const PlannedCase& c : part.cases) {
      CaseResult result = check_case(open.file, c.id, open.options);
      result.id = c.label;
      take(part.files, c, std::move(result));
    }
  }
}

CaseResult CheckPlan::check_again(std::size_t index, const std::vector<std::string>& suspects) const {
  auto part = parts_.begin();
  for (; index >= part->cases.size(); ++part) index -= part->cases.size();
  const std::string& id = part->cases[index].id;
  OpenPart open(*this, part->files, {.cases = {id}, .parameters = selection_.parameters});
  open.options.judging.suspects = suspects;
  return check_case(open.file, id, open.options);
}

}  // namespace kassay
