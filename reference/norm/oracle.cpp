// Cuts a problem into runs of rows, and yields what formula.cpp gives for each.
#include "kassay/reference/norm/oracle.h"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "kassay/reference/cases/random.h"
#include "kassay/reference/error/norm_steps.h"
#include "kassay/reference/op/yield.h"

namespace kassay::norm {
namespace {

// Short rows are taken several at a time, up to a size that stays in the cache.
constexpr Index kRunElements = 1024;
constexpr Index kBlockElements = 65536;

class NormOracle {
 public:
  NormOracle(const Scene<Taps>& scene, Points points, SumAt sum_at, Index run_elements)
      : scene_(scene),
        in_(scene, points),
        sum_at_(std::move(sum_at)),
        n_(scene.problem.dim("n")),
        size_(scene.problem.dim("m") * n_),
        has_y_(scene.problem.has("y")),
        y_is_z_(scene.problem.parameters.has("y_after_xscale") &&
                scene.problem.parameters.flag("y_after_xscale")) {
    // A weight may span several rows of x.
    const Index period = std::max(n_, in_.gain.size());
    run_size_ = ceil_div(run_elements, period) * period;
  }

  [[nodiscard]] Index run_size() const { return run_size_; }
  [[nodiscard]] Index runs() const { return ceil_div(size_, run_size_); }

  void expect(Index run, const Sink& sink) const {
    const Index first = run * run_size_;
    const auto [s, out] = evaluate(first, in_.is_noisy, &sink);
    if (in_.is_noisy && size_ / in_.width >= SpellingFit::kFewestRows)
      return yield_replayed(first, s, out, sink);
    // Under `stepwise`, a row's elements share the error of r.
    const auto rows = static_cast<double>(s.extent().rows);
    const auto yield_plain = [&](const char* output, Index at, const Value& value) {
      yield(sink, value, {.output = output, .first = at, .freedom = rows, .independent = true});
    };
    if (has_y_) yield_plain("y", first, y_is_z_ ? out.z : out.y);
    if (!in_.format) return;
    yield_plain("yscale", first / n_, out.quantised.scales);
    yield_plain("q", first, out.quantised.codes);
  }

 private:
  // What the kernel gave, if anything. In a collective, rank 0's.
  [[nodiscard]] std::vector<double> stored(std::string_view output, Index first, Index count) const {
    const auto found = scene_.outputs.find(output);
    return found == scene_.outputs.end() ? std::vector<double>() : found->second.values(first, count);
  }

  [[nodiscard]] std::pair<Value, Results> evaluate(Index first, bool with_noise, const Sink* sink) const {
    const Extent extent{std::min(run_size_, size_ - first) / in_.width, in_.width};
    const Value s = in_.taps.sum(sum_at_(first, extent, sink), first);
    std::vector<double> scales, codes;
    if (in_.format) scales = stored("yscale", first / n_, extent.rows);
    if (in_.format && in_.format->scales != DType::F32) codes = stored("q", first, extent.size());
    return {s, normalise(in_, with_noise ? s.with_noise() : s, first, {scales, codes})};
  }

  [[nodiscard]] NormRows rows_of(const Value& s, const Results& out) const {
    const CodeFormat format = in_.format.value_or(CodeFormat{.qmax = 1});
    return {s,        out.measured, out.v,   out.mean_square, in_.gain,
            in_.bias, in_.xscale,   in_.eps, format.qmax,     format.scale_floor};
  }

  [[nodiscard]] NormSpelling fit_spelling() const {
    const DType t = scene_.problem.dtype("T");
    SpellingFit fit(t, scene_.variant.rounding(t));
    // A stride that visits each run once, far from the last.
    Index stride = 1 + Random(0).below(0, runs());
    while (std::gcd(stride, runs()) != 1) ++stride;
    for (Index taken = 0; taken < runs() && !fit.has_enough(); ++taken) {
      const Index first = taken * stride % runs() * run_size_;
      const auto [s, out] = evaluate(first, false, nullptr);
      fit.add(rows_of(s, out), {stored("y", first, s.size()), stored("yscale", first / n_, s.extent().rows),
                                y_is_z_, in_.format ? in_.format->scales : DType::F32});
    }
    return fit.best(size_ / in_.width);
  }

  void yield_replayed(Index first, const Value& s, const Results& out, const Sink& sink) const {
    std::call_once(fitted_, [this] { spelling_ = fit_spelling(); });
    const NormReplay replay(*spelling_, rows_of(s, out));
    const auto store = [&](const char* output) {
      return scene_.variant.rounder(scene_.problem.dtype(output));
    };
    const auto yield_shifted = [&](const char* output, Index at, const Shifted& x) {
      yield(sink, x.value,
            {.output = output,
             .first = at,
             .freedom = x.freedom,
             .independent = true,
             .shifts = {&x.shift, 1}});
    };
    if (has_y_)
      yield_shifted("y", first, y_is_z_ ? replay.z(out.z, store("y")) : replay.y(out.y, store("y")));
    if (!in_.format) return;
    yield_shifted("yscale", first / n_, replay.scales(out.quantised.scales, out.z, store("yscale")));
    yield_shifted("q", first, replay.codes(out.quantised.codes, out.z, store("q")));
  }

  const Scene<Taps>& scene_;
  Operands in_;
  SumAt sum_at_;
  Index n_, size_, run_size_;
  bool has_y_, y_is_z_;
  mutable std::once_flag fitted_;
  mutable std::optional<NormSpelling> spelling_;
};

Oracle in_blocks(const std::shared_ptr<const NormOracle>& oracle, Index block_runs) {
  return {ceil_div(oracle->runs(), block_runs), [=](Index block, const Sink& sink) {
            for (Index run = block * block_runs; run < std::min(oracle->runs(), (block + 1) * block_runs);
                 ++run)
              oracle->expect(run, sink);
          }};
}

}  // namespace

Oracle make_norm_oracle(const Scene<Taps>& scene, Points points, SumAt sum_at, Index run_elements) {
  return in_blocks(std::make_shared<const NormOracle>(scene, points, std::move(sum_at), run_elements), 1);
}

Oracle make_norm_oracle(const Scene<Taps>& scene, Points points) {
  const Tensor& x = scene.problem.input("x");
  const Tensor* residual = scene.problem.has("residual") ? &scene.problem.input("residual") : nullptr;
  const auto sum_at = [&x, residual](Index first, Extent extent, const Sink* sink) {
    Value s = Value::read(x, first, extent);
    if (residual == nullptr) return s;
    s = add(s, Value::read(*residual, first, extent), Grouping::AsWritten);
    if (sink != nullptr) yield(*sink, s, {"residual_out", first});
    return s;
  };
  const auto oracle = std::make_shared<const NormOracle>(scene, points, sum_at, kRunElements);
  // The first block decides most trials of a wrong variant, so a small case has small blocks.
  return in_blocks(oracle, ceil_div(std::clamp<Index>(x.size() / 64, 1, kBlockElements), oracle->run_size()));
}

}  // namespace kassay::norm
