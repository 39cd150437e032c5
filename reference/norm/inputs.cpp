// The patterns of the norm ops. A "run" is what is normalised together: a row, or one head or group of it.
#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/cases/patterns.h"
#include "kassay/reference/formats/codec.h"
#include "kassay/reference/norm/cases.h"

namespace kassay::norm {
namespace {

struct Normal {
  Random random;
  double deviation, shift;

  double operator()(Index i) const { return deviation * (random.normal(i) + shift); }
};

// Gives one of the two terms of v = x + residual, or v itself for an op without a residual.
struct Term {
  Random own;     // differs between the terms
  Random shared;  // the same for both
  bool is_residual, adds;
  DType t;
  Index width;
  double eps;

  // For a run whose v is to have about this deviation. Means and sizes differ, so that no run fits another's
  // r.
  [[nodiscard]] Normal of_run(Index run, double deviation = 1) const {
    const double share = is_residual ? 0.8 : adds ? 0.6 : 1;
    return {own, deviation * share * shared.fork(1).uniform(run, 0.5, 2),
            shared.fork(2).uniform(run, -0.25, 0.25)};
  }
  [[nodiscard]] double ordinary(Index run, Index i, double deviation = 1) const {
    return of_run(run, deviation)(i);
  }
  // Whether this term carries a value that only one of them may have.
  [[nodiscard]] bool carries(Index run) const { return !adds || is_residual == (run % 2 == 0); }
};

// A generator from values_of(run), which gives a function of the column in the run and the flat index.
template <class ValuesOf>
Generator run_by_run(Index width, ValuesOf values_of) {
  return [=](Index first, std::span<double> values) {
    for (Index done = 0; done < std::ssize(values);) {
      const Index column = (first + done) % width,
                  count = std::min(width - column, std::ssize(values) - done);
      fill_values(first + done, values.subspan(done, count),
                  [value_at = values_of((first + done) / width), start = first + done - column](Index i) {
                    return value_at(i - start, i);
                  });
      done += count;
    }
  };
}

// The same from value_at(run, column, flat index), for patterns that no large case uses.
template <class ValueAt>
Generator by_run(Index width, ValueAt value_at) {
  return run_by_run(width, [value_at](Index run) { return std::bind_front(value_at, run); });
}

Generator normal(const Term& term) {
  return run_by_run(term.width, [term](Index run) {
    return [values = term.of_run(run)](Index, Index i) { return values(i); };
  });
}

// The largest power of two whose square is at most x, without libm.
double root_below(double x) {
  double root = 0x1p-70;
  while (4 * root * root <= x) root *= 2;
  return root;
}

Generator near_eps(const Term& term) {
  return by_run(term.width, [term, root = root_below(term.eps)](Index run, Index, Index i) {
    return term.ordinary(run, i, root * power_of_two((run + 3) % 7 - 3));
  });
}

// Steps through the powers of two whose squares fp32 can add. Every third run has a power for each 16
// columns.
Generator magnitudes(const Term& term) {
  const Index lowest = std::ilogb(format_of(term.t).min_subnormal());
  const Index highest =
      term.t == DType::F16 ? 12 : (118 - std::bit_width(static_cast<std::uint64_t>(term.width))) / 2;
  return by_run(term.width, [=](Index run, Index column, Index i) {
    const Index power = highest - run % (highest - lowest + 1);
    const Index less = run % 3 == 2 ? term.shared.below(i - column % 16, 12) : 0;
    return term.ordinary(run, i, power_of_two(power - less));
  });
}

// A sum or a maximum that misses the large element is far off. It starts in the last column, and crosses the
// whole width in odd steps, so that it meets every place in a vector.
Generator dominant(const Term& term, Index runs) {
  const Index step = runs >= term.width ? 1 : (term.width / runs) | 1;
  const double large = 4 * root_below(static_cast<double>(term.width)) + 8;
  return run_by_run(term.width, [=](Index run) {
    const Index place = term.carries(run) ? term.width - 1 - run * step % term.width : -1;
    const double value = term.shared.sign(run) * term.shared.uniform(run, large, 1.5 * large);
    return [=, rest = term.of_run(run, 0.5)](Index column, Index i) {
      return column == place ? value : rest(i);
    };
  });
}

// One channel of 256 to 49,152, as language models have. Its square overflows f16.
Generator outliers(const Term& term) {
  return by_run(term.width, [term](Index run, Index column, Index i) {
    const bool is_outlier = column == term.shared.below(run, term.width) && term.carries(run);
    const Random size = term.shared.fork(3);
    return is_outlier ? size.sign(run) * size.uniform(run, 1, 1.5) * power_of_two(8 + run % 8)
                      : term.ordinary(run, i);
  });
}

Generator zeros(const Term& term) {
  return by_run(term.width, [term](Index run, Index column, Index i) {
    switch (run % 8) {
      case 1:
        return 0.0;
      case 2:  // x = -residual
        return term.adds ? (term.is_residual ? -1 : 1) * term.shared.normal(i) : -0.0;
      case 3:
        return column == term.width - 1 ? term.ordinary(run, i) : 0.0;
      case 4:
        return term.own.uniform(i, -0.5, 0.5) * format_of(term.t).min_normal;
      case 5:
        return column / 64 % 2 == 0 ? 0.0 : term.ordinary(run, i);
      case 6:  // Squares that underflow, in a row that is not zero.
        return term.ordinary(run, i, term.t == DType::F16 ? 0x1p-14 : 0x1p-80);
      default:
        return term.ordinary(run, i);
    }
  });
}

// The sum lies on a tie of T, just beside one, or so near the residual that x is lost.
Generator large_residual(const Term& term) {
  return by_run(term.width, [term, round = Rounder(term.t)](Index, Index, Index i) {
    const double residual = round(64 * term.shared.normal(i));
    if (term.is_residual) return residual;
    const double half_step = term.own.sign(i) * round.ulp(residual) / 2;
    const Index kind = term.own.below(i, 5);
    if (kind == 4) return term.own.normal(i);
    return kind == 3 ? half_step / 4096 : half_step + static_cast<double>(kind - 1) * round.ulp(half_step);
  });
}

// With equal weights, codes fall on each value of Q, on each tie, and on both sides of it.
Generator code_ties(const Term& term, DType q, double qmax) {
  return by_run(term.width, [=](Index run, Index column, Index) {
    const double value = decode(q, column % 256), half_step = std::copysign(Rounder(q).ulp(value) / 2, value);
    const double beside = static_cast<double>(column / 256 % 4 - 2) * Rounder(term.t).ulp(value + half_step);
    const double code = column / 256 % 4 == 0 ? value : value + half_step + beside;
    const double v = column == 0 ? (run % 2 == 0 ? qmax : -qmax) : std::fabs(code) < qmax ? code : 0;
    return term.carries(run) ? v * root_below(1e4 / (qmax * qmax)) : 0;
  });
}

// Among ordinary runs, one with a NaN, one with an infinity, and one with both infinities.
Generator specials(const Term& term) {
  return by_run(term.width, [term](Index run, Index column, Index i) {
    const bool chosen = column == (run < 4 ? term.width - 1 : term.shared.below(run, term.width));
    if (chosen && run % 4 == 1 && term.carries(run / 4)) return kNaN;
    if (chosen && run % 4 == 2 && term.carries(run / 4)) return term.shared.sign(run) * kInfinity;
    if (chosen && run % 8 == 3) return term.is_residual ? kInfinity : -kInfinity;
    return term.ordinary(run, i);
  });
}

// The mean is 2^k deviations, for each k up to where the spread is under a step of T; in fp32, up to where it
// still has three digits.
Generator large_means(const Term& term) {
  const Index powers = term.t == DType::BF16 ? 10 : term.t == DType::F16 ? 13 : 14;
  return by_run(term.width, [=](Index run, Index, Index i) {
    const double mean =
        term.shared.sign(run) * term.shared.uniform(run, 1, 2) * power_of_two(6 + run / powers % 4);
    return mean * (1 + term.own.normal(i) * power_of_two(run % powers + 1 - powers));
  });
}

// Rows on which partial means say little of the whole, or say all of it.
Generator trends(const Term& term) {
  return by_run(term.width, [term](Index run, Index column, Index i) {
    const double level = term.shared.sign(run) * term.shared.uniform(run, 1, 8);
    const double along = static_cast<double>(column) / static_cast<double>(term.width);
    switch (run % 6) {
      case 0:
        return level * (along + term.own.normal(i) / 64);
      case 1:
        return level;
      case 2:
        return (along < 0.3 ? level : 0) + term.own.normal(i);
      case 3:
        return column == term.width - 1 ? 2 * level : level;
      case 4:
        return column % 2 == 0 ? level : level / 2;
      default:
        return (column == 0 ? 64 * level : 0) + term.own.normal(i);
    }
  });
}

Generator gate_values(const CaseBuilder& b, Index width) {
  const Random z = b.random("z");
  if (b.pattern() == "specials") {
    return by_run(width, [z, width](Index run, Index column, Index i) {
      const bool chosen = run % 4 == 0 && run > 0 && column == z.fork(0).below(run, width);
      return chosen ? std::array{kInfinity, kNaN, -kInfinity}[run / 4 % 3] : 2 * z.normal(i);
    });
  }
  if (b.pattern() != "gates") return normal_values(z, 2);
  return by_run(width, [z](Index run, Index, Index i) {
    // Past ±89, exp overflows fp32.
    constexpr std::array kDeviations{8.0, 0.0, 64.0, 0x1p-8, 1.0};
    return kDeviations[run % 5] * z.normal(i) - (run % 5 == 4 ? 8 : 0);
  });
}

double qmax_of(const CaseBuilder& b) {
  return b.values().has("qmax") ? b.values().real("qmax") : format_of(b.dtype("Q")).max;
}

Generator term_values(const CaseBuilder& b, const char* name, Index width) {
  const Term term{.own = b.random(name),
                  .shared = b.random("shared"),
                  .is_residual = std::string_view(name) == "residual",
                  .adds = b.has("residual"),
                  .t = b.dtype("T"),
                  .width = width,
                  .eps = b.values().real("eps")};
  const std::string& pattern = b.pattern();
  if (pattern == "near-eps") return near_eps(term);
  if (pattern == "magnitudes") return magnitudes(term);
  if (pattern == "dominant")
    return dominant(term, std::max<Index>(element_count(Shape{b.setting("m"), b.setting("n")}) / width, 1));
  if (pattern == "outliers") return outliers(term);
  if (pattern == "zeros") return zeros(term);
  if (pattern == "large-residual") return large_residual(term);
  if (pattern == "ties") return code_ties(term, b.dtype("Q"), qmax_of(b));
  if (pattern == "specials") return specials(term);
  if (pattern == "large-mean") return large_means(term);
  if (pattern == "trends") return trends(term);
  return normal(term);
}

void generate(CaseBuilder& b) {
  const Index n = b.setting("n");
  const Index width = b.values().has("head_dim")             ? b.setting("head_dim")
                      : b.has("z") && b.setting("group") > 0 ? b.setting("group")
                                                             : n;
  b.dim("m", b.setting("m"));
  b.dim("n", n);
  if (b.values().has("head_dim")) b.dim("k", b.values().flag("shared_weight") ? width : n);
  b.fill("x", term_values(b, "x", width));
  b.fill("residual", term_values(b, "residual", width));
  if (b.has("z")) b.fill("z", gate_values(b, width));
  b.fill("bias", normal_values(b.random("bias"), 0.5));

  const bool equal = b.pattern() == "ties";
  const double offset = b.values().has("weight_offset") ? b.values().real("weight_offset") : 0;
  // With an offset, some gains nearly cancel.
  b.fill("weight", each([=, random = b.random("weight")](Index i) {
           return equal ? 0.75 : random.sign(i) * random.uniform(i, 0.25, 1.75) - offset / 2;
         }));
  b.fill("xscale", each([=, random = b.random("xscale")](Index i) {
           return equal ? 1.25 : random.uniform(i, 1, 2) * power_of_two(random.fork(0).below(i, 3) - 2);
         }));
}

}  // namespace

void add_inputs(Op& op) {
  op.settings = {integer_knob("m", "4", "Rows."), integer_knob("n", "1024", "Columns.")};
  if (op.name == "head_rmsnorm")
    op.settings.push_back(flag_knob("shared_weight", false, "The weight has head_dim elements, not n."));
  op.patterns = {
      {"normal", "Normal values, with another mean and deviation in each row. Signed weights."},
      {"near-eps", "Rows whose mean square lies below, near and above eps."},
      {"magnitudes", "Each row has its own power of two, down to the subnormals of T.", "range"},
      {"outliers", "One element of 256 or more in each row.", "range"},
      {"dominant", "One element holds most of the row's weight, and moves from row to row."},
      {"zeros", "Rows that are zero, cancel, are mostly zero or are subnormal, among ordinary ones."},
      {"specials", "Rows with a NaN or an infinity, among ordinary ones.", "specials"}};
  if (op.find_tensor("residual") != nullptr)
    op.patterns.push_back(
        {"large-residual", "A residual far above x, with sums on and beside the ties of T."});
  if (op.find_tensor("q") != nullptr)
    op.patterns.push_back({"ties", "Each code of Q, each tie between two, and its neighbours."});
  if (op.name == "layernorm") {
    op.patterns.push_back(
        {"large-mean", "Rows whose mean is from 1 to 8,192 deviations, as far as T allows.", "range"});
    op.patterns.push_back({"trends", "Rows that are constant, nearly so, a ramp or a step."});
  }
  if (op.find_tensor("z") != nullptr)
    op.patterns.push_back({"gates", "Rows whose z is zero, tiny, all negative, or past ±89.", "range"});
  op.generate = generate;
}

}  // namespace kassay::norm
