#include "kassay/reference/quant/bugs.h"

#include "kassay/reference/activation/bugs.h"
#include "kassay/reference/norm/bugs.h"
#include "kassay/reference/quant/parameters.h"
#include "kassay/reference/support/text.h"

namespace kassay::quant {
namespace {

using Planted = Scene<Taps>;

// Another family's bugs, planted in the taps that its formula has here. No names means all.
template <class Theirs>
void borrow(Bugs& bugs, const std::vector<KnownBug<Theirs>>& theirs, Theirs Taps::*taps,
            const std::vector<std::string>& names = {}) {
  for (const KnownBug<Theirs>& bug : theirs) {
    if (!names.empty() && !contains(names, bug.name)) continue;
    bugs.push_back({bug.name, bug.doc, [plant = bug.plant, taps](Planted& scene) {
                      const auto inner = std::make_shared<Scene<Theirs>>(
                          Scene<Theirs>{scene.problem, scene.variant, {}, scene.taps.*taps});
                      plant(*inner);
                      scene.problem = inner->problem;
                      scene.taps.*taps = inner->taps;
                      scene.taps.first_half = inner;
                    }});
  }
}

// Where a bug leaves a scale that may be stored as zero, its codes depend on how the kernel guards against
// that.
void free_vanishing_groups(Planted& scene) {
  const DType scales = scene.problem.dtype("scale");
  const double least = (scales == DType::E4M3FN ? format_of(scales).min_subnormal() : kF32MinNormal) *
                       format_of(scene.problem.dtype("q")).max;
  scene.taps.codes.change = [least](const Value& codes, const Value& largest) {
    return codes.replaced([&](Index i, Interval code) {
      return largest[i / codes.extent().columns].lo < least ? kAnyValue : code;
    });
  };
}

void round_the_scale_last(Planted& scene) {
  if (rule_of(scene.problem) == ScaleRule::Quotient && scene.problem.dtype("scale") == DType::F32) return;
  scene.outputs.erase("scale");  // The codes do not follow it.
  scene.taps.code_format.change = [](GroupFormat format) {
    format.rule = ScaleRule::Quotient;
    format.scales = DType::F32;
    return format;
  };
  free_vanishing_groups(scene);
}

void keep_the_sign(Planted& scene) {
  scene.taps.candidates.change = [](const Value& z) { return clamp(z, 0, kInfinity); };
  free_vanishing_groups(scene);
}

void store_the_inverse(Planted& scene) {
  scene.outputs.erase("scale");
  scene.taps.scales.change = [](const Value& scales) {
    return (1 / scales).replaced([&](Index i, Interval inverse) {
      return scales[i].lo > 0 ? inverse : scales[i];
    });
  };
}

void measure_half(Planted& scene) {
  scene.taps.candidates.change = [](const Value& z) {
    return z.replaced([width = z.extent().columns](Index i, Interval x) {
      return 2 * (i % width) < width ? x : exactly(0);
    });
  };
  free_vanishing_groups(scene);
}

void carry_maximum_along(Planted& scene) {
  scene.taps.largest.change = [groups = layout_of(scene.problem).groups()](const Value& largest) {
    std::vector<Interval> most(largest.size());
    for (Index i = 0; i < largest.size(); ++i) {
      const Interval own = largest[i], last = i % groups == 0 ? own : most[i - 1];
      most[i] = {at_least(own.exact, last.exact), at_least(own.lo, last.lo), at_least(own.hi, last.hi)};
      if (!is_ordinary(last) || !is_ordinary(own)) most[i] = kAnyValue;
    }
    return largest.replaced([&](Index i, Interval) { return most[i]; });
  };
}

void swap_nibbles(Planted& scene) {
  if (scene.problem.dtype("q") != DType::E2M1) return;
  scene.taps.codes.change = [](const Value& codes, const Value&) {
    return codes.replaced([&](Index i, Interval) { return codes[i ^ 1]; });
  };
}

void transpose_scales(Planted& scene) {
  using Order = ScaleLayout::Order;
  scene.taps.layout.change = [](const ScaleLayout& layout) {
    if (layout.order() > Order::ColumnMajor) return layout;
    return ScaleLayout(layout.order() == Order::RowMajor ? Order::ColumnMajor : Order::RowMajor,
                       layout.rows(), layout.groups());
  };
}

void divide_zero_groups(Planted& scene) {
  if (!format_of(scene.problem.dtype("q")).has_nan()) return;
  scene.taps.codes.change = [](const Value& codes, const Value& largest) {
    return codes.replaced([&](Index i, Interval code) {
      return largest[i / codes.extent().columns].hi == 0 ? kMustBeNaN : code;
    });
  };
}

// For fp8, whose cast then gives NaN or an infinity.
void leave_unclamped(Planted& scene) {
  const DType q = scene.problem.dtype("q");
  if (!format_of(q).has_nan()) return;
  scene.taps.code_format.change = [](GroupFormat format) {
    format.clamps = false;
    return format;
  };
  const double limit = format_of(q).max + Rounder(q).ulp(format_of(q).max) / 2;
  const auto cast = [=](Index, Interval code) {
    if (!is_ordinary(code) || magnitude(code) < limit) return code;
    if (code.lo <= limit && code.hi >= -limit) return kAnyValue;  // It may overflow or not.
    return format_of(q).has_infinity ? exactly(code.exact * kInfinity) : kMustBeNaN;
  };
  scene.taps.codes.change = [cast](const Value& codes, const Value&) { return codes.replaced(cast); };
}

}  // namespace

Bugs group_bugs() {
  return {
      {"scale-rounded-last",
       "Matches if the codes are made with max|z| / qmax, and the scale is rounded afterwards.",
       round_the_scale_last},
      {"inverse-scale", "Matches if scale holds the reciprocal of the scale.", store_the_inverse},
      {"signed-maximum", "Matches if the scale comes from max z, not max|z|.", keep_the_sign},
      {"maximum-of-half", "Matches if max|z| covers only the first half of each group.", measure_half},
      {"maximum-carried-over", "Matches if max|z| is not reset from one group to the next.",
       carry_maximum_along},
      {"nibbles-swapped", "Matches if the even element of each pair is stored in the high half of its byte.",
       swap_nibbles},
      {"scales-transposed", "Matches if the scales are stored in the transposed order.", transpose_scales},
      {"scales-not-tiled", "Matches if the scales are stored row by row, not in tiles.",
       [](Planted& scene) { scene.taps.layout.change = &ScaleLayout::untiled; }}};
}

Bugs fp8_group_bugs() {
  Bugs bugs{{"zero-group-divided", "Matches if an all-zero group is divided by its scale of zero.",
             divide_zero_groups},
            {"no-saturation", "Matches if the cast overflows instead of saturating.", leave_unclamped}};
  borrow(bugs, activation::scaling_bugs(), &Taps::activation, {"rounds-after-scaling", "negative-zero"});
  return bugs;
}

Bugs static_bugs() {
  Bugs bugs;
  borrow(bugs, activation::scaling_bugs(), &Taps::activation);
  return bugs;
}

Bugs gate_bugs() {
  Bugs bugs;
  borrow(bugs, activation::gating_bugs(), &Taps::activation, {"halves-swapped"});
  borrow(bugs,
         {activation::other_function(Activation::GeluTanh, "gelu_tanh", "silu"),
          activation::other_function(Activation::GeluQuick, "gelu_quick", "silu")},
         &Taps::activation);
  return bugs;
}

Bugs normalising_bugs() {
  Bugs bugs;
  borrow(bugs, norm::norm_bugs(), &Taps::norm,
         {"divisor-n-minus-1", "sum-not-mean", "eps-ignored", "eps-outside-root", "mean-square-16-bit",
          "tail-dropped", "half-wave", "half-wave-of-vectors"});
  borrow(bugs, norm::residual_bugs(), &Taps::norm);
  return bugs;
}

}  // namespace kassay::quant
