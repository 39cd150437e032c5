#include "kassay/compare/diagnosis/affine.h"

#include <fmt/core.h>

#include <algorithm>

namespace kassay::diagnosis {
namespace {

enum class Change : std::uint8_t { Factor, Offset };
enum class Scope : std::uint8_t { Output, Row, Column };

// The constants that would explain every element seen so far.
struct Feasible {
  double lo = -kInfinity, hi = kInfinity;
  Index elements = 0, off = 0;
  double last = kNaN;

  [[nodiscard]] double middle() const { return (lo + hi) / 2; }
};

class AffineFit {
 public:
  explicit AffineFit(const OutputSurvey& output) : output_(output), round_(output.type.dtype) {
    for (const Sample& sample : output.samples) largest_ = at_least(largest_, std::fabs(sample.exact));
  }

  // One constant for each group that has elements that are off; nothing if some group has no such constant.
  // With `only_off` the other elements are left out, and a rounding on the way is allowed for.
  [[nodiscard]] std::vector<Feasible> fit(Change change, Scope scope, bool only_off) const {
    std::map<Index, Feasible> groups;
    auto group = groups.end();
    Index near = 0;
    for (const Sample& sample : output_.samples) {
      const bool off = is_off(sample);
      if (only_off && !off) continue;
      const Index width = output_.type.shape.back();
      const Index key = scope == Scope::Output ? 0
                        : scope == Scope::Row  ? sample.flat / width
                                               : sample.flat % width;
      if (group == groups.end() || group->first != key) group = groups.try_emplace(key).first;
      Feasible& feasible = group->second;
      feasible.off += Index{off};
      // The allowance for a rounding must not be what makes the constant fit.
      near += Index{only_off && std::fabs(sample.got - sample.exact) < 4 * round_.ulp(sample.got)};
      narrow(feasible, sample, change, only_off ? 1.5 : 0.5);
      if (feasible.off > 0 && !(feasible.lo <= feasible.hi)) return {};
    }
    std::vector<Feasible> constants;
    Index off = 0;
    for (const auto& [key, feasible] : groups) {
      if (feasible.off == 0) continue;
      const double neutral = change == Change::Factor ? 1 : 0;
      if (!(feasible.lo <= feasible.hi) || (feasible.lo <= neutral && neutral <= feasible.hi) ||
          feasible.elements < kFewestInGroup) {
        return {};
      }
      constants.push_back(feasible);
      off += feasible.off;
    }
    // A few elements fit some constant by chance.
    const auto fewest = kFewestInGroup * std::ssize(constants) + (is_precise() ? 0 : 8);
    return off >= fewest && 4 * near <= off ? constants : std::vector<Feasible>();
  }

 private:
  static constexpr Index kFewestInGroup = 3;

  [[nodiscard]] bool is_precise() const { return bytes_of(output_.type.dtype) >= 4; }

  [[nodiscard]] bool is_off(const Sample& sample) const {
    return sample.wrong ||
           (sample.sigma > 0 && (sample.got < round_(sample.lo) || sample.got > round_(sample.hi)));
  }

  void narrow(Feasible& feasible, const Sample& sample, Change change, double ulps) const {
    if (std::isnan(sample.got) != std::isnan(sample.exact) && sample.wrong) feasible.lo = kNaN;
    // A value that overflowed or was clamped no longer shows the constant.
    const bool clamped = bytes_of(output_.type.dtype) == 1 &&
                         std::fmax(std::fabs(sample.got), std::fabs(sample.exact)) >= round_(largest_);
    if (clamped || !std::isfinite(sample.got + sample.exact + sample.lo + sample.hi)) return;
    const double slack = ulps * round_.ulp(sample.got);
    const Interval got = around(sample.got, slack);
    Interval constant{0, got.lo - sample.hi, got.hi - sample.lo};
    if (change == Change::Factor) {
      if (sample.lo <= 0 && sample.hi >= 0) {
        if (sample.wrong && sample.lo == sample.hi) feasible.lo = kNaN;
        return;
      }
      constant = got * Interval{0, 1 / sample.hi, 1 / sample.lo};
    }
    feasible.lo = at_least(feasible.lo, constant.lo);
    feasible.hi = at_most(feasible.hi, constant.hi);
    // A repeated value, as on each rank, is no further evidence.
    feasible.elements += Index{sample.got != feasible.last};
    feasible.last = sample.got;
  }

  const OutputSurvey& output_;
  Rounder round_;
  double largest_ = 0;
};

// With three digits of what sets it apart from `neutral`, or fewer if those lie in [lo, hi].
std::string show(double value, double neutral, double lo, double hi) {
  const double distance = std::fabs(value - neutral) / std::fmax(std::fabs(value), 1e-300);
  const int most = 3 + static_cast<int>(std::clamp(-std::log10(distance), 0.0, 6.0));
  for (int digits = 1; digits < most; ++digits) {
    const double shortened = std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
    if (shortened >= lo && shortened <= hi) return fmt::format("{:.9g}", shortened);
  }
  return fmt::format("{:.{}g}", value, most);
}

std::string word(const std::string& name, const std::vector<Feasible>& constants, Change change, Scope scope,
                 bool only_off) {
  const double neutral = change == Change::Factor ? 1 : 0;
  double mean = 0, least = kInfinity, most = -kInfinity;
  for (const Feasible& constant : constants) {
    mean += constant.middle() / static_cast<double>(constants.size());
    least = std::min(least, constant.middle());
    most = std::max(most, constant.middle());
  }
  const char* kind = change == Change::Factor ? "factor" : "offset";
  const char* how = "off";
  if (change == Change::Factor) how = least > 1 ? "too large" : least > 0 && most < 1 ? "too small" : how;
  if (scope == Scope::Output) {
    const std::string subject = only_off ? fmt::format("The wrong elements of {} are", name) : name + " is";
    const std::string value = show(mean, neutral, constants.front().lo, constants.front().hi);
    if (change == Change::Factor && value == "-1") return subject + " of the wrong sign.";
    return fmt::format("{} {} by a constant {}, {}.", subject, how, kind, value);
  }
  const auto plain = [&](double value) { return show(value, neutral, value, value); };
  return fmt::format("Each wrong {} of {} is {} by a constant {}, {} on average (from {} to {}).",
                     scope == Scope::Row ? "row" : "column", name, how, kind, plain(mean), plain(least),
                     plain(most));
}

}  // namespace

std::optional<Look> describe_affine(const OutputSurvey& output) {
  const AffineFit affine(output);
  for (const Scope scope : {Scope::Output, Scope::Row, Scope::Column}) {
    for (const bool only_off : {false, true}) {
      for (const Change change : {Change::Factor, Change::Offset}) {
        const std::vector<Feasible> constants = affine.fit(change, scope, only_off);
        if (constants.empty()) continue;
        return Look{word(output.name, constants, change, scope, only_off),
                    change == Change::Factor && constants.size() == 1};
      }
    }
    if (output.type.shape.size() == 1) break;
  }
  return std::nullopt;
}

}  // namespace kassay::diagnosis
