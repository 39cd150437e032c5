// Suites on Python kernels: in this process, and as the `verify` program.
#include <algorithm>

#include "bindings.h"
#include "kassay/compare/report/html.h"
#include "kassay/compare/report/json.h"
#include "kassay/compare/report/junit.h"
#include "kassay/compare/report_text.h"
#include "kassay/harness/call/digest.h"
#include "kassay/harness/process/ranks.h"
#include "kassay/harness/run_job.h"
#include "kassay/harness/files/text_file.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/verify/commands/commands.h"
#include "target.h"

namespace kassay::python {
namespace {

// Served by a kassay._ranks.Ranks.
class PythonRanks final : public Ranks {
 public:
  explicit PythonRanks(const nb::object& ranks)
      : ranks_(ranks), rank_(nb::cast<int>(ranks.attr("rank"))), world_(nb::cast<int>(ranks.attr("world"))) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int world() const override { return world_; }
  std::vector<std::string> all_gather(std::string_view bytes) override {
    const nb::gil_scoped_acquire held;
    std::vector<std::string> all;
    for (const nb::handle piece : ranks_.attr("all_gather")(nb::bytes(bytes.data(), bytes.size()))) {
      const auto received = nb::cast<nb::bytes>(piece);
      all.emplace_back(received.c_str(), received.size());
    }
    return all;
  }

 private:
  nb::object ranks_;
  int rank_, world_;
};

// Python steps through the cases, so that it sees Ctrl-C between them.
class Run {
 public:
  Run(const nb::object& target, Selection selection, const JudgeOptions& judging, const nb::object& ranks)
      : target_(adopt_target(target)), options_{judging} {
    if (!ranks.is_none()) {
      options_.ranks = &ranks_.emplace(ranks);
      selection.processes = ranks_->world();
    }
    options_.inspectors.emplace_back(keep_digests);
    check_selection(selection, judging.policy);
    jobs_ = select_jobs(selection, judging.policy, target_.info());
    std::vector<std::string> ops;
    ops.reserve(jobs_.size());
    for (const Job& job : jobs_) ops.push_back(job.op->name);
    report_ = cli::heading({.selection = selection, .judging = judging}, target_.info(), ops);
  }

  [[nodiscard]] std::vector<std::string> ids() const {
    std::vector<std::string> ids(jobs_.size());
    std::ranges::transform(jobs_, ids.begin(), &Job::id);
    return ids;
  }

  std::string run_next(const std::string& repro) {
    const nb::gil_scoped_release released;
    Job& job = jobs_.at(report_.cases.size());
    job.repro = repro;
    return name_of(report_.cases.emplace_back(run_job(target_, job, options_)).status);
  }

  std::string report_json() {
    report_.complete = report_.cases.size() == jobs_.size();
    return to_json(report_);
  }

 private:
  Target target_;
  std::optional<PythonRanks> ranks_;
  RunOptions options_;
  std::vector<Job> jobs_;
  Report report_;
};

std::string format_report(const std::string& json) {
  constexpr Index kFailuresPerOp = 3;
  const Report report = report_from_json(json);
  std::string text = format_header(report);
  for (const std::string& op : report.ops()) text += format_op(report, op);
  return text + format_summary(report, kFailuresPerOp);
}

void save_report(const std::string& json, const std::string& path) {
  const Report report = report_from_json(json);
  write_text_file(path, path.ends_with(".html")  ? to_html(report)
                        : path.ends_with(".xml") ? to_junit(report)
                                                 : json);
}

int run_program(const std::vector<std::string>& words, const nb::callable& open_kernel) {
  const nb::gil_scoped_release released;
  return cli::run_program(words, [&](const cli::Arguments& arguments) {
    const nb::gil_scoped_acquire held;
    try {
      return adopt_target(open_kernel(arguments.kernel, arguments.device, Selection(arguments.selection),
                                      JudgeOptions(arguments.judging)));
    } catch (const nb::python_error& error) {
      const nb::module_ core = nb::module_::import_("kassay._core");
      if (error.matches(core.attr("NoSuchDevice")))
        throw device::NoSuchDevice(nb::str(error.value()).c_str());
      if (error.matches(core.attr("InputError"))) throw InputError(nb::str(error.value()).c_str());
      throw InputError(error.what());
    }
  });
}

}  // namespace

void bind_running(nb::module_& module) {
  nb::class_<Run>(module, "Run")
      .def(nb::init<const nb::object&, Selection, const JudgeOptions&, const nb::object&>(),
           nb::arg("target"), nb::arg("selection"), nb::arg("judging"), nb::arg("ranks").none())
      .def("ids", &Run::ids)
      .def("run_next", &Run::run_next)
      .def("report_json", &Run::report_json);
  module.def("check_device_name", check_device_name);
  module.def("format_report", format_report);
  module.def("exit_status", [](const std::string& json) { return int{exit_status(report_from_json(json))}; });
  module.def("save_report", save_report);
  module.def("run_program", run_program);
}

}  // namespace kassay::python
