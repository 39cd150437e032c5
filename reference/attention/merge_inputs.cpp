#include "kassay/reference/attention/inputs.h"
#include "kassay/reference/cases/case_builder.h"

namespace kassay::attention {
namespace {

bool has_splits(const Op& op) { return op.find_tensor("split_lse") != nullptr; }

// The functions take an index into split_lse, as if the parts of attention_merge were its splits.
class Splits {
 public:
  explicit Splits(const CaseBuilder& b)
      : pattern_(b.pattern()),
        random_(b.random("split_lse")),
        heads_(b.setting("heads")),
        splits_(has_splits(b.op()) ? b.setting("splits") : 2),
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

  [[nodiscard]] Index count() const { return splits_; }
  [[nodiscard]] Index index_of(Index row, Index split) const {
    return (row / heads_ * splits_ + split) * heads_ + row % heads_;
  }
  [[nodiscard]] Index row(Index i) const { return i / (splits_ * heads_) * heads_ + i % heads_; }

 private:
  [[nodiscard]] Index split(Index i) const { return i / heads_ % splits_; }

  std::string pattern_;
  Random random_;
  Index heads_, splits_;
  double mark_;
};

// index_at(row of the tensor) is its index in split_lse.
template <class IndexAt>
void fill_splits(CaseBuilder& b, const char* out, const char* lse, const IndexAt& index_at) {
  const Splits splits(b);
  const Index width = b.setting("v_dim");
  const Random random = b.random(out), sizes = b.random("split_out").fork(0);
  const bool specials = b.pattern() == "specials";
  const Index exponents = b.pattern() != "magnitudes" ? 0 : b.dtype("T") == DType::F16 ? 14 : 100;
  b.fill(lse, each([=](Index row) { return splits.lse(index_at(row)); }));
  b.fill(out, [=](Index first, std::span<double> values) {
    for (Index done = 0; done < std::ssize(values);) {
      const Index row = (first + done) / width, i = index_at(row);
      const Index end = std::min((row + 1) * width - first, std::ssize(values));
      const Index exponent = sizes.below(splits.row(i), 2 * exponents + 1) - exponents;
      const double unit = splits.is_empty(i) ? kNaN : power_of_two(exponent);
      for (; done < end; ++done) {
        values[done] = specials && random.fork(1).below(first + done, 97) == 0
                           ? kNaN
                           : unit * random.normal(first + done);
      }
    }
  });
}

void generate_merge(CaseBuilder& b) {
  const Splits splits(b);
  b.dim("tokens", b.setting("tokens"));
  b.dim("H", b.setting("heads"));
  b.dim("Dv", b.setting("v_dim"));
  if (!has_splits(b.op())) {
    for (const Index part : {0, 1}) {
      fill_splits(b, part == 0 ? "out_a" : "out_b", part == 0 ? "lse_a" : "lse_b",
                  [splits, part](Index row) { return splits.index_of(row, part); });
    }
    return;
  }
  const Index count = splits.count();
  b.dim("S", count);
  fill_splits(b, "split_out", "split_lse", [](Index row) { return row; });
  b.fill("valid_splits",
         each([count](Index token) { return static_cast<double>(count - token % (count + 1)); }));
}

}  // namespace

void add_merge_inputs(Op& op) {
  op.settings = {integer_knob("tokens", "3", "Query tokens.", 1, 0x1p24),
                 integer_knob("heads", "16", "Query heads.", 1, 0x1p20)};
  if (has_splits(op)) op.settings.push_back(integer_knob("splits", "4", "S.", 1, 0x1p17));
  op.settings.push_back(integer_knob("v_dim", has_splits(op) ? "512" : "128", "Dv.", 1, 0x1p20));
  op.patterns = {{"normal", "Normal values; LSEs have a deviation of 2."},
                 {"needle", "One split, another for each row, has nearly all the weight."},
                 {"empty", "Some or all of a row's splits are empty, and hold NaN."},
                 {"extreme", "LSEs up to ±60,000, some of them hundreds apart.", "range"},
                 {"magnitudes", "Each row's values have their own power of two.", "range"},
                 {"specials", "NaN among the values and LSEs.", "specials"}};
  op.generate = generate_merge;
}

}  // namespace kassay::attention
