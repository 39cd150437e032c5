// The product's rule both ways: bit models of matrix units pass, and errors a little larger do not.
#include <doctest/doctest.h>

#include <algorithm>
#include <functional>

#include "detection/gemm/units.h"
#include "kassay/reference/cases/random.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/error/gemm/factor.h"
#include "kassay/reference/formats/codec.h"
#include "support/oracles.h"

namespace kassay::test {
namespace {

namespace units = detection::gemm;

using Fill = std::function<double(Random, Index row, Index column)>;

double normal_at(Random random, Index row, Index column) { return random.fork(row).normal(column); }
double uniform_at(Random random, Index row, Index column) { return random.fork(row).uniform(column); }

// A product with no scales but 1.
class Experiment {
 public:
  Experiment(DType type, Index m, Index n, Index k, const Fill& a, const Fill& b, DType y = DType::F32) {
    const bool codes = bytes_of(type) == 1;
    ProblemRequest request{.dtypes = {{"y", y}}};
    const auto add = [&](const std::string& name, Index rows, const Fill& fill) {
      const auto value_at = [=, random = Random(k).fork(name)](Index i) {
        return fill(random, i / k, i % k);
      };
      request.inputs[name] = Tensor::generated({type, {rows, k}}, each(value_at)).materialised();
      if (codes)
        request.inputs[name + "_scale"] = Tensor::from_values({DType::F32, {1, 1}}, std::vector{1.0});
    };
    add("a", m, a);
    add("b", n, b);
    problem_ = make_problem(find_op(codes ? "gemm_scaled" : "gemm"), request);
  }

  [[nodiscard]] std::vector<double> run(units::Dot dot, double factor = 1) const {
    const std::vector<double> a = problem_.input("a").values(), b = problem_.input("b").values();
    const std::vector<float> x(a.begin(), a.end()), w(b.begin(), b.end());
    const Index n = problem_.dim("n"), k = problem_.dim("k");
    const int least = std::ilogb(format_of(problem_.dtype("a")).min_normal);
    std::vector<double> y(problem_.dim("m") * n);
    for (Index i = 0; i < std::ssize(y); ++i)
      y[i] = factor *
             dot(0, units::Floats(x).subspan(i / n * k, k), units::Floats(w).subspan(i % n * k, k), least);
    return y;
  }

  // The RMS error, relative to the RMS result.
  [[nodiscard]] double error_of(const std::vector<double>& y) const {
    const std::vector<double> exact = exact_outputs(problem_)["y"];
    double errors = 0, results = 0;
    for (std::size_t i = 0; i < y.size(); ++i) {
      errors += (y[i] - exact[i]) * (y[i] - exact[i]);
      results += exact[i] * exact[i];
    }
    return std::sqrt(errors / results);
  }

  [[nodiscard]] Verdict verdict_on(const std::vector<double>& y, const Policy& policy = {}) const {
    return judge_values(problem_, {{"y", y}}, {.policy = policy, .diagnose = false});
  }

 private:
  Problem problem_;
};

}  // namespace

TEST_CASE("the bytes of fp8 codes say what their values do") {
  for (const DType type : {DType::E4M3FN, DType::E4M3FNUZ, DType::E5M2, DType::E5M2FNUZ}) {
    for (int code = 0; code < 256; ++code) {
      INFO(name_of(type), " ", code);
      std::vector<std::byte> bytes(code % 2 == 0 ? gemm::kChunk : 37, static_cast<std::byte>(code));
      if (code % 3 == 0) bytes[5] = std::byte{0x49};
      std::vector<double> values(bytes.size());
      decode(type, bytes.data(), values);
      if (!std::isfinite(values[0])) continue;
      const auto read = [&](bool as_bytes) {
        gemm::Factor factor{1, type,
                            [&](Index, Index, std::span<double> to) { decode(type, bytes.data(), to); }};
        if (as_bytes)
          factor.fp8_bytes = [&](Index, Index, std::span<std::byte> to) {
            std::ranges::copy(bytes, to.begin());
          };
        std::vector<float> magnitudes(gemm::kChunk);
        gemm::RowFacts row;
        const gemm::ChunkFacts chunk = gemm::read_chunk(factor, 0, 0, values, magnitudes.data(), row);
        return std::pair(magnitudes, std::array{chunk.unit, chunk.norm2, chunk.norm4, row.nonzeros, row.step,
                                                row.code_width});
      };
      CHECK((read(true) == read(false)));
    }
  }
}

TEST_CASE("the bit models err as an H100 does, and the verdict tells them apart") {
  struct Figure {
    DType type;
    units::Dot dot;
    Index k;
    double normal, uniform;
    const char* convention;
  };
  // For fp8, measured through torch._scaled_mm. For bf16, from a model that matches the card's test vectors.
  for (const Figure& figure :
       {Figure{DType::BF16, units::kHopper, 4096, 4e-6, 1e-5, "round-once"},
        Figure{DType::E4M3FN, units::hopper_promoted, 512, 1.3e-4, 5e-4, "promoted"},
        Figure{DType::E4M3FN, units::hopper_promoted, 4096, 1.3e-4, 5e-4, "promoted"},
        Figure{DType::E4M3FN, units::kHopperFast, 4096, 1.3e-3, 6.6e-2, "fast-accumulation"}}) {
    for (const bool positive : {false, true}) {
      INFO(figure.convention, " ", figure.k, " ", positive);
      const Fill fill = positive ? uniform_at : normal_at;
      const Experiment product(figure.type, 8, 32, figure.k, fill, fill);
      const std::vector<double> y = product.run(figure.dot);
      const double ratio = product.error_of(y) / (positive ? figure.uniform : figure.normal);
      CHECK((ratio > 0.67 && ratio < 1.5));
      const Verdict verdict = product.verdict_on(y);
      CHECK(verdict.ok());
      CHECK(verdict.convention == figure.convention);
      CHECK(verdict.cost.empty() == (figure.type == DType::BF16));
    }
  }
}

TEST_CASE("right sums pass on data whose errors line up") {
  const std::vector<Fill> fills{
      [](Random r, Index row, Index) { return r.uniform(row, 1, 2); },
      [](Random r, Index row, Index i) { return normal_at(r, row, i % 8); },
      [](Random r, Index row, Index i) { return normal_at(r, row, i) + 0.5; },
      [](Random r, Index row, Index i) { return i == 3 ? 40 : uniform_at(r, row, i); },
      [](Random r, Index row, Index i) { return uniform_at(r, row, i) * 8 / static_cast<double>(8 + i); },
      [](Random r, Index row, Index i) { return std::sin(r.uniform(row, 0, 3) * static_cast<double>(i)); }};
  for (std::size_t i = 0; i < fills.size(); ++i) {
    CAPTURE(i);
    const Experiment halves(DType::F16, 4, 16, 1500, fills[i], fills[i]);
    for (const units::Dot dot : {units::kAmpere, units::kHopper, &units::mi300, &units::chain, &units::lanes})
      CHECK(halves.verdict_on(halves.run(dot)).ok());
    const Experiment codes(DType::E4M3FN, 4, 16, 1500, fills[i], fills[i]);
    CHECK(codes.verdict_on(codes.run(units::hopper_promoted), {"promoted"}).ok());
    CHECK_FALSE(codes.verdict_on(codes.run(units::kHopperFast)).failed());
  }
}

TEST_CASE("a scale error of 0.1% is caught in bf16 with k = 8192") {
  for (const Fill& fill : {Fill(normal_at), Fill(uniform_at)}) {
    const Experiment product(DType::BF16, 4, 32, 8192, fill, fill, DType::BF16);
    CHECK(product.verdict_on(product.run(units::kHopper)).ok());
    for (const double factor : {0.999, 1.001})
      CHECK(product.verdict_on(product.run(units::lanes, factor)).failed());
  }
}

TEST_CASE("fast accumulation excuses no error in exact sums, and no growth in positive ones") {
  const Fill small = [](Random r, Index row, Index i) {
    return static_cast<double>(r.fork(row).below(i, 9) - 4);
  };
  const Experiment exact(DType::E4M3FN, 4, 16, 8192, small, small);
  CHECK(exact.verdict_on(exact.run(units::kHopperFast)).convention == "round-once");
  CHECK(exact.verdict_on(exact.run(units::kHopperFast, 1 - 1e-6)).failed());
  const Experiment positive(DType::E4M3FN, 4, 16, 4096, uniform_at, uniform_at);
  CHECK(positive.verdict_on(positive.run(units::lanes, 1.001)).failed());
  CHECK(positive.verdict_on(positive.run(units::kHopperFast), {"deepgemm"}).failed());
  const Experiment normal(DType::E4M3FN, 16, 64, 4096, normal_at, normal_at, DType::BF16);
  CHECK(normal.verdict_on(normal.run(units::kHopperFast)).convention == "fast-accumulation");
  CHECK(normal.verdict_on(normal.run(units::lanes, 0.995)).failed());
}

TEST_CASE("fast accumulation excuses its own loss on positive data, and no other large one") {
  const Fill rectified = [](Random r, Index row, Index i) { return at_least(normal_at(r, row, i), 0); };
  const units::Dot backwards_in_tiles = [](float sum, units::Floats a, units::Floats b, int least) {
    for (std::size_t i = 0; i < a.size(); i += 32)
      sum = units::kHopperFast(sum, a.subspan(i ^ 96, 32), b.subspan(i ^ 96, 32), least);
    return sum;
  };
  const units::Dot in_halves = [](float, units::Floats a, units::Floats b, int least) {
    const std::size_t half = a.size() / 2;
    return units::kHopperFast(0, a.first(half), b.first(half), least) +
           units::kHopperFast(0, a.last(half), b.last(half), least);
  };
  const units::Dot ada = units::nvidia<16, 13, 13>;
  for (const Fill& fill : {Fill(uniform_at), rectified}) {
    for (const Index k : {4096, 16384}) {
      CAPTURE(k);
      const Experiment product(DType::E4M3FN, 4, 16, k, fill, fill, k == 4096 ? DType::BF16 : DType::F32);
      for (const units::Dot dot : {units::kHopperFast, ada, backwards_in_tiles})
        CHECK(product.verdict_on(product.run(dot)).ok());
      CHECK_FALSE(product.verdict_on(product.run(in_halves)).failed());
      for (const double factor : {0.98, 0.97, 0.95, 0.85})
        CHECK_FALSE(product.verdict_on(product.run(units::lanes, factor)).ok());
      if (k == 4096) CHECK(product.verdict_on(product.run(units::lanes, 0.5)).failed());
      const Verdict scaled = product.verdict_on(product.run(units::kHopperFast, 0.99));
      CHECK_MENTIONS(scaled.inconclusive, "fast-accumulation fits only since");
    }
  }
}

TEST_CASE("codes that Hopper does not have get no 13-bit sums") {
  const Experiment product(DType::E4M3FNUZ, 4, 16, 1024, normal_at, normal_at);
  CHECK(product.verdict_on(product.run(units::mi300)).ok());
  CHECK(product.verdict_on(product.run(units::hopper_promoted)).failed());
}

TEST_CASE("short cuts fail until they are allowed, and then hide no larger error") {
  struct ShortCut {
    const char* allowance;
    DType type, y;
    units::Dot dot;
  };
  const units::Dot tf32 = [](float sum, units::Floats a, units::Floats b, int) {
    const auto cut = [](float x) { return std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) & ~0x1FFFU); };
    for (std::size_t i = 0; i < a.size(); ++i) sum += cut(a[i]) * cut(b[i]);
    return sum;
  };
  const units::Dot atomics = [](float sum, units::Floats a, units::Floats b, int least) {
    for (std::size_t first = 0, part = a.size() / 16; first < a.size(); first += part) {
      const double own =
          round_to(DType::BF16, units::lanes(0, a.subspan(first, part), b.subspan(first, part), least));
      sum = static_cast<float>(round_to(DType::BF16, sum + own));
    }
    return sum;
  };
  for (const ShortCut& cut : {ShortCut{"tf32", DType::F32, DType::F32, tf32},
                              ShortCut{"rounded-partials", DType::BF16, DType::BF16, atomics}}) {
    for (const Fill& fill : {Fill(normal_at), Fill(uniform_at)}) {
      INFO(cut.allowance);
      const Experiment product(cut.type, 8, 64, 1024, fill, fill, cut.y);
      const Policy allowing{"", {cut.allowance}};
      CHECK(product.verdict_on(product.run(cut.dot)).failed());
      CHECK(product.verdict_on(product.run(cut.dot), allowing).ok());
      CHECK(product.verdict_on(product.run(cut.dot, cut.y == DType::F32 ? 1.01 : 1.06), allowing).failed());
    }
  }
}

TEST_CASE("rounded partials may overflow f16 only where the terms of one sign do") {
  const Fill halves = [](Random r, Index row, Index i) {
    return (i < 64 ? 1 : -0.75) * (row == 0 ? 2000 : row == 1 ? 800 : 1) * r.fork(row).uniform(i, 0.9, 1.1);
  };
  const Experiment product(
      DType::F16, 16, 4, 128, halves, [](Random, Index, Index) { return 1.0; }, DType::F16);
  const auto fails_with_inf = [&](Index row, const Policy& policy) {
    std::vector<double> y = product.run(units::lanes);
    y[row * 4] = kInfinity;
    return product.verdict_on(y, policy).failed();
  };
  CHECK(fails_with_inf(0, {}));
  CHECK_FALSE(fails_with_inf(0, {"", {"rounded-partials"}}));
  CHECK(fails_with_inf(1, {"", {"rounded-partials"}}));
}

}  // namespace kassay::test
