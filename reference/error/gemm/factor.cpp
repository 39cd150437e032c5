#include "kassay/reference/error/gemm/factor.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "kassay/reference/formats/codec.h"
#include "kassay/reference/support/vector_loop.h"

namespace kassay::gemm {
namespace {

// Magnitudes are relative to their chunk's largest and no smaller than this, so that their products are
// normal in fp32.
constexpr float kLeastMagnitude = 0x1p-60F;

// Chunks are padded with zeros to whole vectors of bytes.
constexpr int kPadding = 32;

// Of one chunk of codes. A matrix unit aligns a product as if a subnormal factor were the smallest normal
// number, so `largest` and the magnitudes count it as that.
struct Census {
  double largest, step;
  int nonzeros, subnormals;
  double smooth;
};

// Of so many pairs of non-zero neighbours. Random signs agree within three deviations. Too few pairs show
// nothing, and count as smooth.
double smoothness(int pairs, int sign_changes) {
  const int agreement = std::abs(pairs - 2 * sign_changes);
  if (pairs > 9 && agreement * agreement <= 9 * pairs) return 0;
  const double chance = 3 * std::sqrt(pairs);
  return pairs <= chance ? 1 : (agreement - chance) / (pairs - chance);
}

float kept_normal(float magnitude) { return magnitude < kLeastMagnitude ? kLeastMagnitude : magnitude; }

// In integers, whose reductions vectorise. Every code fits in fp32.
Census census_of(std::span<const double> values, const Format& format, float* magnitudes) {
  return vector_loop(
      [=, count = static_cast<int>(values.size()), least = static_cast<float>(format.min_normal)] {
        constexpr std::uint32_t kField = 0x7FFFFFFF, kFraction = 0x7FFFFF, kInfinite = 0x7F800000;
        std::array<float, kChunk + 1> codes;
        for (int i = 0; i < count; ++i) codes[i] = static_cast<float>(values[i]);
        codes[count] = 0;
        const auto normal = std::bit_cast<std::uint32_t>(least);
        std::uint32_t largest = normal, below_step = kInfinite - 1;
        int nonzeros = 0, subnormals = 0, pairs = 0, changes = 0;
        for (int i = 0; i < count; ++i) {
          const auto own = std::bit_cast<std::uint32_t>(codes[i]),
                     next = std::bit_cast<std::uint32_t>(codes[i + 1]);
          const std::uint32_t field = own & kField;
          const std::uint32_t upper = field & (field - 1) & -std::uint32_t{(field & kFraction) != 0};
          const auto lowest =
              std::bit_cast<std::uint32_t>(std::bit_cast<float>(field) - std::bit_cast<float>(upper));
          largest = largest < field ? field : largest;
          below_step = lowest - 1 < below_step ? lowest - 1 : below_step;  // A zero wraps round.
          nonzeros += int{field != 0};
          subnormals += int{field - 1 < normal - 1};
          const int pair = int{field != 0} & int{(next & kField) != 0};
          pairs += pair;
          changes += pair & static_cast<int>((own ^ next) >> 31);
        }
        const auto inverse = static_cast<float>(1.0 / std::bit_cast<float>(largest));
        for (int i = 0; i < count; ++i) {
          const float size = std::fabs(codes[i]) < least ? least : std::fabs(codes[i]);
          magnitudes[i] = codes[i] == 0 ? 0 : kept_normal(size * inverse);
        }
        return Census{std::bit_cast<float>(largest), std::bit_cast<float>(below_step + 1), nonzeros,
                      subnormals, smoothness(pairs, changes)};
      });
}

using Byte = std::uint8_t;
constexpr Byte kSignBit = 0x80, kFieldBits = 0x7F;

// The shortest, or 0 if the codes do not repeat.
int period_of(const Byte* codes, int count) {
  constexpr int kProof = 8;  // elements that must repeat
  for (int period = 1; period + kProof <= count; ++period) {
    if (std::equal(codes + period, codes + count, codes)) return period;
  }
  return 0;
}

// The same from the bytes of fp8, which fill a vector four times as well. No unit flushes its subnormals, so
// they are not counted. `codes` is padded, and has three more zeros.
Census census_of_fp8(Byte* codes, int count, DType type, float* magnitudes) {
  return vector_loop([=, &format = format_of(type), padded = (count + kPadding - 1) / kPadding * kPadding] {
    for (int i = 0; i < padded; ++i) codes[i] = codes[i] == kSignBit ? 0 : codes[i];
    // `place` is the exponent field of a code's lowest bit, as if that were the last one of its fraction.
    const Byte binade = 1 << format.fraction_bits, exponent_bits = kFieldBits & -binade;
    const Byte third_bit = format.fraction_bits > 2 ? binade : 0;
    const Byte first = codes[0], second = codes[1], third = codes[2];
    const auto where = [](bool holds, Byte x) -> Byte { return -Byte{holds} & x; };
    Byte largest = binade, least_place = 0xFF, echoes = 0;
    Byte later_nonzeros = 0, pairs = 0, changes = 0, far_pairs = 0, far_changes = 0;  // None can pass 255.
    for (int i = 0; i < padded; ++i) {
      const Byte own = codes[i], next = codes[i + 1], far = codes[i + 2], field = own & kFieldBits;
      const Byte exponent = own & exponent_bits;
      const Byte place = (exponent < binade ? binade : exponent) + where((own & 1) == 0, binade) +
                         where((own & 3) == 0, binade) + where((own & 7) == 0, third_bit);
      const Byte known_place = place | where(own == 0, 0xFF);
      largest = largest < field ? field : largest;
      least_place = known_place < least_place ? known_place : least_place;
      const Byte pair = where(own != 0, 1) & where(next != 0, 1),
                 far_pair = where(own != 0, 1) & where(far != 0, 1);
      later_nonzeros += where(next != 0, 1);
      pairs += pair;
      changes += where(static_cast<std::int8_t>(own ^ next) < 0, pair);
      far_pairs += far_pair;
      far_changes += where(static_cast<std::int8_t>(own ^ far) < 0, far_pair);
      echoes |= where(static_cast<Byte>((next ^ first) | (far ^ second) | (codes[i + 3] ^ third)) == 0, 1);
    }
    const auto size_of = [binade, shift = 23 - format.fraction_bits,
                          bias = std::bit_cast<int>(static_cast<float>(format.min_normal / 2))](int field) {
      return std::bit_cast<float>(((field < binade ? binade : field) << shift) + bias);
    };
    const float inverse = 1 / size_of(largest);
    KASSAY_INDEPENDENT_ITERATIONS
    for (int i = 0; i < padded; ++i) {
      const int field = codes[i] & kFieldBits;
      const float magnitude = size_of(field) * inverse;
      magnitudes[i] = field == 0 ? 0 : magnitude;
    }

    double smooth = smoothness(pairs, changes);
    if (is_hopper_fp8(type)) {
      // Only 13 bits are coarse enough to feel a wave or a period. The signs of p products are out of balance
      // by up to about 2/√p. Each factor gives the root of its share.
      const int period = echoes != 0 ? period_of(codes, count) : 0;
      smooth = at_least(smooth, smoothness(far_pairs, far_changes));
      smooth = std::sqrt(period > 0 ? at_most(at_least(smooth, 2 / std::sqrt(period)), 1) : smooth);
    }
    const auto steps = static_cast<double>(std::uint64_t{1} << (least_place >> format.fraction_bits));
    return Census{size_of(largest), format.min_subnormal() / 2 * steps, later_nonzeros + int{first != 0}, 0,
                  smooth};
  });
}

// Σx² and Σx⁴ of a padded chunk of magnitudes, to fp32's precision.
std::pair<double, double> even_powers(const float* x, int count) {
  constexpr int kLanes = 8;
  // Compilers leave an array of lanes in memory, or keep it scalar.
  using Lanes [[gnu::vector_size(kLanes * sizeof(float))]] = float;
  Lanes squares{}, fourths{};
  for (int first = 0; first < count; first += 2 * kLanes) {
    Lanes some, more;
    std::memcpy(&some, x + first, sizeof some);
    std::memcpy(&more, x + first + kLanes, sizeof more);
    some *= some;
    more *= more;
    squares += some + more;
    fourths += some * some + more * more;
  }
  const auto total = [](const Lanes& v) {
    return ((v[0] + v[4]) + (v[1] + v[5])) + ((v[2] + v[6]) + (v[3] + v[7]));
  };
  return {total(squares), total(fourths)};
}

struct Scaling {
  double largest = 0, step = kInfinity;  // a power of two that divides every scale
  bool varies = false;
};

// Scales the values, and makes the magnitudes relative to the largest scale too.
Scaling apply_scales(const Factor& factor, Index row, Index first, std::span<double> values,
                     float* magnitudes) {
  const Index count = std::ssize(values), block = factor.block > 0 ? factor.block : first + count;
  const Index first_block = first / block, lead = first - first_block * block;
  std::array<double, kChunk> storage;
  const std::span<double> scales(storage.data(), ceil_div(lead + count, block));
  factor.scales(row, first_block, scales);
  Scaling scaling;
  for (const double scale : scales) {
    scaling.largest = at_least(scaling.largest, std::fabs(scale));
    scaling.step = at_most(scaling.step, lowest_bit(scale));
  }
  scaling.varies = scales.size() > 1 && scaling.largest > 0;
  vector_loop([=] {
    Index begin = 0, edge = block - lead;
    for (const double scale : scales) {
      const Index end = std::min(edge, count);
      for (Index i = begin; i < end; ++i) values[i] *= scale;
      if (scaling.varies && std::fabs(scale) != scaling.largest) {
        const auto share = static_cast<float>(std::fabs(scale) / scaling.largest);
        const float keeps = scale == 0 ? 0 : 1;
        for (Index i = begin; i < end; ++i) {
          const float magnitude = keeps * kept_normal(magnitudes[i] * share);
          magnitudes[i] = magnitudes[i] == 0 ? 0 : magnitude;
        }
      }
      begin = end;
      edge += block;
    }
  });
  return scaling;
}

Census read_codes(const Factor& factor, Index row, Index first, std::span<double> values, float* magnitudes) {
  if (!factor.fp8_bytes) {
    factor.codes(row, first, values);
    std::fill_n(magnitudes + values.size(), -values.size() % kPadding, 0);
    return census_of(values, format_of(factor.type), magnitudes);
  }
  std::array<Byte, kChunk + kPadding + 3> codes;
  const auto bytes = std::as_writable_bytes(std::span(codes)).first(values.size());
  factor.fp8_bytes(row, first, bytes);
  std::fill_n(codes.begin() + bytes.size(), kPadding + 3, 0);
  decode(factor.type, bytes.data(), values);
  return census_of_fp8(codes.data(), static_cast<int>(values.size()), factor.type, magnitudes);
}

}  // namespace

ChunkFacts read_chunk(const Factor& factor, Index row, Index first, std::span<double> values,
                      float* magnitudes, RowFacts& facts) {
  const int count = static_cast<int>(values.size());
  const Census census = read_codes(factor, row, first, values, magnitudes);
  auto powers = even_powers(magnitudes, count);
  const double code_norm = census.largest * std::sqrt(powers.first);

  Scaling scaling{1, 1};
  if (factor.scales) {
    scaling = apply_scales(factor, row, first, values, magnitudes);
    if (scaling.varies) powers = even_powers(magnitudes, count);
    facts.gain = at_least(facts.gain, at_least(census.largest, 1) * at_least(scaling.largest, 1));
    facts.largest_scale = at_least(facts.largest_scale, scaling.largest);
  }

  const double scale = scaling.largest, unit = census.largest * scale;
  if (census.nonzeros == 0 || unit == 0) return {};
  facts.nonzeros += census.nonzeros;
  facts.largest = at_least(facts.largest, unit);
  facts.norm = at_least(facts.norm, code_norm * scale);
  facts.step = at_most(facts.step, census.step * scaling.step);
  facts.code_step = at_most(facts.code_step, census.step * scale);
  facts.code_width = at_least(facts.code_width, code_norm / census.step);
  facts.subnormal += census.subnormals * scale * format_of(factor.type).min_normal;
  // Fourth powers below fp32's range are lost.
  const double fourths = powers.second + kChunk * kF32MinNormal;
  return {unit, unit * std::sqrt(powers.first), unit * std::sqrt(std::sqrt(fourths)), census.smooth};
}

}  // namespace kassay::gemm
