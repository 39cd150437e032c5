#include "kassay/compare/diagnosis/parameter_fit.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "kassay/compare/diagnosis/causes/probe.h"
#include "kassay/reference/support/text.h"

namespace kassay::diagnosis {
namespace {

constexpr std::size_t kFittedBlocks = 2;
constexpr int kMostSteps = 8;

double with_digits(double value, int digits) {
  return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
}

class ParameterFit {
 public:
  ParameterFit(const Failure& failure, const Knob& knob, const std::vector<Variant>& variants)
      : failure_(failure),
        knob_(knob),
        variants_(variants),
        given_(failure.problem.parameters.real(knob.name)) {}

  [[nodiscard]] std::optional<FittedParameter> run() const {
    std::vector<double> matching;
    for (const double value : usual_values()) {
      if (matching.size() < 2 && !contains(matching, value) && matches(value)) matching.push_back(value);
    }
    if (matching.empty()) {
      const std::optional<double> best = least_squares();
      for (int digits = 1; best && digits <= 7 && matching.empty(); ++digits) {
        if (matches(with_digits(*best, digits))) matching.push_back(with_digits(*best, digits));
      }
    }
    if (matching.empty()) return std::nullopt;
    std::vector<std::string> words;
    for (const double value : matching) words.push_back(fmt::format("{}", value));
    const double value = matching.front();
    const bool pinned = value == 0 || !matches(value * (1 + 1e-4));
    return FittedParameter{join(words, " or "),
                           matching.size() == 1 && pinned && value == with_digits(value, 3),
                           value == with_digits(value, 4)};
  }

 private:
  [[nodiscard]] Problem problem_with(double value) const {
    Problem problem = failure_.problem;
    problem.parameters.set(knob_.name, value);
    return problem;
  }

  [[nodiscard]] bool is_in_range(double value) const { return value >= knob_.min && value <= knob_.max; }

  [[nodiscard]] bool matches(double value) const {
    return value != given_ && is_in_range(value) &&
           probe(failure_, problem_with(value), failure_.observed, variants_).fit == Fit::Sharp;
  }

  // What a kernel has if it ignores the parameter or builds in its own: no slope leads to some of these.
  [[nodiscard]] std::vector<double> usual_values() const {
    std::vector<double> values{0};
    if (!knob_.fallback.empty()) values.push_back(std::strtod(knob_.fallback.c_str(), nullptr));
    for (const OutputSurvey& output : failure_.outputs) {
      if (bytes_of(output.type.dtype) != 1 || !knob_.fallback.empty()) continue;
      double largest = 0;
      for (const Sample& sample : output.samples) largest = at_least(largest, std::fabs(sample.got));
      values.push_back(largest);
    }
    return values;
  }

  // The errors of some elements of the failing outputs, in units of what is legal, had the parameter this
  // value.
  [[nodiscard]] std::vector<double> residuals(double value) const {
    const Problem problem = problem_with(value);
    const Oracle oracle = make_oracle(problem, failure_.variant, failure_.observed.outputs);
    std::vector<double> errors;
    const Sink sink = [&](const Expected& expected) {
      const OutputSurvey* output = failure_.find(expected.output);
      if (output == nullptr || !output->failed) return;
      const Rounder round(output->type.dtype);
      for (auto s = std::ranges::lower_bound(output->samples, expected.first, {}, &Sample::flat);
           s != output->samples.end() && s->flat < expected.first + std::ssize(expected.exact); ++s) {
        const double unit = round.ulp(s->got) + (s->hi - s->lo);
        const double error = (s->got - expected.exact[s->flat - expected.first]) / unit;
        errors.push_back(std::isfinite(error) ? error : 0);
      }
    };
    for (std::size_t i = 0; i < std::min(kFittedBlocks, failure_.blocks.size()); ++i) {
      if (failure_.blocks[i] < oracle.blocks) oracle.expect(failure_.blocks[i], sink);
    }
    return errors;
  }

  // Secant steps on the sum of squares. It gives up as soon as the parameter explains little of the error.
  [[nodiscard]] std::optional<double> least_squares() const {
    if (!std::isfinite(given_)) return std::nullopt;
    double previous = given_, value = given_ == 0 ? 1e-3 : given_ * 0.99;
    std::vector<double> before = residuals(previous);
    for (int step = 0; step < kMostSteps && is_in_range(value); ++step) {
      const std::vector<double> errors = residuals(value);
      if (errors.size() != before.size()) return std::nullopt;
      double along = 0, change = 0, total = 0;
      for (std::size_t i = 0; i < errors.size(); ++i) {
        along += errors[i] * (errors[i] - before[i]);
        change += (errors[i] - before[i]) * (errors[i] - before[i]);
        total += errors[i] * errors[i];
      }
      if (change == 0) break;
      const double left = total - along * along / change;
      if (step == 0 && left > 0.8 * total && left > static_cast<double>(errors.size())) return std::nullopt;
      double next = value - along / change * (value - previous);
      if (next < knob_.min) next = knob_.min + (value - knob_.min) / 16;
      previous = std::exchange(value, next);
      before = errors;
      if (std::fabs(value - previous) <= 1e-8 * std::fabs(value)) break;
    }
    return value;
  }

  const Failure& failure_;
  const Knob& knob_;
  const std::vector<Variant>& variants_;
  double given_;
};

}  // namespace

std::optional<FittedParameter> fit_parameter(const Failure& failure, const Knob& knob,
                                             const std::vector<Variant>& variants) {
  try {
    return ParameterFit(failure, knob, variants).run();
  } catch (const std::exception&) {
    return std::nullopt;  // The oracle refused a value on the way.
  }
}

}  // namespace kassay::diagnosis
