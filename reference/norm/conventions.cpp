#include "kassay/reference/norm/conventions.h"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "kassay/reference/norm/gated.h"
#include "kassay/reference/norm/layernorm.h"
#include "kassay/reference/support/text.h"

namespace kassay::norm {
namespace {

// Those of the points that this form has.
Points within(Form form, Points points) {
  return {points.sum && form.adds, points.norm, points.y && form.quantises};
}

struct NamedPoint {
  bool taken;
  const char *name, *place;
};

Behaviour describe(std::initializer_list<NamedPoint> points, bool quantises = false) {
  std::vector<std::string> names, places;
  for (const NamedPoint& point : points) {
    if (!point.taken) continue;
    names.emplace_back(point.name);
    places.emplace_back(point.place);
  }
  if (names.empty()) return {"round-once", "fp32 throughout, and one rounding at each store."};
  return {.name = "round-" + join(names, "-"),
          .doc = fmt::format("Rounds to T: {}.", join(places, "; ")),
          .cost = cost_of_roundings(static_cast<int>(names.size()), quantises)};
}

Behaviour describe(Points points, Form form) {
  return describe({{points.sum, "sum", "x + residual before the norm"},
                   {points.norm, "norm", "the normalised row before the weight"},
                   {points.y, "y", "y before it is quantised"}},
                  form.quantises);
}

// A least scale for each type of code.
void add_floors(std::vector<PresetRule>& rules, const char* library,
                const std::function<double(DType)>& floor) {
  for (const DType q : {DType::I8, DType::E4M3FN, DType::E4M3FNUZ}) {
    Values parameters;
    parameters.set("scale_floor", floor(q));
    rules.push_back({library, {}, {}, parameters, q});
  }
}

}  // namespace

std::string cost_of_roundings(int count, bool quantises) {
  constexpr std::array kTimes{"once", "twice", "three times", "four times"};
  const char* times = kTimes.at(count - 1);
  if (quantises) {
    return fmt::format(
        "rounds to 16 bits {} before quantising: the scale has 16-bit accuracy, and some codes move by one",
        times);
  }
  return fmt::format("rounds to 16 bits {} before the store: about {:.1f} times the error of one rounding",
                     times, std::sqrt(count + 1));
}

Conventions<Points> conventions(Form form) {
  Conventions<Points> all;
  for (int bits = 0; bits < 8; ++bits) {
    const Points points{(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0};
    if (within(form, points) == points) all.add(describe(points, form), points);
  }
  if (form.adds) {
    all.add({.name = "round-reread", .doc = kRereadDoc, .cost = cost_of_roundings(1, form.quantises)},
            {.reread = true});
  }
  return all;
}

Conventions<LayerNormPoints> layernorm_conventions() {
  Conventions<LayerNormPoints> all;
  for (int bits = 0; bits < 4; ++bits) {
    const LayerNormPoints points{(bits & 1) != 0, (bits & 2) != 0};
    all.add(describe({{points.norm, "norm", "the normalised row before the weight"},
                      {points.product, "product", "the product with the weight before the bias"}}),
            points);
  }
  return all;
}

Conventions<GatedPoints> gated_conventions() {
  Conventions<GatedPoints> all;
  for (int bits = 0; bits < 8; ++bits) {
    const GatedPoints points{.gate = (bits & 4) != 0, .inner = (bits & 2) != 0, .norm = (bits & 1) != 0};
    all.add(describe(
                {{points.gate, "gate", "silu(z)"},
                 {points.inner, "inner", "the gated x before the norm, or the weighted norm before the gate"},
                 {points.norm, "norm", "the normalised row before the weight"}}),
            points);
  }
  return all;
}

std::vector<PresetRule> presets(Form form) {
  const auto preset = [form, all = conventions(form)](const char* library,
                                                      std::initializer_list<Points> choices) {
    PresetRule rule{library};
    for (const Points points : choices) rule.conventions.push_back(all.name_of(within(form, points)));
    return rule;
  };
  constexpr Points kT5{.sum = true, .norm = true}, kEvery{.sum = true, .norm = true, .y = true};
  std::vector<PresetRule> rules{preset("aiter-2025", {{}}), preset("aiter-2026", {{}, kT5}),
                                preset("ck", {{}, kT5, kEvery}), preset("flashinfer", {{}})};
  rules.push_back(form.quantises ? preset("vllm", {{.norm = true, .y = true}})
                                 : preset("vllm", {kT5, {.sum = true}}));
  for (const char* library : {"aiter-2025", "aiter-2026", "ck"}) {
    rules.push_back({library, {}, {kTruncate}, {}, DType::BF16});
    if (form.quantises) rules.push_back({library, {}, {kTruncate}, {}, DType::I8});
  }
  if (form.adds) rules.push_back({"aiter-2026", {}, {kMixed.name}});
  if (form.smooths) {
    rules.push_back({"aiter-2026", {}, {}, {{"y_after_xscale", "1"}}});
  } else if (form.quantises) {
    add_floors(rules, "aiter-2026", [](DType q) { return 1e-10 / format_of(q).max; });
    rules.push_back({"vllm", {}, {}, {{"qmax", "224"}}, DType::E4M3FNUZ});
    add_floors(rules, "vllm", [](DType q) {
      return q == DType::I8 ? 0x1p-23 : 1.0 / (512 * (q == DType::E4M3FN ? 448 : 224));
    });
  }
  return rules;
}

}  // namespace kassay::norm
