#include "kassay/verify/report_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>

#include "kassay/compare/report/html.h"
#include "kassay/compare/report/json.h"
#include "kassay/compare/report/junit.h"
#include "kassay/compare/report/markdown.h"
#include "kassay/harness/files/paths.h"
#include "kassay/harness/files/text_file.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::cli {
namespace {

namespace fs = std::filesystem;

struct Form {
  const char* flag;
  std::string Arguments::*path;
  decltype(ReportFile::format) format;
  const char* mark;  // near the start of every such report
};

constexpr std::array kForms{
    Form{"--json", &Arguments::json,
         [](const Report& report, std::optional<Index>) { return to_json(report); }, "\"oracle_version\":"},
    Form{"--html", &Arguments::html, to_html, "<title>kassay"},
    Form{"--junit", &Arguments::junit, to_junit, "<testsuites name=\"kassay\""},
    Form{"--markdown", &Arguments::markdown, to_markdown, "## kassay"}};

bool is_file(const std::string& path) {
  std::error_code unknown;
  return !is_stream(path) && fs::is_regular_file(path, unknown);
}

std::string start_of(const std::string& path) {
  std::string start(1024, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start;
}

// A module or a library may be found along a search path, or be loaded by another, so no flag need name it.
bool is_code(const std::string& path) {
  std::error_code unknown;
  return is_file(path) &&
         (fs::canonical(path, unknown).extension() == ".py" || start_of(path).starts_with("\177ELF"));
}

// By what each is to the command.
std::map<FileIdentity, std::string> inputs_of(const Arguments& arguments) {
  std::map<FileIdentity, std::string> inputs;
  const auto add = [&](const char* role, const std::string& path) {
    if (!path.empty()) inputs.emplace(identity_of_file(path), fmt::format("{} {}", role, path));
  };
  add("the plugin", arguments.plugin);
  add("the kernel", arguments.kernel.substr(0, arguments.kernel.rfind(':')));
  add("the file of ops", arguments.ops_file);
  add("the model", config_file_of(arguments.model_file));
  add("the file of cases", arguments.cases_file);
  for (const std::string& path : arguments.more_files) add("the file of cases", path);
  for (const std::string& path : arguments.reports) add("the shard", path);
  add("the known failures", arguments.known_failures);
  add("the accepted changes", arguments.accept);
  return inputs;
}

}  // namespace

std::vector<ReportFile> report_files(const Arguments& arguments) {
  std::vector<ReportFile> files;
  for (const Form& form : kForms) {
    const std::string& path = arguments.*form.path;
    if (path.empty()) continue;
    files.push_back({path, form.format,
                     arguments.baseline && !is_stream(path) &&
                         identity_of_file(path) == identity_of_file(*arguments.baseline)});
  }
  return files;
}

void claim_outputs(const Arguments& arguments) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then an error like a full disk.
  const std::map<FileIdentity, std::string> inputs = inputs_of(arguments);
  std::map<FileIdentity, std::string> outputs;
  std::string fault;
  // Whether the path is the run's to write.
  const auto claim = [&](const std::string& flag, const std::string& path) {
    if (path.empty() || is_stream(path)) return false;
    const FileIdentity file = identity_of_file(path);
    const bool is_baseline = arguments.baseline && file == identity_of_file(*arguments.baseline);
    const std::string input = inputs.contains(file)             ? inputs.at(file)
                              : is_baseline && flag != "--json" ? "the baseline " + *arguments.baseline
                              : is_code(path)                   ? "code"
                                                                : "";
    const auto [output, is_new] = outputs.emplace(file, flag + " " + path);
    if (fault.empty() && (!input.empty() || !is_new))
      fault = fmt::format("{} {} would overwrite {}", flag, path, input.empty() ? output->second : input);
    return input.empty() && !is_baseline;
  };
  claim("--save-failures", arguments.failures_file);
  claim("--out", arguments.out);
  std::vector<ReportFile> earlier;
  for (const Form& form : kForms) {
    const std::string& path = arguments.*form.path;
    if (claim(form.flag, path) && is_file(path) && arguments.command != Command::List &&
        (fault.empty() || start_of(path).find(form.mark) != std::string::npos))
      earlier.push_back({path, form.format});
  }
  for (const ReportFile& file : earlier) {
    if (!write_incomplete(file, {}) && fault.empty())
      fault = fmt::format("cannot write {}, which holds an earlier run's report", file.path);
  }
  if (!fault.empty()) throw InputError(fault);
}

// Any word may have been meant as an input, as after a misspelt --baseline, and a flag may have taken the
// wrong word. So a file is touched only if it is a report of that form, and no other word names it.
void invalidate_reports_named_in(const std::vector<std::string>& words) {
  std::vector<std::string> pieces;
  for (const std::string& word : words) {
    const std::size_t equals = word.starts_with("-") ? word.find('=') : std::string::npos;
    pieces.push_back(word.substr(0, equals));
    if (equals != std::string::npos) pieces.push_back(word.substr(equals + 1));
  }
  const auto form_before = [&](std::size_t i) {
    return i == 0 ? kForms.end() : std::ranges::find(kForms, pieces[i - 1], &Form::flag);
  };
  std::map<FileIdentity, ReportFile> earlier;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const auto form = form_before(i);
    if (form != kForms.end() && is_file(pieces[i]) &&
        start_of(pieces[i]).find(form->mark) != std::string::npos)
      earlier.emplace(identity_of_file(pieces[i]), ReportFile{pieces[i], form->format});
  }
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    if (form_before(i) == kForms.end()) earlier.erase(identity_of_file(pieces[i]));
  }
  for (const auto& [identity, file] : earlier) write_incomplete(file, {});
}

void check_report_paths(const Arguments& arguments) {
  for (const ReportFile& file : report_files(arguments)) check_writable(file.path);
}

bool write_incomplete(const ReportFile& file, Report report) {
  report.complete = false;
  try {
    write_text_file(file.path, file.format(report, std::nullopt));
    return true;
  } catch (const InputError&) {
    // Either of these works on a full disk; the second also in a folder that cannot be written.
    std::error_code error;
    const fs::path target = fs::weakly_canonical(file.path, error);
    fs::remove(target, error);
    if (error) fs::resize_file(target, 0, error);
    return !error;
  }
}

}  // namespace kassay::cli
