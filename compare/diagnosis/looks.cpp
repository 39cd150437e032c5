#include "kassay/compare/diagnosis/looks.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kassay/compare/diagnosis/affine.h"
#include "kassay/compare/diagnosis/wording.h"

namespace kassay::diagnosis {
namespace {

using Wrong = std::vector<const Sample*>;
// Fewer different values than this could agree with other data by chance.
constexpr std::size_t kFewestDistinct = 6;

Wrong wrong_samples(const OutputSurvey& output) {
  Wrong wrong;
  for (const Sample& sample : output.samples) {
    if (sample.wrong) wrong.push_back(&sample);
  }
  return wrong;
}

template <class Predicate>
bool all(const Wrong& wrong, Predicate predicate) {
  return std::ranges::all_of(wrong, [&](const Sample* sample) { return predicate(*sample); });
}

// Up to `most`, and not counting NaN.
template <class ValueOf>
std::size_t count_distinct(const Wrong& wrong, std::size_t most, ValueOf value_of) {
  std::set<double> values;
  for (auto sample = wrong.begin(); sample != wrong.end() && values.size() < most; ++sample) {
    if (const double value = value_of(**sample); !std::isnan(value)) values.insert(value);
  }
  return values.size();
}

// An input, or one half of its rows, that has an element for each element of the output.
struct Counterpart {
  std::string name;
  const Tensor* tensor;
  Index width, parts, part;

  [[nodiscard]] double at(Index flat) const {
    flat %= tensor->size() / parts;
    return tensor->at((flat / width * parts + part) * width + flat % width);
  }
};

std::vector<Counterpart> counterparts(const Problem& problem, const OutputSurvey& output) {
  std::vector<Counterpart> found;
  for (const TensorDeclaration& input : problem.op->inputs) {
    if (!problem.has(input.name) || input.dims.size() > output.dims.size()) continue;
    if (input.dims.size() == 1 ||
        !std::equal(input.dims.rbegin() + 1, input.dims.rend(), output.dims.rbegin() + 1))
      continue;
    const Tensor* tensor = &problem.input(input.name);
    const Index width = output.type.shape.back();
    if (input.dims.back() == output.dims.back()) found.push_back({input.name, tensor, width, 1, 0});
    if (input.dims.back() != "2" + output.dims.back()) continue;
    found.push_back({"the first half of " + input.name, tensor, width, 2, 0});
    found.push_back({"the second half of " + input.name, tensor, width, 2, 1});
  }
  return found;
}

// What follows "The wrong elements of y", if they all hold the same kind of value.
std::string describe_uniform(const Wrong& wrong) {
  if (all(wrong, [](const Sample& s) { return std::isnan(s.exact); }) &&
      !all(wrong, [](const Sample& s) { return !std::isnan(s.lo); }))
    return "are numbers where NaN belongs";
  if (all(wrong, [](const Sample& s) { return std::isnan(s.got); })) return "are NaN";
  if (all(wrong, [](const Sample& s) { return std::isinf(s.got); })) return "are infinite";
  if (all(wrong, [](const Sample& s) { return !std::isfinite(s.got); })) return "are NaN or infinite";
  if (all(wrong, [](const Sample& s) { return s.got == 0; })) return "are zero";
  const double size = std::fabs(wrong.front()->got);
  if (wrong.size() < 3 || !all(wrong, [&](const Sample& s) { return std::fabs(s.got) == size; })) return "";
  const double first = wrong.front()->got;
  return all(wrong, [&](const Sample& s) { return s.got == first; }) ? fmt::format("are all {:.6g}", first)
                                                                     : fmt::format("are all ±{:.6g}", size);
}

// Where the wrong values are right values of other elements.
class Displacement {
 public:
  Displacement(const OutputSurvey& output, const Wrong& wrong)
      : output_(output), wrong_(wrong), round_(output.type.dtype), width_(output.type.shape.back()) {}

  [[nodiscard]] std::string describe() const {
    // Rounded to nearest they are their own, and so those of any copy, such as another rank's.
    if (all(wrong_, [&](const Sample& s) { return is_legal(s.got, s); })) return "";
    // A wrong element in the middle is the likeliest to have its source inside the output.
    const Sample& seed = *wrong_[wrong_.size() / 2];
    std::vector<Index> shifts;
    for (const Sample& source : output_.samples) {
      if (is_legal(seed.got, source)) shifts.push_back(source.flat - seed.flat);
    }
    std::ranges::stable_sort(shifts, {}, [](Index shift) { return std::abs(shift); });
    shifts.resize(std::min<std::size_t>(shifts.size(), 256));
    for (const Index shift : shifts) {
      if (!fits(wrong_, shift)) continue;
      const bool rows = shift % width_ == 0;
      const Index steps = std::abs(shift) / (rows ? width_ : 1);
      return fmt::format("hold the right values of {} {}{} {}", with_commas(steps), rows ? "row" : "element",
                         steps == 1 ? "" : "s", shift < 0 ? "earlier" : "later");
    }
    return describe_rows();
  }

 private:
  [[nodiscard]] bool is_legal(double value, const Sample& at) const {
    return value >= round_(at.lo) && value <= round_(at.hi);
  }

  [[nodiscard]] bool fits(std::span<const Sample* const> wrong, Index shift) const {
    std::size_t checked = 0;
    for (const Sample* sample : wrong) {
      const Sample* source = output_.find(sample->flat + shift);
      if (source != nullptr && !is_legal(sample->got, *source)) return false;
      checked += source != nullptr ? 1 : 0;
    }
    return shift != 0 && checked >= kFewestDistinct && 2 * checked >= wrong.size();
  }

  // Each wrong row is some other row, as after a mixed-up stride or index.
  [[nodiscard]] std::string describe_rows() const {
    const Index rows = element_count(output_.type.shape) / width_;
    if (rows * std::ssize(wrong_) / width_ > 1'000'000 || rows > 4096) return "";
    std::string example;
    for (auto begin = wrong_.begin(); begin != wrong_.end();) {
      const Index row = (*begin)->flat / width_;
      const auto end =
          std::find_if(begin, wrong_.end(), [&](const Sample* s) { return s->flat / width_ != row; });
      Index source = 0;
      while (source < rows && !fits({begin, end}, (source - row) * width_)) ++source;
      if (source == rows) return "";
      if (example.empty()) example = fmt::format("{} has those of {}", show_row(row), show_row(source));
      begin = end;
    }
    return "hold the right values of other rows: " + example;
  }

  [[nodiscard]] std::string show_row(Index row) const {
    Shape index = unflatten(row * width_, output_.type.shape);
    index.pop_back();
    return output_.name + format_shape(index);
  }

  const OutputSurvey& output_;
  const Wrong& wrong_;
  Rounder round_;
  Index width_;
};

std::string describe_copy(const Problem& problem, const OutputSurvey& output, const Wrong& wrong) {
  if (count_distinct(wrong, kFewestDistinct, [](const Sample& s) { return s.got; }) < kFewestDistinct)
    return "";
  for (const Counterpart& input : counterparts(problem, output)) {
    const auto is_copy = [&](const Sample& s) {
      const double value = input.at(s.flat);
      return s.got == value || (std::isnan(s.got) && std::isnan(value));
    };
    if (all(wrong, is_copy)) return "are a copy of " + input.name;
  }
  return Displacement(output, wrong).describe();
}

std::string describe_size(const OutputSurvey& output, const Wrong& wrong) {
  const Rounder round(output.type.dtype);
  std::vector<double> relative;
  std::size_t smaller = 0, adjacent = 0;
  for (const Sample* sample : wrong) {
    if (!std::isfinite(sample->got + sample->exact)) continue;
    const double legal = round(sample->got < sample->exact ? sample->lo : sample->hi);
    adjacent += std::fabs(sample->got - legal) <= round.ulp(at_most(std::fabs(legal), std::fabs(sample->got)))
                    ? 1
                    : 0;
    smaller += std::fabs(sample->got) < std::fabs(sample->exact) ? 1 : 0;
    relative.push_back(std::fabs(sample->got / sample->exact - 1));
  }
  if (relative.size() < kFewestDistinct || 2 * relative.size() < wrong.size()) return "";
  const char* side = smaller == wrong.size()                           ? ", always toward zero"
                     : smaller == 0 && relative.size() == wrong.size() ? ", always away from zero"
                                                                       : "";
  if (adjacent == wrong.size()) return fmt::format("are one step from a legal value{}", side);
  const auto median = relative.begin() + std::ssize(relative) / 2;
  std::ranges::nth_element(relative, median);
  if (!std::isfinite(*median)) return "are mostly where zero belongs";
  return fmt::format("have a median relative error of {:.2g}{}", *median, side);
}

struct Range {
  std::string phrase;
  double share = 1;  // of all elements
};

// The range of a quantity over the wrong elements, if few other elements fall into it.
template <class ValueOf>
Range range_of(const OutputSurvey& output, const Wrong& wrong, const std::string& name,
               const ValueOf& value_of) {
  double least = kInfinity, most = -kInfinity;
  bool nan = false;
  for (const Sample* sample : wrong) {
    const double value = value_of(*sample);
    nan = nan || std::isnan(value);
    least = at_most(least, value);
    most = at_least(most, value);
  }
  constexpr std::size_t kMostLooks = 4096;
  const std::size_t step = (output.samples.size() / kMostLooks) | 1;
  double inside = 1, looks = 1;
  for (std::size_t i = 0; i < output.samples.size(); i += step, ++looks) {
    const double value = value_of(output.samples[i]);
    inside += (value >= least && value <= most) || (nan && std::isnan(value)) ? 1 : 0;
  }
  // The two ends are chosen to fit, so two elements say nothing.
  const double share = inside / looks;
  if (share > 0.6 || std::pow(share, static_cast<double>(wrong.size()) - 2) > 1e-4) return {};
  if (least > most) return {name + " is NaN", share};
  const std::string range =
      least == most ? fmt::format("{:.4g}", least) : fmt::format("from {:.4g} to {:.4g}", least, most);
  return {fmt::format("{} is {}{}", name, nan ? "NaN or " : "", range), share};
}

}  // namespace

Look describe_look(const Problem& problem, const OutputSurvey& output) {
  const Wrong wrong = wrong_samples(output);
  const auto sentence = [&](const std::string& predicate) {
    return predicate.empty() ? "" : fmt::format("The wrong elements of {} {}.", output.name, predicate);
  };
  Look look;
  if (!wrong.empty()) look.sentence = sentence(describe_uniform(wrong));
  // An index has no size: one that is near the right one is no better than another.
  const bool has_size = output.type.dtype != DType::I32 && output.type.dtype != DType::I64;
  if (look.sentence.empty() && has_size) look = describe_affine(output).value_or(Look());
  if (look.sentence.empty() && !wrong.empty())
    look.sentence = sentence(describe_copy(problem, output, wrong));
  if (look.sentence.empty() && !wrong.empty() && has_size)
    look.sentence = sentence(describe_size(output, wrong));
  if (!look.sentence.empty() && !output.has_every_wrong) {
    look.sentence.back() = ' ';
    look.sentence += fmt::format("(seen in a sample of {}).", with_commas(std::ssize(wrong)));
  }
  return look;
}

std::string describe_value_range(const Problem& problem, const OutputSurvey& output) {
  const Wrong wrong = wrong_samples(output);
  if (wrong.empty() || !output.has_every_wrong) return "";
  Range best;
  const auto consider = [&](const std::string& name, const std::function<double(const Sample&)>& value_of) {
    const auto magnitude_of = [&](const Sample& s) { return std::fabs(value_of(s)); };
    for (const Range& range : {range_of(output, wrong, name, value_of),
                               range_of(output, wrong, "the magnitude of " + name, magnitude_of)}) {
      // An earlier quantity is the plainer, so a later one must do clearly better.
      if (range.share < 0.7 * best.share) best = range;
    }
  };
  for (const Counterpart& input : counterparts(problem, output))
    consider(input.name, [&](const Sample& s) { return input.at(s.flat); });
  consider("the right result", [](const Sample& s) { return s.exact; });
  return best.phrase.empty() ? "" : fmt::format("{} is wrong only where {}.", output.name, best.phrase);
}

}  // namespace kassay::diagnosis
