#include "kassay/reference/cases/case_builder.h"
#include "kassay/reference/mla/inputs.h"

namespace kassay::mla {
namespace {

// Both functions take an index into split_lse.
class Splits {
 public:
  explicit Splits(const CaseBuilder& b)
      : pattern_(b.pattern()),
        random_(b.random("split_lse")),
        heads_(b.setting("heads")),
        splits_(b.setting("splits")),
        mark_(b.values().word("empty_split") == "inf" ? kInfinity : -kInfinity) {}

  // Rows take turns: all empty, the first empty, all but the last, the last, and any.
  [[nodiscard]] bool is_empty(Index i) const {
    if (pattern_ != "empty") return false;
    switch (row(i) % 6) {
      case 0:
        return true;
      case 1:
        return split(i) == 0;
      case 2:
        return split(i) < splits_ - 1;
      case 3:
        return split(i) == splits_ - 1;
      default:
        return random_.fork("empty").below(i, 2) == 0;
    }
  }

  [[nodiscard]] double lse(Index i) const {
    if (is_empty(i)) return mark_;
    if (pattern_ == "specials" && row(i) % 5 == 1 && split(i) == row(i) % splits_) return kNaN;
    if (pattern_ == "needle") return random_.normal(i) + (split(i) == row(i) % splits_ ? 12 : 0);
    if (pattern_ == "extreme") {
      const double level = (row(i) % 2 == 0 ? -1 : 1) * 60000 * power_of_two(-(row(i) / 2 % 4) * 3);
      return level + random_.normal(i) * (row(i) % 3 == 0 ? 80 : 2);
    }
    return 5 + 2 * random_.normal(i);
  }

  [[nodiscard]] Index row(Index i) const { return i / (splits_ * heads_) * heads_ + i % heads_; }

 private:
  [[nodiscard]] Index split(Index i) const { return i / heads_ % splits_; }

  std::string pattern_;
  Random random_;
  Index heads_, splits_;
  double mark_;
};

void generate_merge(CaseBuilder& b) {
  const Index width = b.setting("v_dim"), count = b.setting("splits");
  b.dim("tokens", b.setting("tokens"));
  b.dim("S", count);
  b.dim("H", b.setting("heads"));
  b.dim("Dv", width);
  const Splits splits(b);
  const Random random = b.random("split_out");
  const bool specials = b.pattern() == "specials";
  const Index exponents = b.pattern() != "magnitudes" ? 0 : b.dtype("T") == DType::F16 ? 14 : 100;
  b.fill("split_lse", each([splits](Index i) { return splits.lse(i); }));
  b.fill("split_out", [=](Index first, std::span<double> values) {
    for (Index done = 0; done < std::ssize(values);) {
      const Index i = (first + done) / width, end = std::min((i + 1) * width - first, std::ssize(values));
      const Index exponent = random.fork(0).below(splits.row(i), 2 * exponents + 1) - exponents;
      const double unit = splits.is_empty(i) ? kNaN : power_of_two(exponent);
      for (; done < end; ++done) {
        values[done] = specials && random.fork(1).below(first + done, 97) == 0
                           ? kNaN
                           : unit * random.normal(first + done);
      }
    }
  });
  b.fill("valid_splits",
         each([count](Index token) { return static_cast<double>(count - token % (count + 1)); }));
}

}  // namespace

void add_merge_inputs(Op& op) {
  op.settings = {integer_knob("tokens", "3", "Query tokens.", 1, 0x1p24),
                 integer_knob("heads", "16", "Query heads.", 1, 0x1p20),
                 integer_knob("splits", "4", "S.", 1, 0x1p17),
                 integer_knob("v_dim", "512", "Dv.", 1, 0x1p20)};
  op.patterns = {{"normal", "Normal values; LSEs have a deviation of 2."},
                 {"needle", "One split, another for each row, has nearly all the weight."},
                 {"empty", "Some or all of a row's splits are empty, and hold NaN."},
                 {"extreme", "LSEs up to ±60,000, some of them hundreds apart.", "range"},
                 {"magnitudes", "Each row's values have their own power of two.", "range"},
                 {"specials", "NaN among the values and LSEs.", "specials"}};
  op.generate = generate_merge;
}

}  // namespace kassay::mla
