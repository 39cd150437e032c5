// Suites on Python kernels: in this process, and as the `verify` program.
#include <algorithm>

#include "bindings.h"
#include "kassay/compare/diagnosis/advice.h"
#include "kassay/compare/diagnosis/cross_examination.h"
#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/compare/report/html.h"
#include "kassay/compare/report/json.h"
#include "kassay/compare/report/junit.h"
#include "kassay/compare/report/markdown.h"
#include "kassay/compare/report/module_tree.h"
#include "kassay/compare/report/unlisted.h"
#include "kassay/compare/report_text.h"
#include "kassay/harness/call/digest.h"
#include "kassay/harness/explore/explorer.h"
#include "kassay/harness/explore/stand_ins.h"
#include "kassay/harness/files/text_file.h"
#include "kassay/harness/process/ranks.h"
#include "kassay/harness/process/worker.h"
#include "kassay/harness/run_job.h"
#include "kassay/harness/shrink.h"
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
    try {
      for (const nb::handle piece : ranks_.attr("all_gather")(nb::bytes(bytes.data(), bytes.size()))) {
        const auto received = nb::cast<nb::bytes>(piece);
        all.emplace_back(received.c_str(), received.size());
      }
    } catch (const nb::python_error& error) {
      throw Raised(error);
    }
    return all;
  }

 private:
  nb::object ranks_;
  int rank_, world_;
};

// Python steps through the cases, so that it can stop when one loses the device.
class Run {
 public:
  Run(const nb::object& target, Selection selection, const JudgeOptions& judging, const nb::object& ranks,
      double explore)
      : target_(adopt_target(target)), options_{judging, selection.parameters} {
    selection.explore = explore;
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
    for (const Op* op : explored_ops(selection, target_.info())) ops.push_back(op->name);
    report_ = cli::heading({.selection = selection, .judging = judging}, target_.info(), ops);
    selection_ = std::move(selection);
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

  // Stand-ins for declined cases, and then drawn ones, until one may have lost the device.
  void run_unlisted(const nb::callable& repro_of) {
    const nb::gil_scoped_release released;
    bool is_lost = false;
    const auto run_one = [&](Job job) {
      if (is_lost) return CaseResult();
      {
        const nb::gil_scoped_acquire held;
        job.repro = nb::cast<std::string>(repro_of(job.id));
      }
      CaseResult result = run(std::move(job), {});
      is_lost = lost_device(result);
      return result;
    };
    for (const Op* op : selected_ops(selection_)) {
      std::ranges::move(
          run_stand_ins(*op, jobs_, report_.cases, [&](const Case& c) { return run_one(job_of(c)); }),
          std::back_inserter(report_.cases));
    }
    if (is_lost) return;
    const auto has_time = for_seconds(selection_.explore);
    Explorer(selection_, explored_ops(selection_, target_.info()), target_.info().gpu, 0,
             [&](const Case& c) { return job_of(c); })
        .explore(
            [&](const Job& job) {
              return is_lost ? Status::Skip : report_.cases.emplace_back(run_one(job)).status;
            },
            [&] {
              return !is_lost &&
                     (ranks_ ? ranks_->all_gather(has_time() ? "1" : "0").front() == "1" : has_time());
            });
    arrange_unlisted(report_.cases);
  }

  void examine() {
    const nb::gil_scoped_release released;
    const auto again = [&](std::size_t index, const Suspects& suspects) {
      return run(index < jobs_.size() ? jobs_[index] : job_of(parse_case(report_.cases[index].id)), suspects);
    };
    const auto fresh = [&](const Case& c, const Suspects& suspects) {
      return run(make_job(c, report_.seed, report_.parameters), suspects);
    };
    cross_examine(report_, {again, fresh});
  }

  void shrink(double seconds) {
    const nb::gil_scoped_release released;
    const RunCase run_case = [&](const Case& c, double /*seconds*/, const Suspects& suspects) {
      try {
        return run(make_job(c, report_.seed, report_.parameters), suspects);
      } catch (const InputError&) {
        return CaseResult();
      }
    };
    shrink_failures(report_, run_case, seconds);
  }

  std::string report_json() {
    report_.complete = report_.cases.size() >= jobs_.size();
    if (!report_.complete) cross_examine(report_);  // The run stopped before examine().
    return to_json(report_);
  }

 private:
  [[nodiscard]] Job job_of(const Case& c) const {
    Selection only = selection_;
    only.cases = {c.id()};
    return select_jobs(only, options_.judging.policy, target_.info()).front();
  }

  CaseResult run(Job job, const Suspects& suspects) {
    job.suspects = suspects;
    job.named = false;
    return run_job(target_, job, options_);
  }

  Target target_;
  std::optional<PythonRanks> ranks_;
  RunOptions options_;
  Selection selection_;
  std::vector<Job> jobs_;
  Report report_;
};

constexpr Index kFailuresPerOp = 3;

std::string format_report(const std::string& json) {
  const Report report = report_from_json(json);
  std::string text = format_header(report);
  for (const std::string& op : report.ops()) text += format_op(report, op);
  return text + format_summary(report, kFailuresPerOp);
}

// Of cases that ran one by one. Any of a group's cases may be the one that was shrunk.
std::string summarise(const std::vector<std::string>& cases) {
  Report report;
  for (const std::string& json : cases) report.cases.push_back(case_result_from_json(json));
  cross_examine(report);
  for (const FailureGroup& group : group_failures(report)) {
    CaseResult& example = report.cases[group.cases.front()];
    const CaseResult* least = &example;
    for (const std::size_t index : group.cases) {
      const CaseResult& other = report.cases[index];
      if (!example.smallest) example.smallest = other.smallest;
      if (other.verdict.judged() > 0 && other.verdict.judged() < least->verdict.judged()) least = &other;
    }
    if (!example.smallest && least != &example)
      example.smallest = {least->id, least->repro.empty() ? least->id : least->repro};
  }
  // An example of every group, since these stand for the tests' own tracebacks.
  return format_summary(report, std::max<Index>(std::ssize(group_failures(report)), 1));
}

std::string report_of_modules(const std::vector<std::string>& cases, const std::string& device,
                              const std::string& model, const JudgeOptions& judging) {
  Report report{.device = {device}, .kernels = model, .judging = judging, .selection = kModules};
  for (const std::string& json : cases) report.cases.push_back(case_result_from_json(json));
  return to_json(report);
}

void save_report(const std::string& json, const std::string& path, Index max_skipped) {
  const Report report = report_from_json(json);
  write_text_file(path, path.ends_with(".html")  ? to_html(report, max_skipped)
                        : path.ends_with(".xml") ? to_junit(report, max_skipped)
                        : path.ends_with(".md")  ? to_markdown(report, max_skipped)
                                                 : json);
}

// What the user's files do wrong while they load is bad usage.
template <class Load>
auto loading(Load load) {
  const nb::gil_scoped_acquire held;
  try {
    return load();
  } catch (const nb::python_error& error) {
    const nb::module_ core = nb::module_::import_("kassay._core");
    if (error.matches(core.attr("NoSuchDevice"))) throw device::NoSuchDevice(nb::str(error.value()).c_str());
    if (error.matches(core.attr("InputError"))) throw InputError(nb::str(error.value()).c_str());
    throw InputError(error.what());
  }
}

int run_program(const std::vector<std::string>& words, const nb::callable& load, const nb::callable& open,
                const nb::callable& declare, const nb::callable& convert) {
  const auto open_kernel = [&](const cli::Arguments& arguments) {
    return loading([&] {
      enter(Stage::Loading);
      const nb::object kernels = load(arguments.kernel);
      enter(Stage::Opening);
      return adopt_target(open(arguments.kernel, kernels, arguments.device, Selection(arguments.selection),
                               arguments.local_rank));
    });
  };
  const auto declare_ops = [&](const cli::Arguments& arguments) {
    loading([&] { declare(arguments.ops_file, arguments.timeout.value_or(kLongTimeout)); });
  };
  const auto convert_file = [&](const std::string& path, double max_tensor_bytes) {
    return loading([&] { return nb::cast<std::string>(convert(path, max_tensor_bytes)); });
  };
  speak_to(Caller::Command);
  const nb::gil_scoped_release released;
  return cli::run_program(words, open_kernel, declare_ops, convert_file);
}

}  // namespace

void bind_running(nb::module_& module) {
  nb::class_<Run>(module, "Run")
      .def(nb::init<const nb::object&, Selection, const JudgeOptions&, const nb::object&, double>(),
           nb::arg("target"), nb::arg("selection"), nb::arg("judging"), nb::arg("ranks").none(),
           nb::arg("explore") = 0.0)
      .def("ids", &Run::ids)
      .def("run_next", &Run::run_next)
      .def("run_unlisted", &Run::run_unlisted)
      .def("examine", &Run::examine)
      .def("shrink", &Run::shrink)
      .def("report_json", &Run::report_json);
  module.def("fresh_seed", fresh_seed);
  module.def("check_device_name", check_device_name);
  module.def("report_of_modules", report_of_modules);
  module.def("format_report", format_report);
  module.def("summarise", summarise);
  module.def("exit_status", [](const std::string& json) { return int{exit_status(report_from_json(json))}; });
  module.def("save_report", save_report);
  module.def("run_program", run_program);
}

}  // namespace kassay::python
