#include "kassay/compare/diagnosis/causes/parameter_fit.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <optional>

#include "kassay/compare/diagnosis/causes/probe.h"
#include "kassay/compare/diagnosis/causes/suspect.h"
#include "kassay/reference/support/text.h"

// An estimate comes first, from the size of the errors. It is seldom near enough: the values that round every
// element of a 16-bit output as the kernel did may span a millionth. So the elements that are still wrong
// then say on which side the value lies.
namespace kassay::diagnosis {
namespace {

// A kernel holds the parameter in fp32. Bisecting the ordinals of those numbers finds any in 32 steps.
Index ordinal_of(double value) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const auto magnitude =
      Index{std::bit_cast<std::int32_t>(static_cast<float>(at_most(std::fabs(value), kLargest)))};
  return value < 0 ? -magnitude : magnitude;
}

double value_at(Index ordinal) {
  return std::copysign(std::bit_cast<float>(static_cast<std::int32_t>(std::abs(ordinal))), ordinal);
}

// Where a value lies, on the way from the given one to the kernel's.
enum class Side : std::uint8_t { Short, Past, There, Nowhere };

template <class SideOf>
std::optional<double> bisect(Index near, Index far, SideOf side_of) {
  while (std::abs(far - near) > 1) {
    const Index middle = (near + far) / 2;
    const Side side = side_of(value_at(middle));
    if (side == Side::There) return value_at(middle);
    if (side == Side::Nowhere) return std::nullopt;
    (side == Side::Short ? near : far) = middle;
  }
  return value_at(far);
}

double with_digits(double value, int digits) {
  return std::strtod(fmt::format("{:.{}g}", value, digits).c_str(), nullptr);
}

// With the digits that fp32 needs.
double nearest_power_of_two(double value) {
  const double power = std::copysign(std::exp2(std::round(std::log2(std::fabs(value)))), value);
  return std::strtod(fmt::format("{}", static_cast<float>(power)).c_str(), nullptr);
}

// Numbers that a programmer may have written for either of two close values, the plainest first.
std::vector<double> spellings(double estimate, double found) {
  std::vector<double> values;
  const auto add = [&](double value) {
    if (!contains(values, value)) values.push_back(value);
  };
  for (int digits = 1; digits <= std::numeric_limits<float>::max_digits10; ++digits) {
    if (digits == 2) add(nearest_power_of_two(found));
    add(with_digits(estimate, digits));
    add(with_digits(found, digits));
  }
  return values;
}

class ParameterFit {
 public:
  ParameterFit(const Failure& failure, const Knob& knob)
      : failure_(failure),
        knob_(knob),
        variants_(unpinned_variants(failure)),
        // Blocks that hold matrix products are slow.
        blocks_(failure.worst_blocks(failure.problem.flops() > 0 ? 2 : 8)),
        given_(failure.problem.parameters.real(knob.name)) {}

  [[nodiscard]] std::vector<FittedValue> run() const {
    std::vector<double> matching;
    for (const double value : usual_values()) {
      if (matching.size() < 2 && !contains(matching, value) && matches(value)) matching.push_back(value);
    }
    if (matching.empty()) {
      if (const std::optional<double> value = search()) matching.push_back(*value);
    }
    std::vector<FittedValue> fitted;
    for (const double value : matching) {
      fitted.push_back({value, matching.size() == 1 && is_round(value),
                        value == with_digits(value, 4) || value == nearest_power_of_two(value)});
    }
    return fitted;
  }

 private:
  [[nodiscard]] Problem problem_with(double value) const {
    Problem problem = failure_.problem;
    problem.parameters.set(knob_.name, value);
    return problem;
  }

  [[nodiscard]] bool matches(double value) const {
    return value != given_ && value >= knob_.min && value <= knob_.max &&
           probe(failure_, problem_with(value), failure_.observed, variants_).fit == Fit::Sharp;
  }

  // Whether the values that match span under a fiftieth of the way to the next number as plain.
  [[nodiscard]] bool is_round(double value) const {
    if (value == 0 || std::isinf(value)) return true;
    double spacing = value == nearest_power_of_two(value) ? std::fabs(value) / 2 : 0;
    for (int digits = 1; digits <= 3 && spacing == 0; ++digits) {
      if (value == with_digits(value, digits))
        spacing = std::pow(10, std::floor(std::log10(std::fabs(value))) + 1 - digits);
    }
    return spacing > 0 && !matches(value + spacing / 100) && !matches(value - spacing / 100);
  }

  // What a kernel has if it ignores the parameter or builds in its own.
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

  [[nodiscard]] std::optional<double> search() const {
    const std::vector<double> errors = residuals(given_);
    for (const double limit : {knob_.max, knob_.min}) {
      const std::optional<double> estimate = estimate_toward(limit, errors);
      if (!estimate) continue;
      for (const Variant& variant : variants_) {
        const std::optional<double> found = refine(*estimate, variant);
        if (!found || !matches(*found)) continue;
        const std::vector<double> candidates = spellings(*estimate, *found);
        const auto plainest = std::ranges::find_if(candidates, [&](double value) { return matches(value); });
        return plainest == candidates.end() ? *found : *plainest;
      }
    }
    return std::nullopt;
  }

  // The errors of some elements of the failing outputs, in units of what is legal, had the parameter this
  // value.
  [[nodiscard]] std::vector<double> residuals(double value) const {
    const Problem problem = problem_with(value);
    // Under a convention that rounds on the way, the exact values move in steps.
    const Variant plainest{problem.op->conventions.front().name};
    const Oracle oracle = make_oracle(problem, plainest, failure_.observed.outputs);
    std::vector<double> errors;
    const Sink sink = [&](const Expected& expected) {
      const OutputSurvey* output = failure_.find(expected.output);
      if (output == nullptr || !output->failed) return;
      const Rounder round(output->type.dtype);
      for (const Sample& s : output->samples_of(expected)) {
        const double unit = round.ulp(at_least(std::fabs(s.got), std::fabs(s.exact))) + (s.hi - s.lo);
        errors.push_back((s.got - expected.exact[s.flat - expected.first]) / unit);
      }
    };
    for (const Index block : blocks_) {
      if (block < oracle.blocks) oracle.expect(block, sink);
    }
    return errors;
  }

  // The value whose effect on the output is as large as the part of the error that resembles that effect.
  [[nodiscard]] std::optional<double> estimate_toward(double limit, const std::vector<double>& errors) const {
    bool has_effect = false;
    int contrary = 0;
    const auto side_of = [&](double value) {
      const std::vector<double> left = residuals(value);
      if (left.size() != errors.size()) return Side::Past;
      double along = 0, effect = 0, total = 0, count = 0;
      bool breaks_down = false;
      for (std::size_t i = 0; i < errors.size(); ++i) {
        if (!std::isfinite(errors[i])) continue;
        breaks_down = breaks_down || !std::isfinite(left[i]);
        along += errors[i] * (errors[i] - left[i]);
        effect += (errors[i] - left[i]) * (errors[i] - left[i]);
        total += errors[i] * errors[i];
        ++count;
      }
      if (breaks_down) return Side::Past;
      // Too small to tell from the oracle's own rounding.
      if (effect <= 1e-12 * total) return Side::Short;
      has_effect = true;
      const double needed = along / effect, unexplained = total - along * needed;
      const bool is_unlike = needed > 0.5 && needed < 2 && unexplained > 0.8 * total && unexplained > count;
      contrary += needed < 0 ? 1 : 0;
      if (is_unlike || contrary > 5) return Side::Nowhere;
      return needed > 1 ? Side::Short : Side::Past;
    };
    const std::optional<double> estimate = bisect(ordinal_of(given_), ordinal_of(limit), side_of);
    return has_effect ? estimate : std::nullopt;
  }

  // A value near the estimate at which no element is wrong under this variant.
  [[nodiscard]] std::optional<double> refine(double estimate, const Variant& variant) const {
    const auto side_of = [&](double value) { return poll(value, variant); };
    const Side side = side_of(estimate);
    if (side == Side::There) return estimate;
    if (side == Side::Nowhere) return std::nullopt;
    if (side == Side::Past) return bisect(ordinal_of(given_), ordinal_of(estimate), side_of);
    const double step = std::isfinite(given_) ? estimate - given_ : std::copysign(estimate, -given_);
    const double far = std::clamp(estimate + 3 * step, knob_.min, knob_.max);
    return bisect(ordinal_of(estimate), ordinal_of(far), side_of);
  }

  // The wrong elements of one block say whether the value has moved them too little or too much.
  [[nodiscard]] Side poll(double value, const Variant& variant) const {
    const Problem problem = problem_with(value);
    const Observed& observed = failure_.observed;
    std::atomic<Index> block = -1;
    const auto find_block = [&](const JudgedRun& run) {
      if (contains(run.wrong, 1)) block = run.block;
    };
    for (const std::vector<Index>& blocks : {blocks_, std::vector<Index>()}) {
      if (block >= 0) break;
      run_trial(problem, observed, variant, failure_.options,
                {.stop_at_first_wrong = true, .visit = find_block, .blocks = blocks});
    }
    if (block < 0) return Side::There;

    std::vector<std::vector<double>> unmoved;
    run_trial(failure_.problem, observed, variant, failure_.options,
              {.visit =
                   [&](const JudgedRun& run) {
                     unmoved.emplace_back(run.expected.exact.begin(), run.expected.exact.end());
                   },
               .blocks = {block}});
    Index short_of = 0, past = 0;
    std::size_t runs = 0;
    const auto count_votes = [&](const JudgedRun& run) {
      const std::vector<double>& before = unmoved.at(runs++);
      for (std::size_t i = 0; i < run.got.size(); ++i) {
        const double exact = run.expected.exact[i];
        const double pull = run.got[i] > run.hi[i] ? 1 : -1;
        if (run.wrong[i] != 0) ++(pull * (exact - before.at(i)) < 0 ? past : short_of);
      }
    };
    run_trial(problem, observed, variant, failure_.options, {.visit = count_votes, .blocks = {block}});
    if (8 * std::min(short_of, past) > std::max(short_of, past)) return Side::Nowhere;
    return short_of > past ? Side::Short : Side::Past;
  }

  const Failure& failure_;
  const Knob& knob_;
  std::vector<Variant> variants_;
  std::vector<Index> blocks_;
  double given_;
};

}  // namespace

std::vector<FittedValue> fit_parameter(const Failure& failure, const Knob& knob) {
  try {
    return ParameterFit(failure, knob).run();
  } catch (const std::exception&) {
    return {};  // The oracle refused a value on the way.
  }
}

}  // namespace kassay::diagnosis
