#include <fmt/core.h>

#include "kassay/harness/files/files.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/text.h"
#include "kassay/verify/byte_progress.h"
#include "kassay/verify/commands/commands.h"
#include "kassay/verify/damage_guard.h"
#include "kassay/verify/reporter.h"
#include "kassay/verify/run_files.h"

namespace kassay::cli {
namespace {

std::string file_word(const std::string& path) {
  return shell_word(path.starts_with('-') ? "./" + path : path);
}

std::string rerun_command(const Arguments& arguments, const CaseFile::Entry& entry) {
  std::string command = "verify check " + file_word(arguments.cases_file);
  if (!arguments.outputs_file.empty()) command += " " + file_word(arguments.outputs_file);
  if (arguments.audit) command += " --audit";

  return command + reading_flags(arguments, *entry.op) + judging_flags(arguments.judging) + " --case " +
         shell_word(entry.id);
}

Report heading(const Arguments& arguments, const CaseFile& file, const std::vector<std::string>& ops) {
  Report report{
      .seed = file.reader().header().seed,
      .device = {.name = arguments.audit ? "audit" : "file",
                 .model = arguments.outputs_file.empty() ? arguments.cases_file : arguments.outputs_file},
      .judging = arguments.judging,
      .parameters = arguments.selection.parameters};
  report.judging.policy = file.policy(arguments.judging.policy);
  report.preset = describe_preset(report.judging.policy, select_ops(ops));
  return report;
}

}  // namespace

int check_command(const Arguments& arguments) {
  using std::chrono_literals::operator""ms;
  check_report_paths(arguments);
  const bool two_files = !arguments.outputs_file.empty();
  const DamageGuard guard(arguments.cases_file + (two_files ? " or " + arguments.outputs_file : ""));

  std::optional<Reporter> reporter;
  std::string current;
  ByteProgress progress(250ms, [&](double bytes) {
    if (reporter) reporter->begin_case(fmt::format("{} read, at {}", format_bytes(bytes), current));
  });
  const ReadOptions reading{.overrides = arguments.selection.parameters,
                            .max_tensor_bytes = arguments.max_size,
                            .progress = [&](double bytes) { progress.add(bytes); }};
  const CaseFile file(arguments.cases_file, arguments.selection, reading);
  const auto outputs = two_files ? std::optional(CaseReader(arguments.outputs_file, reading)) : std::nullopt;
  const CheckOptions options{arguments.judging, outputs ? &*outputs : nullptr, arguments.partial,
                             arguments.audit};

  std::vector<std::string> ops;
  for (const CaseFile::Entry& entry : file.entries()) {
    validate_case(file, entry.id, options);
    ops.push_back(entry.op->name);
  }
  reporter.emplace(arguments, heading(arguments, file, ops), ops);
  catch_interrupts();
  try {
    for (const CaseFile::Entry& entry : file.entries()) {
      throw_if_interrupted();
      current = entry.id;
      reporter->begin_case(current);
      CaseResult result = check_case(file, entry.id, options);
      result.repro = rerun_command(arguments, entry);
      reporter->add(std::move(result));
    }
  } catch (const Interrupted&) {
    reporter->finish();
    throw;
  }
  return reporter->finish();
}

}  // namespace kassay::cli
