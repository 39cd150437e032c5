#include "kassay/reference/quant/oracle.h"

#include <algorithm>

#include "kassay/reference/formats/codec.h"
#include "kassay/reference/op/yield.h"
#include "kassay/reference/quant/parameters.h"

namespace kassay::quant {
namespace {

// Whole rows, in runs that stay in the cache, and in blocks of those.
class Rows {
 public:
  explicit Rows(const Problem& problem)
      : m_(problem.dim("m")), n_(problem.dim("n")), run_(ceil_div(1024, n_)) {
    // The first block decides most trials of a wrong variant, so a small case has small blocks.
    block_ = run_ * ceil_div(std::clamp<Index>(m_ * n_ / 64, 1, 65536), run_ * n_);
  }

  [[nodiscard]] Index blocks() const { return ceil_div(m_, block_); }
  [[nodiscard]] Span of(Index block) const { return {block * block_, std::min((block + 1) * block_, m_)}; }
  [[nodiscard]] Spans runs(Index block) const { return cut_up({of(block)}, run_); }
  [[nodiscard]] Index first(Span run) const { return run.begin * n_; }
  [[nodiscard]] Extent extent(Span run) const { return {run.end - run.begin, n_}; }

 private:
  Index m_, n_, run_, block_;
};

// Each row cut short, or filled up with zeros.
Value with_columns(const Value& x, Index columns) {
  const Extent from = x.extent();
  if (from.columns == columns) return x;
  return Value::of({from.rows, columns}, [&](Index i) {
    return i % columns < from.columns ? x[i / columns * from.columns + i % columns] : exactly(0);
  });
}

RoundingPoint step_of(const Scene<Taps>& scene) {
  const DType t = scene.problem.dtype("T");
  return {scene.variant.is(kStepwise) ? Rounds::Blind : Rounds::Skipped, t, scene.variant.rounding(t)};
}

GroupFormat format_for(const Scene<Taps>& scene) {
  const Problem& problem = scene.problem;
  const Variant& variant = scene.variant;
  const auto parameter = [&](const char* name, double otherwise) {
    return problem.parameters.has(name) ? problem.parameters.real(name) : otherwise;
  };
  const DType codes = problem.dtype("q"), scales = problem.dtype("scale");
  const ScaleRule rule = rule_of(problem);
  return {{codes, scales, variant.rounding(codes), variant.rounding(scales),
           parameter("qmax", format_of(codes).max), parameter("scale_floor", 0), step_of(scene)},
          rule,
          parameter("amax_floor", 0),
          variant.is(kFp4TiesAway)     ? Ties::Away
          : variant.is(kFp4TiesToZero) ? Ties::ToZero
                                       : Ties::Even,
          true,
          problem.has("global_scale")
              ? std::ranges::all_of(problem.input("global_scale").values(), is_power_of_two)
              : gives_powers(rule)};
}

// The scales of some rows, padding included. A layout scatters them, and they are read and yielded in runs.
class ScaleBlock {
 public:
  ScaleBlock(const ScaleLayout& layout, Span rows, Interval padding)
      : first_row_(rows.begin),
        pitch_(layout.padded_groups()),
        groups_(layout.groups()),
        expected_((rows.end - rows.begin) * pitch_, padding) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      for (Index group = 0; group < pitch_; ++group)
        places_.push_back({layout.position(row, group), slot(row, group)});
    }
    const auto earlier = [](const Place& a, const Place& b) { return a.position < b.position; };
    if (!std::is_sorted(places_.begin(), places_.end(), earlier))
      std::sort(places_.begin(), places_.end(), earlier);
  }

  void read(const Tensor& scale) {
    stored_.resize(places_.size());
    for_each_run([&](std::span<const Place> run) {
      const std::vector<double> values = scale.values(run.front().position, std::ssize(run));
      for (std::size_t i = 0; i < run.size(); ++i) stored_[run[i].slot] = values[i];
    });
  }

  // One for each group of these rows, or none if nothing was read.
  [[nodiscard]] std::vector<double> stored(Span rows) const {
    std::vector<double> values;
    for (Index row = rows.begin; row < rows.end && !stored_.empty(); ++row)
      values.insert(values.end(), &stored_[slot(row, 0)], &stored_[slot(row, 0)] + groups_);
    return values;
  }

  void set(Span rows, const Value& scales) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      for (Index group = 0; group < groups_; ++group)
        expected_[slot(row, group)] = scales[(row - rows.begin) * groups_ + group];
    }
  }

  void yield_all(const Sink& sink) const {
    for_each_run([&](std::span<const Place> run) {
      IntervalRow scales = IntervalRow::unset(std::ssize(run));
      for (Index i = 0; i < scales.size(); ++i) scales.set(i, expected_[run[i].slot]);
      sink(scales.as("scale", run.front().position));
    });
  }

 private:
  struct Place {
    Index position, slot;
  };

  [[nodiscard]] Index slot(Index row, Index group) const { return (row - first_row_) * pitch_ + group; }

  void for_each_run(const std::function<void(std::span<const Place>)>& visit) const {
    for (std::size_t begin = 0, end = 1; begin < places_.size(); ++end) {
      if (end < places_.size() && places_[end].position == places_[end - 1].position + 1) continue;
      visit(std::span(places_).subspan(begin, end - begin));
      begin = end;
    }
  }

  Index first_row_, pitch_, groups_;
  std::vector<Interval> expected_;
  std::vector<double> stored_;
  std::vector<Place> places_;  // by position
};

class GroupOracle {
 public:
  GroupOracle(const Scene<Taps>& scene, FirstHalf values)
      : scene_(scene),
        values_(std::move(values)),
        rows_(scene.problem),
        group_(group_of(scene.problem)),
        layout_(scene.taps.layout(layout_of(scene.problem))),
        format_(format_for(scene)),
        code_format_(scene.taps.code_format(format_)),
        padding_(layout_.pads_with_zeros() ? exactly(decode(format_.scales, 0)) : kAnyValue),
        extra_rows_(
            cut_up({{layout_.rows(), layout_.padded_rows()}}, ceil_div(65536, layout_.padded_groups()))) {}

  [[nodiscard]] Index blocks() const { return rows_.blocks() + std::ssize(extra_rows_); }

  void expect(Index block, const Sink& sink) const {
    if (block >= rows_.blocks())
      return ScaleBlock(layout_, extra_rows_[block - rows_.blocks()], padding_).yield_all(sink);
    ScaleBlock scales(layout_, rows_.of(block), padding_);
    if (scene_.outputs.contains("scale")) scales.read(scene_.outputs.at("scale"));
    for (const Span& run : rows_.runs(block)) scales.set(run, quantise_rows(run, scales.stored(run), sink));
    scales.yield_all(sink);
  }

 private:
  [[nodiscard]] Value in_groups(const Value& x) const {
    return with_columns(x, layout_.groups() * group_).reshaped({x.extent().rows * layout_.groups(), group_});
  }

  // Yields the codes, and gives the scales.
  [[nodiscard]] Value quantise_rows(Span run, const std::vector<double>& stored_scales,
                                    const Sink& sink) const {
    const Taps& tap = scene_.taps;
    const Index first = rows_.first(run);
    const Extent extent = rows_.extent(run);
    StoredGroups stored{stored_scales};
    if (scene_.outputs.contains("q"))
      stored.codes = [&] { return in_groups(Value::read(scene_.outputs.at("q"), first, extent)); };

    const Value z = in_groups(values_(first, extent, sink));
    const Value largest = tap.largest(max_abs(tap.candidates(z)));
    const Value codes =
        tap.activation.codes(tap.codes(group_codes(z, largest, code_format_, stored), largest));
    yield(sink, with_columns(codes.reshaped({extent.rows, layout_.groups() * group_}), extent.columns),
          {"q", first});
    return tap.scales(group_scales(largest, format_, stored.scales));
  }

  const Scene<Taps>& scene_;
  FirstHalf values_;
  Rows rows_;
  Index group_;
  ScaleLayout layout_;
  GroupFormat format_, code_format_;
  Interval padding_;
  Spans extra_rows_;  // of the layout, which x does not have
};

}  // namespace

Oracle make_group_oracle(const Scene<Taps>& scene, const FirstHalf& values) {
  return oracle_of<GroupOracle>(scene, values);
}

Oracle make_static_oracle(const Scene<Taps>& scene, const FirstHalf& values) {
  const Rows rows(scene.problem);
  const Value scale = scene.problem.input("scale").at(0);
  const double qmax = scene.problem.parameters.real("qmax");
  return {rows.blocks(), [=, &tap = scene.taps, step = step_of(scene)](Index block, const Sink& sink) {
            for (const Span& run : rows.runs(block)) {
              const Value z = values(rows.first(run), rows.extent(run), sink);
              yield(sink, tap.activation.codes(saturated(step(z / scale, 2), qmax)), {"q", rows.first(run)});
            }
          }};
}

}  // namespace kassay::quant
