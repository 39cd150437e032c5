#include "kassay/reference/error/gemm/factor.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#include "kassay/reference/support/vector_loop.h"

namespace kassay::gemm {
namespace {

// Magnitudes are relative to their chunk's largest and no smaller than this, so that their products are
// normal in fp32.
constexpr float kLeastMagnitude = 0x1p-60F;

// Of elements at some distance that are both non-zero.
struct Neighbours {
  int pairs, sign_changes;
};

struct Census {
  float largest, step;
  int nonzeros, subnormals;
  Neighbours next;
};

constexpr std::uint32_t kField = 0x7FFFFFFF;

void count_pair(float first, float second, int& pairs, int& sign_changes) {
  const auto x = std::bit_cast<std::uint32_t>(first), y = std::bit_cast<std::uint32_t>(second);
  const int pair = int{(x & kField) != 0} & int{(y & kField) != 0};
  pairs += pair;
  sign_changes += pair & static_cast<int>((x ^ y) >> 31);
}

// In integers, whose reductions vectorise. Every code fits in fp32.
Census census_of(const float* codes, int count, float min_normal) {
  return vector_loop([=, normal = std::bit_cast<std::uint32_t>(min_normal)] {
    constexpr std::uint32_t kFraction = 0x7FFFFF, kInfinite = 0x7F800000;
    std::uint32_t largest = 0, below_step = kInfinite - 1;
    int nonzeros = 0, subnormals = 0, pairs = 0, changes = 0;
    for (int i = 0; i < count; ++i) {
      const std::uint32_t field = std::bit_cast<std::uint32_t>(codes[i]) & kField;
      const std::uint32_t upper = field & (field - 1) & -std::uint32_t{(field & kFraction) != 0};
      const auto lowest =
          std::bit_cast<std::uint32_t>(std::bit_cast<float>(field) - std::bit_cast<float>(upper));
      largest = largest < field ? field : largest;
      below_step = lowest - 1 < below_step ? lowest - 1 : below_step;  // A zero wraps round.
      nonzeros += int{field != 0};
      subnormals += int{field - 1 < normal - 1};
      count_pair(codes[i], codes[i + 1], pairs, changes);
    }
    return Census{std::bit_cast<float>(largest),
                  std::bit_cast<float>(below_step + 1),
                  nonzeros,
                  subnormals,
                  {pairs, changes}};
  });
}

// Random signs agree within three deviations. Too few neighbours show nothing, and count as smooth.
double smoothness(Neighbours neighbours) {
  const auto [pairs, sign_changes] = neighbours;
  const double chance = 3 * std::sqrt(pairs), agreement = std::abs(pairs - 2 * sign_changes);
  return pairs <= chance ? 1 : at_least(agreement - chance, 0) / (pairs - chance);
}

// Patterns that only 13 bits are coarse enough to feel: a wave, and a period. The signs of p products are out
// of balance by up to about 2/√p. Each factor gives the root of its share.
double finer_patterns(const float* codes, int count, Neighbours next) {
  constexpr int kProof = 8;  // elements that must repeat
  const auto [second, echoes] = vector_loop([=] {
    int pairs = 0, changes = 0, starts = 0;
    for (int i = 0; i < count; ++i) {
      count_pair(codes[i], codes[i + 2], pairs, changes);
      starts += int{codes[i] == codes[0]} & int{codes[i + 1] == codes[1]} & int{codes[i + 2] == codes[2]};
    }
    return std::pair(Neighbours{pairs, changes}, starts - 1);
  });
  const double wave = at_least(smoothness(next), smoothness(second));
  for (int period = 1; echoes > 0 && period + kProof <= count; ++period) {
    if (std::equal(codes + period, codes + count, codes))
      return std::sqrt(at_most(at_least(wave, 2 / std::sqrt(period)), 1));
  }
  return std::sqrt(wave);
}

// Σx² and Σx⁴ of a whole chunk of magnitudes, to fp32's precision.
std::pair<double, double> even_powers(const float* x) {
  constexpr int kLanes = 8;
  // Compilers leave an array of lanes in memory, or keep it scalar.
  using Lanes [[gnu::vector_size(kLanes * sizeof(float))]] = float;
  Lanes squares{}, fourths{};
  for (Index first = 0; first < kChunk; first += kLanes) {
    Lanes some;
    std::memcpy(&some, x + first, sizeof some);
    const Lanes square = some * some;
    squares += square;
    fourths += square * square;
  }
  std::pair<double, double> sums;
  for (int lane = 0; lane < kLanes; ++lane) sums = {sums.first + squares[lane], sums.second + fourths[lane]};
  return sums;
}

// Gives the largest scale, and a power of two that divides them all. `each` gets the scale of every column.
std::pair<double, double> spread_scales(const Factor& factor, Index row, Index first,
                                        std::span<double> each) {
  const Index end = first + std::ssize(each), block = factor.block > 0 ? factor.block : end;
  std::array<double, kChunk> storage;
  const std::span<double> scales(storage.data(), ceil_div(end, block) - first / block);
  factor.scales(row, first / block, scales);
  double largest = 0, step = kInfinity;
  Index column = first, edge = first / block * block;
  for (const double scale : scales) {
    largest = at_least(largest, std::fabs(scale));
    step = at_most(step, lowest_bit(scale));
    edge = std::min(edge + block, end);
    std::fill(each.data() + (column - first), each.data() + (edge - first), scale);
    column = edge;
  }
  return {largest, step};
}

}  // namespace

double lowest_bit(double x) {
  const auto bits = std::bit_cast<std::uint64_t>(std::fabs(x));
  if (x == 0) return kInfinity;
  return bits << 12 == 0 ? std::fabs(x) : std::fabs(x) - std::bit_cast<double>(bits & (bits - 1));
}

ChunkFacts read_chunk(const Factor& factor, Index row, Index first, std::span<double> values,
                      float* magnitudes, RowFacts& facts) {
  const int count = static_cast<int>(values.size());
  const auto min_normal = static_cast<float>(format_of(factor.type).min_normal);
  factor.codes(row, first, values);
  std::array<float, kChunk + 2> codes;
  vector_loop([=, codes = codes.data()] {
    for (int i = 0; i < count; ++i) codes[i] = static_cast<float>(values[i]);
  });
  codes[count] = codes[count + 1] = 0;  // Loops look two ahead.
  const Census census = census_of(codes.data(), count, min_normal);

  // A matrix unit aligns a product as if a subnormal factor were the smallest normal number.
  const double largest_code = at_least(census.largest, min_normal);
  vector_loop([=, codes = codes.data(), inverse = static_cast<float>(1 / largest_code)] {
    for (int i = 0; i < count; ++i) {
      const float size = std::fabs(codes[i]) < min_normal ? min_normal : std::fabs(codes[i]);
      const float relative = size * inverse;
      magnitudes[i] = codes[i] == 0 ? 0 : relative < kLeastMagnitude ? kLeastMagnitude : relative;
    }
  });
  std::fill(magnitudes + count, magnitudes + kChunk, 0);
  auto powers = even_powers(magnitudes);
  const double code_norm = largest_code * std::sqrt(powers.first);

  double scale = 1, scale_step = 1;
  if (factor.scales) {
    std::array<double, kChunk> scales;
    std::tie(scale, scale_step) = spread_scales(factor, row, first, {scales.data(), values.size()});
    vector_loop([=, scales = scales.data()] {
      for (int i = 0; i < count; ++i) values[i] *= scales[i];
    });
    if (factor.block > 0 && scale > 0) {
      vector_loop([=, scales = scales.data(), inverse = 1 / scale] {
        for (int i = 0; i < count; ++i) {
          const auto relative = static_cast<float>(magnitudes[i] * std::fabs(scales[i]) * inverse);
          magnitudes[i] = values[i] == 0 ? 0 : relative < kLeastMagnitude ? kLeastMagnitude : relative;
        }
      });
      powers = even_powers(magnitudes);
    }
    facts.gain = at_least(facts.gain, at_least(largest_code, 1) * at_least(scale, 1));
    facts.largest_scale = at_least(facts.largest_scale, scale);
  }

  const double unit = largest_code * scale;
  if (census.nonzeros == 0 || unit == 0) return {};
  facts.nonzeros += census.nonzeros;
  facts.largest = at_least(facts.largest, unit);
  facts.norm = at_least(facts.norm, code_norm * scale);
  facts.step = at_most(facts.step, census.step * scale_step);
  facts.code_step = at_most(facts.code_step, census.step * scale);
  facts.code_width = at_least(facts.code_width, code_norm / census.step);
  facts.subnormal += census.subnormals * scale * min_normal;
  // Fourth powers below fp32's range are lost.
  const double fourths = powers.second + kChunk * kF32MinNormal;
  return {unit, unit * std::sqrt(powers.first), unit * std::sqrt(std::sqrt(fourths)),
          is_hopper_fp8(factor.type) ? finer_patterns(codes.data(), count, census.next)
                                     : smoothness(census.next)};
}

}  // namespace kassay::gemm
