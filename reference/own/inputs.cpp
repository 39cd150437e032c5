#include "kassay/reference/own/inputs.h"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::own {
namespace {

struct Element {
  Random random;
  Index flat, columns;
  DType dtype;

  [[nodiscard]] Index row() const { return flat / columns; }
  [[nodiscard]] double normal() const { return random.normal(flat); }
  [[nodiscard]] bool one_in(Index many) const { return random.fork(1).below(flat, many) == 0; }
  // The last column in the first row, and then others.
  [[nodiscard]] bool is_chosen() const { return columns - 1 - flat % columns == row() * 7 % columns; }
};

struct Filling {
  const char *name, *doc, *tag;
  double (*value)(const Element&);
  bool fills_all = false;  // Otherwise it is for the first floating-point input, and the others are normal.
};

double of_any_magnitude(const Element& e) {
  const Index reach = e.dtype == DType::F16 ? 7 : 12;
  return e.normal() * power_of_two(e.row() * 7 % (2 * reach + 1) - reach);
}

double with_specials(const Element& e) {
  constexpr std::array kSpecials{kNaN, kInfinity, -kInfinity};
  return e.row() % 3 == 1 && e.is_chosen() ? kSpecials[e.row() / 3 % 3] : e.normal();
}

constexpr std::array kFillings{
    Filling{"normal", "Normal values.", "", [](const Element& e) { return e.normal(); }, true},
    Filling{"positive", "From 0 to 1, so that errors do not cancel.", "",
            [](const Element& e) { return e.random.uniform(e.flat); }, true},
    Filling{"small", "Rows of 2^-5 to 2^-11, where an eps counts.", "range",
            [](const Element& e) { return e.normal() * power_of_two(-5 - e.row() % 7); }},
    Filling{"magnitudes", "Each row has another power of two.", "range", of_any_magnitude},
    Filling{"outliers", "One element in 64 is 64 times as large.", "range",
            [](const Element& e) { return e.normal() * (e.one_in(64) ? 64 : 1); }},
    Filling{"dominant", "One element of each row outweighs the others.", "",
            [](const Element& e) { return e.is_chosen() ? 32 : e.normal(); }},
    Filling{"negative", "All values lie below zero.", "", [](const Element& e) { return e.normal() - 4; }},
    Filling{"far", "Rows lie around -120 and 120, where exp needs the true maximum.", "range",
            [](const Element& e) { return e.normal() + (e.row() % 2 == 0 ? -120 : 120); }},
    Filling{"zeros", "Rows of zeros, and zeros in the other rows.", "",
            [](const Element& e) { return e.row() % 4 == 1 || e.one_in(4) ? 0 : e.normal(); }},
    Filling{"constant", "Some rows repeat one value.", "",
            [](const Element& e) { return e.row() % 4 == 1 ? e.random.normal(e.row()) : e.normal(); }},
    Filling{"specials", "Some rows have a NaN or an infinity.", "specials", with_specials}};

Generator within(const Range& range, const std::string& input, Index size, const CaseBuilder& b) {
  const auto number = [&](const std::string& end) {
    return find_named(b.op().settings, end) != nullptr ? b.values().real(end)
                                                       : Values{{input, end}}.real(input);
  };
  const double lo = number(range.lo), hi = number(range.hi);
  if (!(lo < hi)) throw InputError(fmt::format("{} has no values in {}..{}", input, lo, hi));
  if (!format_of(b.dtype(input)).is_integer()) return uniform_values(b.random(input), lo, hi);
  if (range.distinct) {
    if (hi - lo < static_cast<double>(size) || hi - lo > 0x1p26)
      throw InputError(fmt::format(
          "{} needs {} distinct values, from a range of at most 2^26, and has {}..{}", input, size, lo, hi));
    return each([lo, order = b.random(input).permutation(static_cast<Index>(hi - lo))](Index i) {
      return lo + static_cast<double>(order[i]);
    });
  }
  return each([lo, count = static_cast<Index>(hi - lo), random = b.random(input)](Index i) {
    return lo + static_cast<double>(random.below(i, count));
  });
}

void generate(CaseBuilder& b, const std::map<std::string, Range>& ranges) {
  // A vector counts as rows of this length.
  constexpr Index kVectorRow = 16;
  Dimensions dimensions;
  for (const Knob& dim : b.op().settings) {
    b.dim(dim.name, b.setting(dim.name));
    dimensions.bind(dim.name, b.setting(dim.name), "the case");
  }
  const Filling& chosen = *find_named(kFillings, b.pattern());
  bool is_first = true;
  for (const TensorDeclaration& input : b.op().inputs) {
    const Shape shape = dimensions.shape_of(input);
    if (const auto range = ranges.find(input.name); range != ranges.end()) {
      b.fill(input.name, within(range->second, input.name, element_count(shape), b));
      continue;
    }
    const DType dtype = b.dtype(input.name);
    const bool leads = bytes_of(dtype) > 1 && std::exchange(is_first, false);
    b.fill(input.name, each([value = leads || chosen.fills_all ? chosen.value : kFillings.front().value,
                             dtype, random = b.random(input.name),
                             columns = shape.size() > 1 ? shape.back() : kVectorRow](Index i) {
             return value({random, i, columns, dtype});
           }));
  }
}

}  // namespace

void add_inputs(Op& op, const std::map<std::string, Range>& ranges) {
  for (const Filling& filling : kFillings) op.patterns.push_back({filling.name, filling.doc, filling.tag});
  op.generate = [ranges](CaseBuilder& b) { generate(b, ranges); };
}

}  // namespace kassay::own
