#include "kassay/reference/ssm/readout.h"

#include "kassay/reference/activation/conventions.h"
#include "kassay/reference/error/arithmetic.h"
#include "kassay/reference/op/yield.h"

namespace kassay::ssm {
namespace {

// Rows are taken several at a time, up to a size that stays in the cache.
constexpr Index kRunElements = 1024;

}  // namespace

Readout::Readout(const Scene<Taps>& scene)
    : tap_(scene.taps),
      skip_(scene.problem.has("D") ? scene.problem.input("D").values()
                                   : std::vector<double>(scene.problem.dim("H"))),
      width_(scene.problem.dim("P")),
      z_(scene.problem.has("z") ? &scene.problem.input("z") : nullptr) {
  if (z_ != nullptr)
    silu_.emplace(activation::form_of(Activation::Silu, z_->dtype(), scene.variant), z_->dtype());
}

Value Readout::read_out(const Value& sum, const Value& x, Span tokens, Index head) const {
  const Value ungated = sum + x * skip_[head];
  const Value gate =
      z_ != nullptr ? tap_.gate(silu_of_z(tokens, head), tokens, head) : Value(1).broadcast(x.extent());
  Value y = tap_.y(z_ != nullptr ? ungated * gate : ungated, tokens, head);
  if (ungated.ordinary() && gate.ordinary() && y.ordinary()) return y;
  // A matrix product multiplies masked terms by 0, which spreads a NaN to the tokens before it.
  return y.replaced([&](Index i, Interval plain) {
    if (is_ordinary(ungated[i]) && is_ordinary(gate[i]) && is_ordinary(plain)) return plain;
    return std::isnan(x[i].exact) ? kMustBeNaN : unjudged(plain.exact);
  });
}

Value Readout::silu_of_z(Span tokens, Index head) const {
  const Index count = tokens.end - tokens.begin, row_bytes = width_ * bytes_of(z_->dtype());
  std::vector<std::byte> bits(count * row_bytes);
  for (Index i = 0; i < count; ++i)
    z_->read_bits(((tokens.begin + i) * std::ssize(skip_) + head) * width_, width_, &bits[i * row_bytes]);
  return (*silu_)(bits).reshaped({count, width_});
}

void Readout::expect(const HeadRows& rows, const Sink& sink) const {
  const Index run = ceil_div(kRunElements, width_);
  for (Index first = 0; first < rows.x.rows(); first += run) {
    const Index count = std::min(run, rows.x.rows() - first), token = rows.first_token + first;
    const Value y = read_out(rows.sum.rows({first, first + count}), value_of(rows.x.middleRows(first, count)),
                             {token, token + count}, rows.head);
    // One dominant token puts the same relative error in every column, so a row counts as one sample.
    yield_rows(sink, y, [&](Index i) {
      return Expected{.output = "y",
                      .first = ((token + i) * std::ssize(skip_) + rows.head) * width_,
                      .sharers = rows.sharers.empty() ? 1 : rows.sharers[first + i]};
    });
  }
}

}  // namespace kassay::ssm
