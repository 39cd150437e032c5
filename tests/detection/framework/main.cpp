// Measures what the suite catches. Fails on a missed fault, a wrong cause or a false alarm.
#include <dlfcn.h>
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "framework/table.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/text.h"

namespace kassay::detection {
namespace {

constexpr double kNamedShare = 0.8;

struct Options {
  std::string family, only;
  Terms terms;
  int right_seeds = 0;
  bool long_tier = false, verbose = false, no_faults = false, no_rights = false;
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
      if (options_.only.empty() && named < kNamedShare * static_cast<double>(found.faults.size()))
        report("TOO FEW NAMED", family, "");
    }
    for (const Op& op : all_ops()) {
      if (results_.contains(op.family) && options_.only.empty() && !options_.no_rights &&
          !implemented_.contains(&op))
        report("NO RIGHT IMPLEMENTATION", op.name, "");
    }
    if (results_.empty()) report("NOTHING RUN", "no specimen was selected", "");
    return ok_;
  }

 private:
  [[nodiscard]] bool is_selected(const std::string& family, const std::string& title) const {
    return (options_.family.empty() || family == options_.family) &&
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
    if (!is_selected(family, title)) return;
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
    const std::string family = select_ops(right.ops).front()->family, title = family + ": " + right.name;
    if (!is_selected(family, title)) return;
    Terms terms = options_.terms;
    terms.seeds = std::max(terms.seeds, options_.right_seeds);
    const RightResult& found = results_[family].rights.emplace_back(examine(right, device, terms));
    for (const std::string& id : found.weak_cases) report("WEAK CASE", id, "");
    for (const Op* op : select_ops(right.ops)) implemented_.insert(op);
    if (!found.rejection.empty()) return report("REJECTED", title, found.rejection);
    report(found.passed > 0 ? "passed" : "NO CASE RAN", title, fmt::format("{} cases", found.passed));
  }

  Options options_;
  Results results_;
  std::set<const Op*> implemented_;
  int left_out_ = 0;
  bool ok_ = true;
};

}  // namespace
}  // namespace kassay::detection

int main(int argc, char** argv) {
  kassay::detection::Options options;
  CLI::App app("Runs planted faults and right implementations through the suite.");
  app.add_option("--family", options.family, "Only this family's specimens");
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
  app.add_flag("-v,--verbose", options.verbose, "Print each fault's failure message");
  CLI11_PARSE(app, argc, argv);
  if (options.long_tier) {
    options.terms.thorough = true;
    options.right_seeds = 20;
  }
  return kassay::detection::Survey(options).run() ? 0 : 1;
}
