#include "error/trials.h"
#include "kassay/reference/error/scan/history.h"
#include "kassay/reference/error/scan/stages.h"

namespace kassay::test {
namespace {

using scan::Matrix;

Matrix normal_matrix(Draws& draw, Index rows, Index columns, DType type) {
  return Eigen::Map<const Matrix>(draw.normals(rows * columns, type).data(), rows, columns);
}

Interval element(const scan::Uncertain& x, Index i, Index j) { return around(x.exact(i, j), x.radius(i, j)); }

double dot_on_unit(const scan::Row& a, const scan::Row& b, double sum = 0) {
  const scan::Row products = a * b;
  return on_unit(kAmpereUnit, {products.begin(), products.end()}, sum);
}

}  // namespace

TEST_CASE("a running sum holds the factor applied first or last") {
  Draws draw("running sum");
  Trials trials;
  for (int i = 0; i < 200; ++i) {
    std::vector<double> d(64, 0x1p-24);
    d[0] = 1;
    for (Index k = 0; i > 0 && k < 64; ++k) d[k] = draw.size(-10, 0);
    const float a = i == 0 ? -1 : -draw.size(0, 4);
    const Value legal = scan::scaled_running_sum(a, row_of(d), 64);
    float steps = 0, decays = 0;
    for (Index k = 0; k < 64; ++k) {
      trials.add(legal[k], a * (steps += static_cast<float>(d[k])));
      trials.add(legal[k], decays += a * static_cast<float>(d[k]));
    }
  }
  trials.need(0.95);
}

TEST_CASE("a decay's weight holds a change of base before the subtraction or after it") {
  constexpr float kLog2e = std::numbers::log2e_v<float>;
  Draws draw("weights");
  Trials trials;
  for (int i = 0; i < kTrials; ++i) {
    const float from = -draw.size(-4, 9), to = from - draw.size(-6, 4), d = draw.size(-8, 2),
                b = draw.number(-2, 2);
    const auto one = [](double x) { return scan::Row(scan::Row::Constant(1, x)); };
    const Interval weight = scan::decay_weights(one(double{to} - from), to, one(from), one(d))[0];
    const Interval legal = scan::operand(b, weight, Rounder(DType::F64));
    const int way = draw.sign();
    trials.add(legal, fast_exp(to - from, way) * d * b);
    trials.add(legal, off_by(std::exp2(static_cast<double>(to * kLog2e - from * kLog2e)), 2 * way) * (d * b));
  }
  trials.need(0.5);
}

TEST_CASE("a product of matrices holds a truncating unit, and a decayed one added to it") {
  Draws draw("matrices");
  Trials products, decayed;
  for (const Index depth : {8, 16, 128}) {
    Matrix a = normal_matrix(draw, 24, depth, DType::F16), b = normal_matrix(draw, 24, depth, DType::F16);
    // One large product, and small ones that the unit cuts whole.
    a.row(0) = 0x1.ffcp-13;
    b.row(0) = 0x1p-12;
    a(0, 0) = b(0, 0) = 1;
    const scan::Uncertain legal =
        product(scan::Uncertain::stored(a), scan::Uncertain::stored(b).transposed(), depth, DType::F16);
    const scan::Row exponents = -normal_matrix(draw, 1, 24, DType::F32).abs();
    scan::Uncertain sum = scan::Uncertain::zeros(24, 24);
    scan::add_decayed(sum, exponents, legal);
    for (Index i = 0; i < 24; ++i) {
      for (Index j = 0; j < 24; ++j) {
        const auto got = static_cast<float>(dot_on_unit(a.row(i), b.row(j)));
        products.add(element(legal, i, j), got);
        decayed.add(element(sum, i, j), fast_exp(static_cast<float>(exponents(i)), -1) * got);
      }
    }
  }
  products.need(0.55);
  decayed.need(0.55);
}

TEST_CASE("a step of the state, and a carry over chunks, hold their fp32 forms") {
  Draws draw("state");
  Trials steps, carries;
  for (int i = 0; i < 300; ++i) {
    const Matrix state = normal_matrix(draw, 4, 4, DType::F32), b = normal_matrix(draw, 1, 4, DType::BF16),
                 x = normal_matrix(draw, 1, 4, DType::BF16);
    const float d = draw.size(-8, 1), a = -draw.size(0, 4);
    const int way = draw.sign();
    const scan::Uncertain legal = scan::next_state(state, b, x, exactly(d), a);
    for (Index k = 0; k < 16; ++k) {
      const float old = static_cast<float>(state(k)) * fast_exp(a * d, way);
      steps.add(element(legal, k / 4, k % 4),
                old + static_cast<float>(b(k / 4)) * d * static_cast<float>(x(k % 4)));
    }

    scan::Carry carry({0});
    float got = 0;
    for (int chunk = 0; chunk < 8; ++chunk) {
      const float decay = -draw.size(-8, 2), added = draw.size(-4, 0);
      carry.advance({0, 1}, decay, {added});
      got = got * fast_exp(decay, way) + added;
      carries.add(carry.value(), got);
    }
  }
  steps.need(0.65);
  carries.need(0.6);
}

TEST_CASE("the recurrence holds a chunked scan that rounds its operands, and predicts its noise") {
  constexpr Index kN = 16, kP = 16, kChunk = 32, kChunks = 6;
  constexpr double kA = -1.5;
  for (const DType t : {DType::BF16, DType::F16}) {
    const Rounder r(t);
    Draws draw("recurrence");
    Trials trials;
    NoiseTrials noise;
    Matrix state = Matrix::Zero(kN, kP);
    scan::Recurrence recurrence(state, {t, Rounding::NearestEven}, kChunk);
    scan::DecayHistory history(kA, kChunk);
    std::deque<Matrix> recent;
    for (Index chunk = 0; chunk < kChunks; ++chunk) {
      const Matrix b = normal_matrix(draw, kChunk, kN, t), c = normal_matrix(draw, kChunk, kN, t),
                   x = normal_matrix(draw, kChunk, kP, t);
      std::vector<double> d, a;
      for (Index i = 0; i < kChunk; ++i) {
        d.push_back(draw.size(-7, 0));
        a.push_back(round_to(DType::F32, (i == 0 ? 0 : a.back()) + kA * d.back()));
      }
      const scan::Segment segment(b, c, recent);
      const Value legal = recurrence.advance(segment, x, history.take(row_of(d))).whole();
      recent = {segment.value.b_transposed};

      const Matrix entry = state.unaryExpr(r);
      Matrix weighted_b(kChunk, kN);
      for (Index i = 0; i < kChunk; ++i) {
        scan::Row mixing = scan::Row::Zero(kChunk);
        for (Index j = 0; j <= i; ++j)
          mixing(j) = r(r(dot_on_unit(c.row(i), b.row(j))) * std::exp(a[i] - a[j]) * d[j]);
        for (Index p = 0; p < kP; ++p) {
          const double carried =
              round_to(DType::F32, std::exp(a[i]) * dot_on_unit(c.row(i), entry.col(p).transpose()));
          const double got = dot_on_unit(mixing, x.col(p).transpose(), carried);
          trials.add(legal[i * kP + p], got);
          noise.add(legal, i * kP + p, got);
        }
        weighted_b.row(i) = (b.row(i) * std::exp(a.back() - a[i]) * d[i]).unaryExpr(r);
      }
      state = std::exp(a.back()) * state + scan::product(weighted_b.transpose(), x);
    }
    trials.need(0.25);
    noise.need(0.45);
  }
}

TEST_CASE("rows that repeat, up to sign and scale, end the noise model") {
  Draws draw("repeats");
  const Matrix rows = normal_matrix(draw, 64, 16, DType::BF16);
  scan::Repeats repeats;
  repeats.add(rows);
  CHECK_FALSE(repeats.are_common());
  repeats.add(-2 * rows.topRows(16));
  CHECK(repeats.are_common());
}

}  // namespace kassay::test
