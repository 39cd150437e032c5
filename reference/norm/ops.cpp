// The seven RMSNorm ops.
#include <fmt/core.h>

#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"
#include "kassay/reference/norm/cases.h"
#include "kassay/reference/norm/oracle.h"
#include "kassay/reference/norm/row.h"

namespace kassay {
namespace {

// Where a convention rounds to T.
struct Points {
  bool sum = false;   // x + residual, before it is normalised
  bool norm = false;  // v · r, before the weight
  bool y = false;     // before it is quantised
};

struct Form {
  bool adds = false, quantises = false, smooths = false;

  // The convention that rounds at those of the points that this form has.
  [[nodiscard]] Behaviour convention(Points points) const {
    std::vector<std::string> names, places;
    const auto note = [&](bool taken, const char* name, const char* place) {
      if (!taken) return;
      names.emplace_back(name);
      places.emplace_back(place);
    };
    note(points.sum && adds, "sum", "x + residual before the norm");
    note(points.norm, "norm", "v · r before the weight");
    note(points.y && quantises, "y", "y before it is quantised");
    if (names.empty()) return {"round-once", "fp32 throughout, and one rounding at each store."};
    return {"round-" + join(names, "-"), fmt::format("Rounds to T: {}.", join(places, "; "))};
  }

  [[nodiscard]] PresetRule preset(const char* library, std::initializer_list<Points> choices) const {
    PresetRule rule{library};
    for (const Points points : choices) rule.conventions.push_back(convention(points).name);
    return rule;
  }
};

std::vector<Behaviour> conventions(Form form) {
  std::vector<Behaviour> all;
  for (int bits = 0; bits < 8; ++bits) {
    Behaviour convention = form.convention({(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0});
    if (find_named(all, convention.name) == nullptr) all.push_back(std::move(convention));
  }
  if (form.adds)
    all.push_back(
        {"round-reread", "r comes from the unrounded x + residual, and v is residual_out read back."});
  return all;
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

std::vector<PresetRule> presets(Form form) {
  constexpr Points kT5{.sum = true, .norm = true}, kEvery{.sum = true, .norm = true, .y = true};
  std::vector<PresetRule> rules{form.preset("aiter-2025", {{}}), form.preset("aiter-2026", {{}, kT5}),
                                form.preset("ck", {{}, kT5, kEvery})};
  for (const char* library : {"aiter-2025", "aiter-2026", "ck"}) {
    rules.push_back({library, {}, {kTruncate}, {}, DType::BF16});
    if (form.quantises) rules.push_back({library, {}, {kTruncate}, {}, DType::I8});
  }
  if (form.adds) rules.push_back({"aiter-2026", {}, {"mixed"}});
  if (!form.quantises) {
    rules.push_back(form.preset("vllm", {kT5, {.sum = true}}));
    rules.push_back(form.preset("flashinfer", {{}}));
  } else if (form.smooths) {
    rules.push_back({"aiter-2026", {}, {}, {{"y_after_xscale", "1"}}});
  } else {
    add_floors(rules, "aiter-2026", [](DType q) { return 1e-10 / format_of(q).max; });
    rules.push_back(form.preset("vllm", {{.norm = true, .y = true}}));
    rules.push_back({"vllm", {}, {}, {{"qmax", "224"}}, DType::E4M3FNUZ});
    add_floors(rules, "vllm", [](DType q) {
      return q == DType::I8 ? 0x1p-23 : 1.0 / (512 * (q == DType::E4M3FN ? 448 : 224));
    });
  }
  return rules;
}

template <class Item>
void append(std::vector<Item>& items, const std::vector<Item>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

void add_residual(Op& op) {
  op.inputs.insert(op.inputs.begin() + 1, {"residual", {"T"}, {"m", "n"}, "Added to x."});
  op.outputs.push_back({"residual_out", {"T"}, {"m", "n"}, "x + residual.", Presence::Required, "residual"});
  op.known_bugs.push_back({"squares-of-x", "Matches if r comes from x alone, not from x + residual."});
  op.known_bugs.push_back({"residual-ignored", "Matches if x is normalised, not x + residual."});
}

void add_quantiser(Op& op, bool smooths) {
  op.formula += fmt::format("; z = y{}; yscale = max(max|z| / qmax, scale_floor); q = z / yscale",
                            smooths ? " · xscale" : "");
  op.domain +=
      " An all-zero row gives zero codes and any finite scale. Where y is NaN, an fp8 code or its scale is "
      "NaN. "
      "A scale below fp32's normal range may be any finite one.";
  op.slots = {{"T", {DType::BF16, DType::F16}},
              {"Q", {DType::I8, DType::E4M3FN, DType::E4M3FNUZ, DType::E5M2, DType::E5M2FNUZ}}};
  op.outputs = {{"q", {"Q"}, {"m", "n"}, "The codes."},
                {"yscale", {"f32", "T"}, {"m"}, "q · yscale restores z."},
                {"y", {"T"}, {"m", "n"}, "The unquantised output.", Presence::Optional, "x"}};
  append(op.parameters, norm::quantiser_parameters());
  append(op.known_bugs, norm::quantiser_bugs(smooths));
  if (!smooths) return;
  op.inputs.push_back(
      {"xscale", {"f32", "T"}, {"n"}, "A factor for each column, applied before quantising."});
  op.parameters.push_back(flag_knob("y_after_xscale", false, "The output y holds y · xscale."));
}

Op rmsnorm(const char* name, Form form) {
  Op op{.name = name, .family = "norm"};
  op.formula = fmt::format("y = v · r · (weight + weight_offset), with v = {} and r = 1 / √(mean(v²) + eps)",
                           form.adds ? "residual_out = x + residual" : "x");
  op.domain =
      "Rows whose sum of squares is finite in fp32, with mean(v²) + eps normal; weights up to 2^60. NaN "
      "fills its "
      "row with NaN. An infinity gives NaN in its place, and 0 or NaN in the rest of the row.";
  op.slots = {{"T", {DType::BF16, DType::F16, DType::F32}}};
  op.inputs = {{"x", {"T"}, {"m", "n"}, "The input."},
               {"weight", {"T", "f32"}, {"n"}, "A gain for each column."}};
  op.outputs = {{"y", {"T"}, {"m", "n"}, "The output.", Presence::Required, "x"}};
  op.parameters = {norm::eps_parameter(),
                   real_knob("weight_offset", "0", "Added to the weight in fp32: 1 for Gemma.", -1e6, 1e6)};
  op.conventions = conventions(form);
  op.allowances = norm::normaliser_allowances();
  op.known_bugs = norm::normaliser_bugs();
  op.presets = presets(form);
  op.resolve = norm::resolve_row;
  op.oracle = norm::make_norm_oracle;
  op.explain = norm::explain_zero_rows;
  if (form.quantises) add_quantiser(op, form.smooths);
  if (form.adds) add_residual(op);
  return op;
}

void resolve_heads(Problem& problem) {
  norm::resolve_row(problem);
  const Index n = problem.dim("n"), k = problem.dim("k"), head_dim = problem.parameters.integer("head_dim");
  if (n % head_dim != 0)
    throw InputError(fmt::format("x has rows of {} elements, which head_dim = {} must divide", n, head_dim));
  // x [tokens, heads, head_dim] has folded into one row for each head.
  const bool folded = n == head_dim && k > 0 && k % n == 0 && problem.dim("m") % (k / n) == 0;
  if (k != n && k != head_dim && !folded) {
    throw InputError(fmt::format(
        "weight has {} elements, but needs one for each column of x ({}) or of a head ({})", k, n, head_dim));
  }
}

Op head_rmsnorm() {
  Op op = rmsnorm("head_rmsnorm", {});
  op.formula =
      "y = x · r · (weight + weight_offset), with r = 1 / √(mean(x²) + eps) over each run of head_dim "
      "columns";
  op.inputs.back() = {
      "weight", {"T", "f32"}, {"k"}, "k = n: a gain for each column. k = head_dim: the heads share one."};
  op.parameters.push_back(required(integer_knob("head_dim", "128", "Columns that are normalised together.")));
  op.known_bugs.push_back({"heads-ignored", "Matches if the whole row is normalised, not each head."});
  op.known_bugs.push_back({"first-head-weight", "Matches if every head uses the weight of the first."});
  std::erase_if(op.presets,
                [](const PresetRule& rule) { return rule.library == "aiter-2025" && !rule.allow.empty(); });
  op.resolve = resolve_heads;
  op.landmarks = [](const Problem& problem) {
    const Index head_dim = problem.parameters.integer("head_dim");
    return Landmarks{
        .numberings = {{"n", "head", [head_dim](Index column) { return column / head_dim; }},
                       {"n", "head column", [head_dim](Index column) { return column % head_dim; }}}};
  };
  return op;
}

}  // namespace

void add_norm_ops(std::vector<Op>& ops) {
  for (Op op : {rmsnorm("rmsnorm", {}), rmsnorm("add_rmsnorm", {.adds = true}), head_rmsnorm(),
                rmsnorm("rmsnorm_dynamicquant", {.quantises = true}),
                rmsnorm("add_rmsnorm_dynamicquant", {.adds = true, .quantises = true}),
                rmsnorm("rmsnorm_smoothquant", {.quantises = true, .smooths = true}),
                rmsnorm("add_rmsnorm_smoothquant", {.adds = true, .quantises = true, .smooths = true})}) {
    norm::add_inputs(op);
    norm::add_cases(op);
    ops.push_back(std::move(op));
  }
}

}  // namespace kassay
