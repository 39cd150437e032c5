#include <fmt/core.h>

#include "kassay/compare/diagnosis/advice.h"
#include "kassay/golden/audit.h"
#include "kassay/golden/file_error.h"
#include "kassay/harness/call/digest.h"
#include "kassay/harness/files/files.h"

namespace kassay {
namespace {

struct OpenCase {
  StoredCase stored;
  JudgeOptions judging;
  StoredExpectations expected;  // for an audit
  Problem problem;
  bool is_golden = false;  // Then the problem has every output that the case asks for.
};

// The outputs must be those of the golden case, or they would be judged as another case's.
void require_golden_outputs(const Problem& golden, const TensorMap& outputs) {
  Dimensions dimensions = golden.dimensions;
  for (const auto& [name, output] : outputs) {
    if (!golden.outputs.contains(name)) continue;
    const DType dtype = golden.dtype(name);
    if (output.dtype() != dtype) {
      const bool wider = bytes_of(output.dtype()) > bytes_of(dtype);
      throw InputError(fmt::format("outputs/{} must be {}, not {}{}", name, name_of(dtype),
                                   name_of(output.dtype()),
                                   wider ? "; if it was widened, " + how_to_state_dtype({name}, dtype) : ""));
    }
    const TensorDeclaration& declaration = *golden.op->find_tensor(name);
    dimensions.fit(declaration, output.shape(), golden.op->has_rank_axis(declaration));
  }
}

void require_all_or_none(const CaseReader& reader, const StoredCase& stored) {
  const Op& op = *stored.op;
  const TensorMap& outputs = stored.outputs;
  for (const TensorDeclaration& output : op.outputs) {
    if (!outputs.empty() && output.presence == Presence::Required && !outputs.contains(output.name))
      throw InputError(
          fmt::format("{} needs the output {}{}", op.name, output.name, reader.list_tensors(stored.id)));
  }
}

const CaseReader& reader_of_outputs(const CaseFile& file, const CheckOptions& options) {
  return options.outputs != nullptr ? *options.outputs : file.reader();
}

OpenCase open_case(const CaseFile& file, const std::string& id, const CheckOptions& options) {
  OpenCase open{file.reader().read(id), options.judging};
  StoredCase& stored = open.stored;
  Policy& policy = open.judging.policy;
  if (policy.convention.empty()) policy.convention = stored.convention;
  policy = file.policy(policy);
  if (options.audit) {
    open.expected = file.reader().read_expectations(id);
    open.problem = file.problem(stored, expected_types(open.expected), policy);
    return open;
  }

  if (options.outputs != nullptr) stored.outputs = options.outputs->read_outputs(stored);
  TensorTypeMap types = file.golden_outputs(stored);
  const std::optional<Problem> golden =
      types.empty() ? std::nullopt : std::optional(file.problem(stored, types, policy));
  open.is_golden = golden.has_value();
  at_place(options.outputs != nullptr ? place_of(options.outputs->path(), id) : stored.place, [&] {
    require_all_or_none(reader_of_outputs(file, options), stored);
    if (golden) require_golden_outputs(*golden, stored.outputs);
  });
  for (const auto& [name, output] : stored.outputs) types[name] = output.type();
  if (options.outputs != nullptr && !golden)
    stored.place = place_of(file.reader().path() + " with " + options.outputs->path(), id);
  open.problem = file.problem(stored, types, policy);
  return open;
}

Verdict audit_case(const OpenCase& open, Index oracle_version) {
  if (open.expected.empty()) return {{{"missing", "", "the case has no stored expectations"}}};
  const Acceptance acceptance = acceptance_of(open.problem, open.judging.policy);
  Verdict verdict{.convention = acceptance.variants.front().name()};
  verdict.conventions = {verdict.convention};
  for (const AuditDifference& difference : audit(open.problem, acceptance, open.expected, oracle_version))
    verdict.findings.push_back({"audit", difference.output, difference.message});
  for (const auto& [name, type] : open.problem.outputs)
    verdict.outputs.push_back({.name = name, .judged = element_count(open.problem.live(name))});
  if (!verdict.failed() && verdict.judged() == 0) verdict.inconclusive = "the case expects no element";
  return verdict;
}

}  // namespace

void validate_case(const CaseFile& file, const std::string& id, const CheckOptions& options) {
  open_case(file, id, options);
}

CaseResult check_case(const CaseFile& file, const std::string& id, const CheckOptions& options) {
  const OpenCase open = open_case(file, id, options);
  CaseResult result{id, open.stored.op->name, open.stored.tags};
  result.note_dtypes(open.problem.slots);
  at_place(open.stored.place, [&] {
    try {
      if (options.audit) {
        result.conclude(audit_case(open, file.reader().header().oracle_version));
      } else if (!open.stored.outputs.empty()) {
        result.conclude(judge(open.problem, {open.stored.outputs}, open.judging));
        if (open.is_golden)
          std::erase_if(result.verdict.absent, [&](const auto& name) { return !open.problem.has(name); });
        add_digests(open.problem, open.stored.outputs, result);
      } else if (options.partial) {
        result.skip("no outputs");
      } else {
        result.conclude({{{"missing", "",
                           "the case has no outputs" +
                               (open.is_golden && options.outputs == nullptr
                                    ? ""
                                    : reader_of_outputs(file, options).list_tensors(id)) +
                               "; --partial skips such cases"}}});
      }
    } catch (const std::bad_alloc&) {
      throw InputError("the case does not fit in memory");
    }
  });
  return result;
}

}  // namespace kassay
