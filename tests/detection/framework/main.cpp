// Measures what the suite catches. Fails on a missed fault, a wrong cause or a false alarm.
#include <dlfcn.h>
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "framework/narrow.h"
#include "framework/table.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/text.h"

namespace kassay::detection {
namespace {

constexpr double kNamedShare = 0.8;

struct Options {
  std::string family, only;
  Terms terms;
  int right_seeds = 0, draws = 1500;
  bool long_tier = false, verbose = false, no_faults = false, no_rights = false, census = false;
  bool narrow = false;
};

void load_emulated_specimens() {
#ifdef KASSAY_EMULATED_SPECIMENS
  if (dlopen(KASSAY_EMULATED_SPECIMENS, RTLD_NOW) == nullptr) throw std::runtime_error(dlerror());
#endif
}

class Survey {
 public:
  explicit Survey(Options options) : options_(std::move(options)) {}

  bool run() {
    const std::size_t host_faults = registered_faults().size(), host_rights = registered_rights().size();
    load_emulated_specimens();
    const auto device = [](bool host) { return host ? "cpu" : "emu:gfx942"; };
    for (std::size_t i = 0; i < registered_faults().size() && !options_.no_faults; ++i)
      take(registered_faults()[i], device(i < host_faults));
    for (std::size_t i = 0; i < registered_rights().size() && !options_.no_rights; ++i)
      take(registered_rights()[i], device(i < host_rights));

    if (options_.terms.allclose) print_kinds(results_);
    print_families(results_, options_.terms.allclose);
    if (left_out_ > 0) fmt::print("\n{} slow faults were left for --long.\n", left_out_);
    for (const auto& [family, found] : results_) {
      const auto named = static_cast<double>(std::ranges::count_if(found.faults, &FaultResult::named));
      if (options_.only.empty() && options_.terms.op.empty() &&
          named < kNamedShare * static_cast<double>(found.faults.size()))
        report("TOO FEW NAMED", family, "");
    }
    for (const Op& op : all_ops()) {
      if (results_.contains(op.family) && is_selected({op.name}, "") && !options_.no_rights &&
          !implemented_.contains(op.name))
        report("NO RIGHT IMPLEMENTATION PASSED A CASE", op.name, "");
    }
    if (results_.empty()) report("NOTHING RUN", "no specimen was selected", "");
    return ok_;
  }

  // Runs nothing, so it also sees an op whose family has no test.
  bool take_census() {
    load_emulated_specimens();
    for (const Op& op : all_ops()) {
      if (std::ranges::none_of(registered_faults(),
                               [&](const Fault& f) { return f.op == op.name && !f.slow; }))
        report("NO PLANTED FAULT", op.name, "");
      if (std::ranges::none_of(registered_rights(), [&](const Right& r) { return contains(r.ops, op.name); }))
        report("NO RIGHT IMPLEMENTATION", op.name, "");
    }
    return ok_;
  }

 private:
  [[nodiscard]] bool is_selected(const std::vector<std::string>& ops, const std::string& title) const {
    return (options_.family.empty() || find_op(ops.front()).family == options_.family) &&
           (options_.terms.op.empty() || contains(ops, options_.terms.op)) &&
           title.find(options_.only) != std::string::npos;
  }

  // A verdict in capitals is a failure.
  void report(const std::string& verdict, const std::string& title, const std::string& message) {
    const bool bad = std::isupper(verdict.front()) != 0;
    ok_ = ok_ && !bad;
    if (!bad && !options_.verbose) return;
    fmt::print("{}: {}\n", verdict, title);
    for (const std::string& line : split(message, '\n')) {
      if (!line.empty()) fmt::print("    {}\n", line);
    }
  }

  void take(const Fault& fault, const char* device) {
    const std::string family = find_op(fault.op).family, title = fault.op + ": " + fault.name;
    if (!is_selected({fault.op}, title)) return;
    if (fault.slow && !options_.long_tier) {
      ++left_out_;
      return;
    }
    const FaultResult& found = results_[family].faults.emplace_back(examine(fault, device, options_.terms));
    if (!found.wrong_cause.empty()) report("WRONG CAUSE", title, found.wrong_cause);
    if (!found.caught) return report("MISSED", title, "");
    if (!found.named && !fault.says.empty())
      return report("NEVER SAYS '" + fault.says + "'", title, found.message);
    report(found.named ? "named" : "caught", title, found.message);
  }

  void take(const Right& right, const char* device) {
    const std::string family = find_op(right.ops.front()).family, title = family + ": " + right.name;
    if (!is_selected(right.ops, title)) return;
    Terms terms = options_.terms;
    terms.seeds = std::max(terms.seeds, options_.right_seeds);
    const RightResult& found = results_[family].rights.emplace_back(examine(right, device, terms));
    for (const std::string& id : found.weak_cases) report("WEAK CASE", id, "");
    implemented_.insert(found.ops_passed.begin(), found.ops_passed.end());
    if (!found.rejection.empty()) return report("REJECTED", title, found.rejection);
    report(found.passed > 0 ? "passed" : "NO CASE RAN", title, fmt::format("{} cases", found.passed));
  }

  Options options_;
  Results results_;
  std::set<std::string> implemented_;
  int left_out_ = 0;
  bool ok_ = true;
};

}  // namespace
}  // namespace kassay::detection

int main(int argc, char** argv) {
  kassay::detection::Options options;
  CLI::App app("Runs planted faults and right implementations through the suite.");
  app.add_option("--family", options.family, "Only this family's specimens");
  app.add_option("--op", options.terms.op, "Only this op's specimens, on this op");
  app.add_option("--only", options.only, "Only those whose op or name holds this text");
  app.add_flag("--no-faults", options.no_faults, "Leave out the faults");
  app.add_flag("--no-rights", options.no_rights, "Leave out the right implementations");
  app.add_option("--seeds", options.terms.seeds, "Seeds for each specimen")->check(CLI::PositiveNumber);
  app.add_flag("--table", options.terms.allclose, "Compare with allclose, kind by kind");
  app.add_flag("--thorough", options.terms.thorough,
               "Look for a wrong cause in every case that a fault fails");
  app.add_flag("--long", options.long_tier,
               "--thorough, the slow faults, and 20 seeds for right implementations")
      ->envname("KASSAY_LONG_TESTS");
  app.add_flag("--census", options.census, "Only check that each op has a fault and a right implementation");
  app.add_flag("--narrow", options.narrow, "Only the faults with narrow triggers, and what catches each");
  app.add_option("--draws", options.draws, "Cases that --explore may draw for a narrow fault");
  app.add_flag("-v,--verbose", options.verbose, "Print each fault's failure message");
  CLI11_PARSE(app, argc, argv);
  if (options.narrow)
    return kassay::detection::hunt_narrow_faults(options.family, options.terms.seeds, options.draws) ? 0 : 1;
  if (options.long_tier) {
    options.terms.thorough = true;
    options.right_seeds = 20;
  }
  kassay::detection::Survey survey(options);
  return (options.census ? survey.take_census() : survey.run()) ? 0 : 1;
}
