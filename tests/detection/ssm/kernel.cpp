#include "kernel.h"

#include <numbers>

namespace kassay::detection::ssm {
namespace {

// Hopper's tensor cores: 16 products a step, each cut to 25 bits below the largest, and the sum cut too.
// "Largest" goes by exponent fields, in which a subnormal is as large as `least`.
float matrix_unit_step(const float* a, const float* b, Index count, float sum, double least) {
  const auto field = [least](double x) { return x == 0 ? 0 : std::fmax(std::fabs(x), least); };
  double largest = std::fabs(sum), plain = sum;
  for (Index i = 0; i < count; ++i) {
    largest = std::fmax(largest, field(a[i]) * field(b[i]));
    plain += double{a[i]} * b[i];
  }
  if (largest == 0 || !std::isfinite(plain)) return static_cast<float>(plain);
  const double unit = std::ldexp(1, std::ilogb(largest) - 25);
  double total = std::trunc(sum / unit);
  for (Index i = 0; i < count; ++i) total += std::trunc(double{a[i]} * b[i] / unit);
  const auto nearest = static_cast<float>(total * unit);
  return std::fabs(nearest) > std::fabs(total * unit) ? std::nextafter(nearest, 0.0F) : nearest;
}

float pairwise(const float* a, const float* b, Index count) {
  if (count <= 1) return count == 1 ? *a * *b : 0;
  return pairwise(a, b, count / 2) + pairwise(a + count / 2, b + count / 2, count - count / 2);
}

}  // namespace

void Kernel::operator()(const kassay_call* call) const {
  const std::string_view op = call->op;
  Kernel typed = *this;
  if (call->tensors[0].dtype == KASSAY_F16 && op != "ssm_state_update") typed.least_normal = 0x1p-14;
  (op == "ssm_scan" ? run_scan : op == "ssm_state_update" ? run_update : run_stage)(typed, call);
}

float Kernel::exp(float x) const {
  if (exp_form == Exp::Base2) return flush(math.exp2(x * std::numbers::log2e_v<float>));
  return exp_form == Exp::Fast ? math.fast_exp(x) : math.exp(x);
}

float Kernel::dot(const float* a, const float* b, Index count, float sum) const {
  if (order == Order::Pairwise) return sum + pairwise(a, b, count);
  if (order == Order::MatrixUnit) {
    for (Index i = 0; i < count; i += 16)
      sum = matrix_unit_step(a + i, b + i, std::min<Index>(16, count - i), sum, least_normal);
    return sum;
  }
  for (Index k = 0; k < count; ++k) {
    const Index i = order == Order::Backward ? count - 1 - k : k;
    sum = fused ? std::fma(a[i], b[i], sum) : a[i] * b[i] + sum;
  }
  return sum;
}

Floats Kernel::step_sizes(const kassay_call* call, Index first_token, Index count, Index head) const {
  const Array dt(call, "dt"), biases(call, "dt_bias");
  const float bias = biases ? biases(head) : 0, min = parameter(call, "dt_min");
  const float max = bug == Bug::NoUpperLimit ? INFINITY : parameter(call, "dt_max");
  const bool softplus = parameter(call, "softplus") != 0;
  const float cut_over = bug == Bug::NoCutOver ? INFINITY : plain_log ? 20 : 32;
  Floats steps(count);
  for (Index i = 0; i < count; ++i) {
    float d = (first_token < 0 ? 0 : dt(first_token + i, head)) + (bug == Bug::LateBias ? 0 : bias);
    if (softplus && d <= cut_over) d = plain_log ? math.log(1 + exp(d)) : math.log1p(exp(d));
    if (bug == Bug::LateBias) d += bias;
    steps[i] = bug == Bug::UnitStep && !softplus ? 1 : std::clamp(d, min, max);
  }
  return steps;
}

Floats Kernel::cumulative_decay(const kassay_call* call, const Floats& steps, Index head) const {
  Array rates(call, "A");
  if (bug == Bug::RateAsF32 && head + 1 < rates.shape[0]) {
    rates.dtype = KASSAY_F32;
    head = Array(call, "A").dtype == KASSAY_F32 ? head : head / 2;
  }
  const float a = rates(head);
  Floats sums = steps;
  if (rate_first) {
    for (float& sum : sums) sum *= a;
    for (Index distance = 1; distance < std::ssize(sums); distance *= 2) {
      for (Index i = std::ssize(sums) - 1; i >= distance; --i) sums[i] += sums[i - distance];
    }
    return sums;
  }
  float total = 0;
  for (float& sum : sums) {
    const float before = total;
    total = bug == Bug::SumIn16Bits ? round_to(KASSAY_F16, total + sum) : total + sum;
    sum = a * (bug == Bug::ExclusiveSum ? before : total);
  }
  return sums;
}

float Kernel::decay(float later, float earlier) const {
  if (bug == Bug::SplitExponent) return exp(later) * exp(-earlier);
  constexpr float kLog2E = std::numbers::log2e_v<float>;
  if (exp_form == Exp::Base2) return flush(math.exp2(later * kLog2E - earlier * kLog2E));
  return exp(rate_first ? std::fmin(later - earlier, 0) : later - earlier);
}

float Kernel::operand(kassay_dtype t, float value) const {
  return weighted == Weighted::Neither ? value
                                       : round_to(bug == Bug::OperandsInF16 ? KASSAY_F16 : t, value, round);
}

Index Kernel::group(const Array& by_head, const Array& by_group, Index head) const {
  return bug == Bug::Interleaved ? head % by_group.shape[1] : head * by_group.shape[1] / by_head.shape[1];
}

Array Kernel::states(const kassay_call* call, const char* name) const {
  Array array(call, name);
  const bool head_major = word(call, "state_layout") == "pn";
  if (head_major) {
    std::swap(array.shape[2], array.shape[3]);
    std::swap(array.strides[2], array.strides[3]);
  }
  if (bug == Bug::Transposed && head_major && array.strides[3] == array.shape[2]) {
    array.strides[2] = array.shape[3];
    array.strides[3] = 1;
  }
  return array;
}

Floats Kernel::chunk_state(kassay_dtype t, const Floats& b, Floats x, const Floats& weights) const {
  const Index count = std::ssize(weights), n = std::ssize(b) / count, p = std::ssize(x) / count;
  Floats b_by_row = transposed(b, count), state(p * n);
  Floats& scaled = weighted == Weighted::X ? x : b_by_row;
  for (Index i = 0; i < std::ssize(scaled); ++i) scaled[i] = operand(t, scaled[i] * weights[i % count]);
  for (Index i = 0; i < p * n; ++i) state[i] = dot(&x[i / n * count], &b_by_row[i % n * count], count);
  return state;
}

void Kernel::read_out(const kassay_call* call, Index token, Index head, const Floats& sums) const {
  const Array x(call, "x"), z(call, "z"), y(call, "y"), skips(call, "D");
  const float weight = skips ? skips(head) : 0;
  for (Index p = 0; p < std::ssize(sums); ++p) {
    const float skip = weight * x(token, head, p), gate_in = z ? z(token, head, p) : 0;
    const float gate = z ? math.divide(bug == Bug::SigmoidGate ? 1 : gate_in, 1 + exp(-gate_in)) : 1;
    y.store(y.offset(token, head, p),
            bug == Bug::SkipAfterGate ? sums[p] * gate + skip : (sums[p] + skip) * gate, round);
  }
}

Floats rows(const Array& tensor, Index first, Index count, Index middle) {
  const Index width = tensor.shape[2];
  Floats values(count * width);
  for (Index i = 0; i < count * width; ++i) values[i] = tensor(first + i / width, middle, i % width);
  return values;
}

Floats transposed(const Floats& matrix, Index height) {
  const Index width = std::ssize(matrix) / height;
  Floats turned(matrix.size());
  for (Index i = 0; i < height * width; ++i) turned[i % width * height + i / width] = matrix[i];
  return turned;
}

Floats load_state(const Array& states, Index row, Index head, Index n, Index p) {
  Floats state(p * n);
  for (Index i = 0; states && i < p * n; ++i) state[i] = states(row, head, i % n, i / n);
  return state;
}

void store_state(const Array& states, Index row, Index head, const Floats& state, Round round) {
  const Index n = states.shape[2];
  for (Index i = 0; i < std::ssize(state); ++i)
    states.store(states.offset(row, head, i % n, i / n), state[i], round);
}

}  // namespace kassay::detection::ssm
