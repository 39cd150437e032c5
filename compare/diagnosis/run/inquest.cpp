#include "kassay/compare/diagnosis/run/inquest.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "kassay/compare/diagnosis/failure_groups.h"
#include "kassay/compare/diagnosis/run/conditions.h"
#include "kassay/compare/diagnosis/run/fresh_shapes.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay::diagnosis {
namespace {

constexpr std::size_t kMostValues = 8;  // of one parameter
constexpr std::size_t kMostPassing = 64, kFreshShapes = 16;
// A cause that so many failures show is true of them, though the kernel avoids it elsewhere.
constexpr std::size_t kAmpleSupport = 8;
constexpr Index kLargestPassing = Index{1} << 20;

// A case of the run or a fresh one, with all that it has said so far.
struct Witness {
  CaseResult result;
  std::optional<Case> c = case_of(result);
  std::optional<std::size_t> index;  // in the report

  [[nodiscard]] bool failed() const { return result.status == Status::Fail; }
  [[nodiscard]] const Cause* on(const std::string& key) const { return result.verdict.grounds.find(key); }
  [[nodiscard]] bool fits(const std::string& key) const { return on(key) != nullptr && on(key)->fits(); }
  [[nodiscard]] bool offers(const std::string& key) const {
    return on(key) != nullptr && on(key)->is_offered();
  }
};

bool has_wrong_numbers(const CaseResult& result) {
  return std::ranges::any_of(result.verdict.findings, is_by_numbers);
}

// "parameter:eps" for all of its values.
std::string subject_of(const std::string& key) { return key.substr(0, key.find('=')); }

// The same data, laid out and called in the plainest way.
Case without_run_settings(Case c) {
  std::erase_if(c.settings, [](const auto& setting) {
    const std::string& name = setting.first;
    return find_named(run_settings(), name) != nullptr || name.starts_with("stride.") ||
           name.starts_with("offset.");
  });
  return c;
}

class Inquest {
 public:
  Inquest(Report& report, const std::string& op, const Retrials& retrials)
      : report_(report), op_(op), retrials_(retrials) {
    for (std::size_t i = 0; i < report.cases.size(); ++i) {
      const CaseResult& result = report.cases[i];
      if (result.op == op && has_wrong_numbers(result)) witnesses_.push_back({.result = result, .index = i});
    }
  }

  void run() {
    list_suspects();
    if (suspects_.empty()) return;
    if (retrials_.again) hear_failures();
    strike_out();
    if (retrials_.again) hear_passes();
    if (retrials_.fresh) hear_fresh_shapes();
    strike_out();
    drop_outdone();
    for (const Witness& witness : witnesses_) {
      if (witness.index && witness.failed()) rewrite(report_.cases[*witness.index].verdict, witness);
    }
  }

 private:
  [[nodiscard]] Index count_fitting(const std::string& key) const {
    return std::ranges::count_if(witnesses_, [&](const Witness& w) { return w.failed() && w.fits(key); });
  }

  // Each case fits a parameter as closely as it can. Of those values the commonest and the longest are kept.
  void list_suspects() {
    std::map<std::string, Suspects> by_subject;
    for (const Witness& witness : witnesses_) {
      for (const Cause& cause : witness.result.verdict.grounds.causes) {
        if (cause.stance == Stance::Predicts) named_.insert(cause.key);
        if (!cause.is_offered()) continue;
        Suspects& values = by_subject[subject_of(cause.key)];
        if (!contains(values, cause.key)) values.push_back(cause.key);
      }
    }
    for (auto& [subject, values] : by_subject) {
      std::ranges::stable_sort(values, std::greater(),
                               [&](const std::string& key) { return count_fitting(key); });
      if (values.size() > kMostValues) {
        std::ranges::stable_sort(values.begin() + kMostValues / 2, values.end(), std::greater(),
                                 &std::string::size);
        values.resize(kMostValues);
      }
      suspects_.insert(suspects_.end(), values.begin(), values.end());
    }
  }

  // What was only a hint where it came up is not named on the word of another case.
  void record(Witness& witness, std::vector<Cause> causes) const {
    for (Cause& cause : causes) {
      if (!named_.contains(cause.key) && cause.stance == Stance::Predicts)
        cause = {cause.key, Stance::Fits, "", cause.instead_of};
      witness.result.verdict.grounds.causes.push_back(std::move(cause));
    }
  }

  // A contradiction that goes away in a plain layout is the doing of a second fault.
  [[nodiscard]] std::vector<Cause> apart_from_layout(const Witness& witness,
                                                     std::vector<Cause> causes) const {
    Suspects disputed;
    for (const Cause& cause : causes) {
      if (cause.stance == Stance::Contradicts) disputed.push_back(cause.key);
    }
    if (disputed.empty() || !witness.c || !retrials_.fresh) return causes;
    const Case plain = without_run_settings(*witness.c);
    if (plain.settings == witness.c->settings) return causes;
    const Grounds plainly = retrials_.fresh(plain, disputed).verdict.grounds;
    for (Cause& cause : causes) {
      const Cause* other = plainly.find(cause.key);
      if (other != nullptr && other->stance != Stance::Contradicts) cause.stance = Stance::Silent;
    }
    return causes;
  }

  void hear_failures() {
    for (Witness& witness : witnesses_) {
      Suspects unheard = suspects_;
      std::erase_if(unheard, [&](const std::string& key) { return witness.on(key) != nullptr; });
      if (unheard.empty()) continue;
      const CaseResult again = retrials_.again(witness.index.value(), unheard);
      std::vector<Cause> causes = again.verdict.grounds.causes;
      // A failure that does not recur has a cause of another kind.
      if (again.status == Status::Pass) {
        for (Cause& cause : causes) cause.stance = Stance::Silent;
      }
      record(witness, apart_from_layout(witness, causes));
      if (has_own_cause(witness)) continue;
      // Nothing can excuse it, so the rest need not be asked.
      for (const std::string& key : Suspects(suspects_)) {
        if (opposes(witness, key)) strike(key, witness);
      }
    }
  }

  // The cases of a capture may come from several kernels, so there a right one says nothing of a wrong one.
  void hear_passes() {
    Suspects named = suspects_;
    std::erase_if(named, [](const std::string& key) { return key.starts_with("allowance:"); });
    std::vector<std::size_t> passed;
    for (std::size_t i = 0; i < report_.cases.size() && !named.empty(); ++i) {
      const CaseResult& result = report_.cases[i];
      if (result.op == op_ && result.status == Status::Pass && result.verdict.judged() <= kLargestPassing &&
          case_of(result)) {
        passed.push_back(i);
      }
    }
    const std::size_t count = std::min(passed.size(), kMostPassing);
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t index = passed[i * passed.size() / count];
      const CaseResult again = retrials_.again(index, named);
      if (again.status != Status::Pass) continue;
      witnesses_.push_back({.result = report_.cases[index], .index = index});
      record(witnesses_.back(), again.verdict.grounds.causes);
    }
  }

  void hear_fresh_shapes() {
    FreshShapes shapes(report_, op_);
    const std::size_t listed = witnesses_.size();
    for (const std::string& key : Suspects(suspects_)) {
      const auto is_tried = [&](const Witness& w) { return w.failed() && w.fits(key); };
      if (!contains(suspects_, key) ||
          std::any_of(witnesses_.begin() + static_cast<Index>(listed), witnesses_.end(), is_tried)) {
        continue;
      }
      std::vector<const CaseResult*> failures;
      for (const Witness* witness : supporters(key)) failures.push_back(&witness->result);
      for (const Case& c : shapes.near(failures, kFreshShapes)) {
        Witness witness{retrials_.fresh(c, suspects_)};
        // The kernel is not made for such shapes, and another try may cost the device.
        if (witness.failed() && witness.result.verdict.outputs.empty() &&
            symptom_of(witness.result.verdict) != "kernel") {
          return;
        }
        if (witness.result.status != Status::Pass && !has_wrong_numbers(witness.result)) continue;
        record(witness, apart_from_layout(witness, std::exchange(witness.result.verdict.grounds.causes, {})));
        witnesses_.push_back(std::move(witness));
      }
      strike_out();
    }
  }

  [[nodiscard]] std::vector<const Witness*> supporters(const std::string& key) const {
    std::vector<const Witness*> found;
    for (const Witness& witness : witnesses_) {
      if (witness.offers(key)) found.push_back(&witness);
    }
    return found;
  }

  // A value that may have been tuned to the failure is no cause of it.
  [[nodiscard]] bool has_own_cause(const Witness& witness) const {
    return std::ranges::any_of(suspects_, [&](const std::string& key) {
      if (!key.starts_with("parameter:")) return witness.fits(key);
      // A kernel that scales a parameter has more values of it than are kept as suspects.
      return std::ranges::any_of(witness.result.verdict.grounds.causes, [&](const Cause& cause) {
        return cause.fits() && named_.contains(cause.key) && subject_of(cause.key) == subject_of(key);
      });
    });
  }

  // Whether the case has another value of the parameter that the cause replaces. A kernel that scales it then
  // fails there in another way.
  [[nodiscard]] bool has_other_value(const Cause& cause) const {
    const auto replaces_same = [&](const Witness* w) {
      return w->on(cause.key)->instead_of == cause.instead_of;
    };
    return cause.key.starts_with("parameter:") && std::ranges::none_of(supporters(cause.key), replaces_same);
  }

  [[nodiscard]] bool opposes(const Witness& witness, const std::string& key) const {
    const Cause* cause = witness.on(key);
    if (cause != nullptr && cause->stance != Stance::Contradicts) return false;
    if (!witness.failed()) return cause != nullptr;
    // No value is sought for a fresh shape, and the search may miss one.
    if (cause != nullptr && has_other_value(*cause) &&
        (!witness.index || supporters(key).size() >= kAmpleSupport))
      return false;
    std::set<std::string> spoilt;
    for (const Witness* supporter : supporters(key)) {
      for (const Finding& finding : supporter->result.verdict.findings) spoilt.insert(finding.tensor);
    }
    // A failure that could not be asked contradicts the cause if it is of the same kind.
    const std::vector<Finding>& findings = witness.result.verdict.findings;
    if (cause == nullptr && std::ranges::count(findings, "unwritten", &Finding::test) > 0) return false;
    return std::ranges::any_of(findings, [&](const Finding& finding) {
      return is_by_numbers(finding) && spoilt.contains(finding.tensor) &&
             (cause != nullptr || finding.test != "nonfinite");
    });
  }

  // A case that the cause cannot stand against; null if there is none.
  [[nodiscard]] const Witness* refutation(const std::string& key) const {
    std::vector<Case> supporting, opposing;
    std::set<std::string> replaced;
    for (const Witness* supporter : supporters(key)) {
      if (supporter->c) supporting.push_back(*supporter->c);
      replaced.insert(supporter->on(key)->instead_of);
    }
    const Witness* first = nullptr;
    for (const Witness& witness : witnesses_) {
      if (!opposes(witness, key)) continue;
      if (witness.failed() && !has_own_cause(witness)) return &witness;
      if (!witness.failed() && supporting.size() >= kAmpleSupport) continue;
      // A kernel that scales a parameter, or mistakes each format for its sibling, has one cause for each.
      const Cause* cause = witness.on(key);
      if (!witness.c || (cause != nullptr && !replaced.contains(cause->instead_of))) continue;
      opposing.push_back(*witness.c);
      if (first == nullptr) first = &witness;
    }
    return first == nullptr || (!supporting.empty() && may_take_other_paths(supporting, opposing)) ? nullptr
                                                                                                   : first;
  }

  void strike(const std::string& key, const Witness& by) {
    refuted_by_[key] = by.result.id;
    std::erase(suspects_, key);
  }

  // When one cause falls, the cases that it excused speak against the others.
  void strike_out() {
    for (std::size_t before = 0; before != suspects_.size();) {
      before = suspects_.size();
      for (const std::string& key : Suspects(suspects_)) {
        if (const Witness* witness = refutation(key)) strike(key, *witness);
      }
    }
  }

  // A cause gives way to one that fits all of its cases and is better: it fits more, is more than a hint, or
  // is a plainer value of the same thing.
  void drop_outdone() {
    const auto outdoes = [&](const std::string& other, const std::string& key) {
      const auto fits_other = [&](const Witness* w) { return w->fits(other); };
      if (other == key || !std::ranges::all_of(supporters(key), fits_other)) return false;
      const auto rank = [&](const std::string& k) { return std::pair(named_.contains(k), count_fitting(k)); };
      if (rank(other) != rank(key)) return rank(other) > rank(key);
      return subject_of(other) == subject_of(key) && other.size() < key.size();
    };
    for (const std::string& key : Suspects(suspects_)) {
      if (std::ranges::any_of(suspects_, [&](const std::string& other) { return outdoes(other, key); }))
        std::erase(suspects_, key);
    }
  }

  void rewrite(Verdict& verdict, const Witness& witness) const {
    std::vector<Cause> kept;
    std::string otherwise = kNothingFits;
    bool has_changed = false;
    for (Cause cause : witness.result.verdict.grounds.causes) {
      const bool stands = contains(suspects_, cause.key), is_new = verdict.grounds.find(cause.key) == nullptr;
      // A value that other cases pin down was not tuned to this one.
      if (stands && cause.stance == Stance::Suggests && named_.contains(cause.key) &&
          cause.key.starts_with("parameter:"))
        cause = {cause.key, Stance::Fits, "", cause.instead_of};
      // What fits unoffered stays on record for a merge, in which another shard may offer it.
      if (stands || (!is_new && !cause.is_offered() && !refuted_by_.contains(cause.key)))
        kept.push_back(cause);
      if (stands || !cause.is_offered() || is_new) continue;
      has_changed = true;
      otherwise = refuted_by_.contains(cause.key)
                      ? fmt::format("No cause is named: one fits this case, but {} rules it out.",
                                    refuted_by_.at(cause.key))
                      : "No cause is named: the one that fits this case does not fit the others.";
    }
    for (const std::string& key : suspects_) {
      if (!witness.fits(key)) continue;
      has_changed = true;
      otherwise = "This case shows too little, but it fits what the others show.";
    }
    verdict.grounds.causes = std::move(kept);
    if (has_changed) verdict.diagnosis = word_diagnosis(verdict.grounds, otherwise);
  }

  Report& report_;
  const std::string& op_;
  const Retrials& retrials_;
  std::vector<Witness> witnesses_;
  Suspects suspects_;            // those that have not fallen
  std::set<std::string> named_;  // those that some case named by itself, and did not only hint at
  std::map<std::string, std::string> refuted_by_;
};

}  // namespace

void hold_inquest(Report& report, const std::string& op, const Retrials& retrials) {
  Inquest(report, op, retrials).run();
}

}  // namespace kassay::diagnosis
