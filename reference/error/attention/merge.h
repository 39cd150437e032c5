// A softmax over a few given logits, and the weighted sum that follows it, as when splits of attention are
// merged. `step` is where a kernel may round each weight, product and running sum.
#pragma once

#include <span>

#include "kassay/reference/error/rounding_point.h"

namespace kassay::attention {

// -Inf if there are none.
double exact_log_sum_exp(std::span<const double> logits);

// log Σ exp(logits), with a running maximum or a global one, in base e or 2. NaN leaves no defined answer,
// since a maximum may skip it. A logit that could overflow in a change of base leaves it unjudged.
Interval log_sum_exp(std::span<const double> logits, const RoundingPoint& step);

// exp(logits - total) as one column, where `total` is their log_sum_exp. NaN in any gives NaN in all.
Value softmax_weights(std::span<const double> logits, Interval total, const RoundingPoint& step);

// Σ weights[s] · values[s, :], in any order. NaN gives NaN, and what an infinity reaches is unjudged.
Value weighted_sum(const Value& weights, std::span<const double> values, const RoundingPoint& step);

// A weighted_sum of two rows may instead be a + w·(b - a), or take one weight as 1 minus the other. Its error
// then follows both values, however small the weight of one.
Value as_interpolation(const Value& sum, const Value& weights, std::span<const double> values);
// And their log_sum_exp may be a - log sigmoid(a - b), whose error follows both logits.
Interval as_interpolation(Interval total, std::span<const double> logits);

// `whole`, as an exact merge of a kernel's own `parts` gives it when those were stored in `type`.
Value with_stored_parts(const Value& whole, std::span<const double> weights, std::span<const double> parts,
                        DType type, Rounding mode);

}  // namespace kassay::attention
