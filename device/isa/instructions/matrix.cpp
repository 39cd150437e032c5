// MFMA: D = A·B + C for a whole wave, whatever EXEC says. A is N×K and B is K×N, in each of several blocks.
#include "kassay/device/isa/instructions/matrix_arithmetic.h"
#include "kassay/device/isa/instructions/table.h"

namespace kassay::isa {
namespace {

constexpr int kMostElements = 8 * kLanes, kMostResults = 32;

// Lane l of A and B holds row or column l % n of block l / n % blocks, and a run of `per_lane` values of k.
// Here element e of each lane is at e · 64 + l.
struct Shape {
  int n, k, blocks;

  [[nodiscard]] int per_lane() const { return n * k * blocks / kLanes; }
  [[nodiscard]] int input(int block, int step) const {
    return step % per_lane() * kLanes + (step / per_lane() * blocks + block) * n;
  }
  // A lane of C and D holds a column, and four rows in four registers; the next lanes hold the next four.
  [[nodiscard]] int output(int block, int row) const {
    const int quad = (block * n + row) / 4 * n;
    return (quad / kLanes * 4 + row % 4) * kLanes + quad % kLanes;
  }
};

struct Operands {
  Operand d, a, b, c;
  int from_block = -1;  // If it is given, all blocks use this one's A.

  [[nodiscard]] int block_of_a(int block) const { return from_block < 0 ? block : from_block; }
};

Operands take_operands(Statement& statement, const Shape& shape, Type accumulator) {
  statement.expect_operands(4);
  const std::vector<Operand>& named = statement.operands;
  const int sharing = 1 << statement.take_number("cbsz"),
            chosen = static_cast<int>(statement.take_number("abid"));
  // AMD's manuals disagree on which blocks share an A when only some do.
  if (!named[1].is_vector() || !named[2].is_vector() || (sharing != 1 && sharing != shape.blocks) ||
      chosen >= sharing)
    lack("this form of " + statement.name);
  return {named[0], named[1], named[2], named[3].as(accumulator), sharing == 1 ? -1 : chosen};
}

// Calls update(row of D, block, row number) for each row, which starts as that of C.
template <class T, class Update>
void for_each_row(Wave& w, const Operands& operands, const Shape& shape, Update update) {
  alignas(64) std::array<T, kMostResults * kLanes> d;
  const std::size_t count = operands.d.count * kLanes;
  if (operands.c.is_vector()) std::memcpy(d.data(), &w.v[operands.c.index], count * sizeof(T));
  if (!operands.c.is_vector())
    std::fill_n(d.data(), count, std::bit_cast<T>(static_cast<U32>(w.read(operands.c))));
  for (int block = 0; block < shape.blocks; ++block) {
    for (int row = 0; row < shape.n; ++row) update(&d[shape.output(block, row)], block, row);
  }
  std::memcpy(&w.v[operands.d.index], d.data(), count * sizeof(T));
}

template <int kBits, class T, class Decode>
void unpack(const Wave& w, const Operand& from, T* to, Decode decode) {
  for (int e = 0; e < from.count * 32 / kBits; ++e) {
    const Lanes& words = w.v[from.index + e * kBits / 32];
    for (int lane = 0; lane < kLanes; ++lane) to[e * kLanes + lane] = decode(words[lane] >> e * kBits % 32);
  }
}

struct Input {
  void (*unpack)(const Wave& w, const Operand& from, float* to);
  int least_exponent;
};

constexpr Input kF16{[](const Wave& w, const Operand& from, float* to) {
                       unpack<16>(w, from, to, [](U32 x) { return from_half(x); });
                     },
                     -14};
constexpr Input kBf16{[](const Wave& w, const Operand& from, float* to) {
                        unpack<16>(w, from, to, [](U32 x) { return float_of(x << 16); });
                      },
                      -126};
constexpr Input kXf32{[](const Wave& w, const Operand& from, float* to) {
                        unpack<32>(w, from, to, [](U32 x) { return float_of(x & ~0x1FFFU); });
                      },
                      -126};
template <class Format>
constexpr Input kBytes{[](const Wave& w, const Operand& from, float* to) {
                         unpack<8>(w, from, to, [](U32 x) { return Format::decode(x); });
                       },
                       1 - Format::kBias};

// kGroup products make a step.
template <int N, int K, int kBlocks, int kGroup>
void multiply_short(Wave& w, const Operands& operands, const Input& a_format, const Input& b_format) {
  static constexpr Shape kShape{N, K, kBlocks};
  Factors<N * K * kBlocks> a, b;
  a_format.unpack(w, operands.a, a.value.data());
  b_format.unpack(w, operands.b, b.value.data());
  a.split(a_format.least_exponent);
  b.split(b_format.least_exponent);
  for_each_row<float>(w, operands, kShape, [&](float* d, int block, int row) {
    const auto in_a = [&](int k) { return kShape.input(operands.block_of_a(block), k) + row; };
    const auto products = [&](int first, int stride) {
      constexpr int kTerms = std::min(kGroup, 8);
      std::array<Term, kTerms> terms;
#pragma GCC unroll 8
      for (int i = 0; i < kTerms; ++i) {
        const int k = first + i * stride, in_b = kShape.input(block, k);
        terms[i] = {a.significand[in_a(k)], a.exponent[in_a(k)], &b.significand[in_b], &b.exponent[in_b]};
      }
      return add_products<N>(terms);
    };
#pragma GCC unroll 2
    for (int first = 0; first < K; first += kGroup) {
      // Products of Inf and NaN, and those that overflow, decide the result alone.
      for (int k = first; a.largest + b.largest >= 126 && k < first + kGroup; ++k) {
        for (int n = 0; n < N; ++n) {
          const float product = a.value[in_a(k)] * b.value[kShape.input(block, k) + n];
          if (!std::isfinite(product)) d[n] += product;
        }
      }
      if constexpr (kGroup == 16) accumulate(join(products(first, 2), products(first + 1, 2)), 25, d);
      if constexpr (kGroup != 16) accumulate(products(first, 1), INT32_MAX, d);
    }
  });
}

std::string name_of(const std::string& result, const Shape& shape, const std::string& input) {
  const std::string n = std::to_string(shape.n);
  const std::string blocks = shape.blocks > 1 ? "_" + std::to_string(shape.blocks) + "b" : "";
  return "v_mfma_" + result + "_" + n + "x" + n + "x" + std::to_string(shape.k) + blocks + "_" + input;
}

template <int N, int K, int kBlocks, int kGroup>
void define_short(const std::string& input, const Input& a, const Input& b) {
  static constexpr Shape kShape{N, K, kBlocks};
  define(name_of("f32", kShape, input), [=](Statement& statement) -> Action {
    return [=, operands = take_operands(statement, kShape, Type::kF32)](Wave& w) {
      multiply_short<N, K, kBlocks, kGroup>(w, operands, a, b);
    };
  });
}

// In f32 a chain of FMAs, with A and B under the mode, and in integers a sum that wraps.
template <class T>
void define_chained(const std::string& result, const std::string& input, const Shape& shape) {
  define(name_of(result, shape, input), [=](Statement& statement) -> Action {
    return [=, operands = take_operands(statement, shape, Type::kU32)](Wave& w) {
      std::array<T, kMostElements> a, b;
      [[maybe_unused]] const auto read_single = [keeps = (w.mode & mode::kSubnormalsIn32) != 0](U32 x) {
        return keeps ? float_of(x) : flushed(float_of(x));
      };
      for (const auto& [from, to] : {std::pair{operands.a, a.data()}, {operands.b, b.data()}}) {
        if constexpr (std::is_same_v<T, float>) unpack<32>(w, from, to, read_single);
        if constexpr (std::is_same_v<T, U32>)
          unpack<8>(w, from, to, [](I32 x) { return bit_field(x, 0, 8); });
      }
      for_each_row<T>(w, operands, shape, [&](T* d, int block, int row) {
        for (int k = 0; k < shape.k; ++k) {
          const T x = a[shape.input(operands.block_of_a(block), k) + row], *y = &b[shape.input(block, k)];
          for (int n = 0; n < shape.n; ++n) {
            if constexpr (std::is_same_v<T, float>) d[n] = std::fma(x, y[n], d[n]);
            if constexpr (std::is_same_v<T, U32>) d[n] += x * y[n];
          }
        }
      });
    };
  });
}

// Its results lie otherwise: pair r of lane l holds row 4r + l / 16.
Action multiply_doubles(Statement& statement) {
  return [operands = take_operands(statement, {16, 4, 1}, Type::kF64)](Wave& w) {
    const auto element = [&](Operand operand, int pair, int lane) {
      operand.index += 2 * pair;
      return std::bit_cast<double>(w.read(operand, lane));
    };
    std::array<Lanes, 8> d;
    for (int at = 0; at < 4 * kLanes; ++at) {
      const int pair = at / kLanes, lane = at % kLanes;
      double sum = element(operands.c, pair, lane);
      for (int k = 0; k < 4; ++k)
        sum =
            std::fma(element(operands.a, 0, 16 * k + at / 16), element(operands.b, 0, 16 * k + at % 16), sum);
      d[2 * pair][lane] = static_cast<U32>(bits_of(sum));
      d[2 * pair + 1][lane] = static_cast<U32>(bits_of(sum) >> 32);
    }
    std::ranges::copy(d, &w.v[operands.d.index]);
  };
}

}  // namespace

void define_matrix() {
  for (const auto& [name, input] : {std::pair{"f16", kF16}, {"bf16", kBf16}}) {
    define_short<16, 16, 1, 8>(name, input, input);
    define_short<32, 8, 1, 8>(name, input, input);
    define_short<32, 4, 2, 4>(name, input, input);
    define_short<16, 4, 4, 4>(name, input, input);
    define_short<4, 4, 16, 4>(name, input, input);
  }
  define_short<16, 8, 1, 4>("xf32", kXf32, kXf32);
  define_short<32, 4, 1, 4>("xf32", kXf32, kXf32);
  const std::array<std::pair<std::string, Input>, 2> bytes{{{"fp8", kBytes<Fp8>}, {"bf8", kBytes<Bf8>}}};
  for (const auto& [a_name, a] : bytes) {
    for (const auto& [b_name, b] : bytes) {
      define_short<16, 32, 1, 16>(a_name + "_" + b_name, a, b);
      define_short<32, 16, 1, 16>(a_name + "_" + b_name, a, b);
    }
  }
  for (const Shape shape : {Shape{16, 4, 1}, {32, 2, 1}, {32, 1, 2}, {16, 1, 4}, {4, 1, 16}})
    define_chained<float>("f32", "f32", shape);
  for (const Shape shape : {Shape{16, 32, 1}, {32, 16, 1}, {32, 4, 2}, {16, 4, 4}, {4, 4, 16}})
    define_chained<U32>("i32", "i8", shape);
  define("v_mfma_f64_16x16x4_f64", multiply_doubles);
}

}  // namespace kassay::isa
