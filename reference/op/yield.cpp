#include "kassay/reference/op/yield.h"

#include "kassay/reference/error/elementwise.h"

namespace kassay {
namespace {

void yield_part(const Sink& sink, const Value& value, Index first, Index count, Expected run) {
  const auto part = [=](const double* field) { return std::span(field + first, count); };
  run.exact = part(value.centres());
  run.lo = part(value.lo());
  run.hi = part(value.hi());
  if (!value.has_noise()) return sink(run);
  Scratch sigma(count), drift(count);
  const auto is_modelled = [x = Ranges(value), noises = Noises(value)](Index i) {
    return every(is_ordinary(x[i]), noises[i].variance() + noises[i].drift < kInfinity);
  };
  fill_values(first, sigma, [is_modelled, noises = Noises(value)](Index i) {
    return pick(is_modelled(i), std::sqrt(noises[i].variance()), kInfinity);
  });
  fill_values(first, drift, [is_modelled, noises = Noises(value)](Index i) {
    return pick(is_modelled(i), noises[i].drift, 0);
  });
  run.sigma = sigma;
  run.drift = drift;
  sink(run);
}

}  // namespace

void yield(const Sink& sink, const Value& value, Expected run) {
  yield_part(sink, value, 0, value.size(), run);
}

void yield_rows(const Sink& sink, const Value& value, const std::function<Expected(Index)>& run_of) {
  const auto [rows, columns] = value.extent();
  for (Index row = 0; row < rows; ++row) yield_part(sink, value, row * columns, columns, run_of(row));
}

}  // namespace kassay
