// If a run of keys, with weight m and weighted sum g, counts f times, a row moves by β·(g - m·y), where
// β = (f - 1) / (1 + (f - 1)·m). So each candidate run is one direction to fit the row's error to.
#include <fmt/core.h>

#include <Eigen/Core>
#include <algorithm>
#include <optional>

#include "kassay/reference/attention/lse.h"
#include "kassay/reference/attention/partials.h"
#include "kassay/reference/attention/places.h"
#include "kassay/reference/attention/rows.h"
#include "kassay/reference/support/text.h"

namespace kassay::attention {
namespace {

using Vector = Eigen::VectorXd;

constexpr Index kFewestColumns = 16;  // With fewer, some run would fit by chance.
constexpr Index kMostCacheElements = Index{1} << 24;
constexpr double kMostUnexplained = 0.01;  // of the squared error

Vector vector_of(const std::vector<double>& values) {
  return Eigen::Map<const Vector>(values.data(), std::ssize(values));
}

// The kernel's result for a row, merged if it came in splits.
Vector result_of(const Problem& problem, const TensorMap& outputs, Index row) {
  const Index width = problem.dim("Dv");
  if (outputs.contains("out")) return vector_of(outputs.at("out").values(row * width, width));
  Partials partials(width);
  for (Index split = 0; split < problem.dim("S"); ++split) {
    const Index at = split_index(problem, row, split);
    const double lse = outputs.at("split_lse").at(at) / base_factor(problem.parameters.word("lse_base"));
    if (std::isfinite(lse)) partials.add(lse, outputs.at("split_out"), at);
  }
  return vector_of(partials.merged());
}

struct Miscount {
  Span keys;
  bool twice;  // or not at all
  double unexplained;
};

std::optional<Miscount> fit_row(const Problem& problem, const Batch& batch, Index row, const Vector& result) {
  const auto [token, head] = batch.query_in(row);
  const Index depth = problem.dim("D"), width = problem.dim("Dv"), kv_head = head / batch.group();
  const Sequence& sequence = batch.sequences()[batch.sequence_of(token)];
  const auto [begin, end] = sequence.visible(token, batch.mask());
  const Index keys = end - begin;
  if (keys < 2 || keys * depth > kMostCacheElements) return std::nullopt;

  const CacheNames names = cache_names(*problem.op);
  const Tensor &k = problem.input(names.k), &v = problem.input(names.v);
  const double scale =
      problem.parameters.real("softmax_scale") * cache_scale(problem, names.k_scale, kv_head);
  const double v_scale = cache_scale(problem, names.v_scale, kv_head), cap = soft_cap(problem);
  const Vector q = vector_of(problem.input("q").values(row * depth, depth));
  Eigen::MatrixXd moves(width, keys);
  Vector p(keys + 1);  // The last is the sink's.
  for (Index j = 0; j < keys; ++j) {
    const Index at = batch.cache_row(batch.slot(sequence, begin + j), kv_head);
    p[j] = scale * q.dot(vector_of(k.values(at * depth, depth)));
    if (cap > 0) p[j] = cap * std::tanh(p[j] / cap);
    moves.col(j) = v_scale * vector_of(v.values(at * v.shape().back(), width));
  }
  p[keys] = problem.has("sinks") ? problem.input("sinks").at(head) : -kInfinity;
  p = (p.array() - p.maxCoeff()).exp();
  p /= p.sum();
  Vector y = Vector::Zero(width);
  for (Index j = 0; j < keys; ++j) y += p[j] * moves.col(j);
  for (Index j = 0; j < keys; ++j) moves.col(j) = p[j] * (moves.col(j) - y);
  const Vector error = result - y;

  std::optional<Miscount> best;
  std::vector<Index> granules{1, 16, 32, 64, 128, batch.page_size()};
  std::ranges::sort(granules);
  for (const Index granule : granules) {
    for (Index edge = begin - begin % granule; edge < end; edge += granule) {
      const Index first = std::max(edge, begin), count = std::min(edge + granule, end) - first;
      const Vector move = moves.middleCols(first - begin, count).rowwise().sum();
      const double mass = p.segment(first - begin, count).sum();
      for (const bool twice : {false, true}) {
        const double beta = twice ? 1 / (1 + mass) : -1 / (1 - mass);
        const double unexplained = (error - beta * move).squaredNorm() / error.squaredNorm();
        // A longer run must fit clearly better than a shorter one.
        if (unexplained < (best ? best->unexplained / 2 : kMostUnexplained))
          best = {{first, first + count}, twice, unexplained};
      }
    }
  }
  return best;
}

// The rows with the most wrong elements, the worst first.
std::vector<Index> worst_rows(const Spans& wrong, Index width, std::size_t most) {
  std::map<Index, Index> counts;
  for (const Span& span : wrong) {
    for (Index i = span.begin; i < span.end; ++i) ++counts[i / width];
  }
  std::vector<Index> rows;
  for (const auto& [row, count] : counts) rows.push_back(row);
  std::ranges::stable_sort(rows, {}, [&](Index row) { return -counts.at(row); });
  rows.resize(std::min(rows.size(), most));
  return rows;
}

}  // namespace

std::string explain_miscounts(const Problem& problem, const TensorMap& outputs, std::string_view output,
                              const Spans& wrong) {
  if ((output != "out" && output != "merged split_out") || problem.dim("Dv") < kFewestColumns) return "";
  const Batch batch(problem);
  const bool is_dense = paging_of(*problem.op) == Paging::None;
  std::vector<std::string> findings;
  for (const Index row : worst_rows(wrong, problem.dim("Dv"), 8)) {
    const auto miscount = fit_row(problem, batch, row, result_of(problem, outputs, row));
    if (!miscount) continue;
    const auto [first, end] = miscount->keys;
    const bool one = end - first == 1;
    const auto [token, head] = batch.query_in(row);
    findings.push_back(fmt::format(
        "Token {}, head {} is explained if {} of sequence {} {} {}.",
        is_dense ? token % problem.dim("Lq") : token, head,
        one ? fmt::format("key {}", first) : fmt::format("keys {} to {}", first, end - 1),
        batch.sequence_of(token), one ? "is" : "are", miscount->twice ? "counted twice" : "left out"));
    if (findings.size() == 2) break;
  }
  return join(findings, " ");
}

}  // namespace kassay::attention
