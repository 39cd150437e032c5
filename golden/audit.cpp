#include "kassay/golden/audit.h"

#include <fmt/core.h>

#include <mutex>

#include "kassay/golden/hdf5/slabs.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/parallel.h"

namespace kassay {
namespace {

// How far stored figures may be from today's: each bound as a share of the interval's width, and σ as a
// factor.
struct Slack {
  double inwards, outwards, sigma;
};
// They rest on f32 sums, whose order the vector width sets.
constexpr Slack kSameOracle{0x1p-12, 0x1p-12, 1 + 0x1p-12};
// Another version derives them in another way. Intervals from half to twice today's width still serve.
constexpr Slack kOtherOracle{0.25, 0.5, 2};
// Exact values are f64: a share of the value and of the interval's width, which covers cancellation.
constexpr double kExactSlack = 0x1p-30;

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }
bool between(double x, double a, double b) { return x >= std::min(a, b) && x <= std::max(a, b); }

class Differences {
 public:
  explicit Differences(const Problem& problem) : problem_(problem) {}

  void note(const std::string& output, const std::string& part, Index flat, double stored, double today) {
    const std::scoped_lock lock(mutex_);
    Difference& difference = found_[{output, part}];
    if (difference.count == 0 || flat < difference.flat) difference = {difference.count, flat, stored, today};
    ++difference.count;
  }

  [[nodiscard]] std::vector<AuditDifference> list() const {
    std::vector<AuditDifference> all;
    for (const auto& [dataset, difference] : found_) {
      const auto& [output, part] = dataset;
      const Shape& shape = problem_.type(output).shape;
      all.push_back(
          {output, fmt::format("expected/{}/{}{} = {}, but today's oracle gives {}; {} of {} elements differ",
                               output, part, format_shape(unflatten(difference.flat, shape)),
                               difference.stored, difference.today, difference.count, element_count(shape))});
    }
    return all;
  }

 private:
  struct Difference {
    Index count = 0, flat = 0;
    double stored = 0, today = 0;
  };

  const Problem& problem_;
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, Difference> found_;
};

void require_parts(const Problem& problem, const StoredExpectations& stored) {
  for (const auto& [output, type] : problem.outputs) {
    for (const char* part : {"value", "exact", "lo", "hi"}) {
      if (!stored.contains(output) || !stored.at(output).contains(part))
        throw InputError(fmt::format("expected/{}/{} is missing", output, part));
    }
    for (const auto& [part, tensor] : stored.at(output)) {
      if (tensor.size() == element_count(type.shape)) continue;
      throw InputError(fmt::format("expected/{}/{} must have shape {}, not {}", output, part,
                                   format_shape(type.shape), format_shape(tensor.shape())));
    }
  }
}

std::vector<double> read_part(const TensorMap& parts, const char* part, Span span, double if_absent) {
  const Index count = span.end - span.begin;
  return parts.contains(part) ? parts.at(part).values(span.begin, count)
                              : std::vector<double>(count, if_absent);
}

void audit_block(const GoldenOracle& oracle, Index block, const Problem& problem,
                 const StoredExpectations& stored, const Slack& allowed, Differences& differences) {
  const std::vector<GoldenRun> runs = oracle.expect(block);
  std::vector<GoldenRun> narrow, wide;  // worked out only if a bound differs
  for (std::size_t r = 0; r < runs.size(); ++r) {
    const GoldenRun& run = runs[r];
    const auto read = [&](const char* part) {
      return read_part(stored.at(run.output), part, {run.first, run.first + std::ssize(run.value)},
                       kInfinity);
    };
    const auto note = [&](const char* part, std::size_t i, double was, double today) {
      differences.note(run.output, part, run.first + static_cast<Index>(i), was, today);
    };
    const auto audit_bound = [&](const char* part, std::vector<double> GoldenRun::*bound) {
      const std::vector<double> was = read(part);
      for (std::size_t i = 0; i < was.size(); ++i) {
        if (same(was[i], (run.*bound)[i])) continue;
        if (wide.empty()) {
          narrow = oracle.expect(block, -allowed.inwards);
          wide = oracle.expect(block, allowed.outwards);
        }
        if (!between(was[i], (narrow[r].*bound)[i], (wide[r].*bound)[i]))
          note(part, i, was[i], (run.*bound)[i]);
      }
    };
    audit_bound("lo", &GoldenRun::lo);
    audit_bound("hi", &GoldenRun::hi);

    const std::vector<double> value = read("value"), exact = read("exact"), sigma = read("sigma");
    const Rounder round(problem.dtype(run.output));
    for (std::size_t i = 0; i < value.size(); ++i) {
      const double width = run.hi[i] - run.lo[i];
      const double slack = kExactSlack * (std::fabs(run.exact[i]) + (std::isfinite(width) ? width : 0));
      const double least = run.exact[i] - slack, most = run.exact[i] + slack;
      const bool is_open =
          run.lo[i] == -kInfinity && run.hi[i] == kInfinity;  // no value is better than another
      if (!is_open && !same(exact[i], run.exact[i]) && !between(exact[i], least, most))
        note("exact", i, exact[i], run.exact[i]);
      if (!is_open && !same(value[i], run.value[i]) && !between(value[i], round(least), round(most)))
        note("value", i, value[i], run.value[i]);
      const double today = run.sigma.empty() ? kInfinity : run.sigma[i];
      if (!between(sigma[i], today / allowed.sigma, today * allowed.sigma)) note("sigma", i, sigma[i], today);
    }
  }
}

void audit_owned(const Problem& problem, const std::string& output, const TensorMap& parts,
                 Differences& differences) {
  const Spans owned = problem.live(output);
  const Slabs slabs(problem.type(output).shape);
  parallel_for(slabs.count(), [&](Index slab) {
    const Span span = slabs.span(slab);
    const std::vector<double> was = read_part(parts, "owned", span, 1);
    std::vector<double> today(was.size());
    for (const Span& piece : clipped(owned, span))
      std::fill_n(&today[piece.begin - span.begin], piece.end - piece.begin, 1);
    for (Index i = 0; i < std::ssize(was); ++i) {
      if (was[i] != today[i]) differences.note(output, "owned", span.begin + i, was[i], today[i]);
    }
  });
}

}  // namespace

std::vector<AuditDifference> audit(const Problem& problem, const Acceptance& acceptance,
                                   const StoredExpectations& stored, Index oracle_version) {
  const Slack& allowed = oracle_version == kOracleVersion ? kSameOracle : kOtherOracle;
  require_parts(problem, stored);
  Differences differences(problem);
  const GoldenOracle oracle(problem, acceptance);
  parallel_for(oracle.blocks(),
               [&](Index block) { audit_block(oracle, block, problem, stored, allowed, differences); });
  for (const auto& [output, parts] : stored) audit_owned(problem, output, parts, differences);
  return differences.list();
}

}  // namespace kassay
