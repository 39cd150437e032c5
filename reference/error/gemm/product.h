// a·bᵀ + bias, as fp32 additions or a matrix unit may give it. A worst case grows with k·Σ|ab| and says
// little, so the errors follow the running sums, and the interval is cut to the reach of the noise.
#pragma once

#include <optional>

#include "kassay/reference/error/gemm/fast_sums.h"
#include "kassay/reference/error/gemm/term_sums.h"
#include "kassay/reference/error/rounding_point.h"

namespace kassay::gemm {

// Where the products are added. The last two differ from the first only for the fp8 codes that Hopper has.
enum class Accumulator : std::uint8_t {
  Fp32,
  Promoted,  // 13 bits, with the sum moved to fp32 every 128 products
  Fast,      // 13 bits throughout, unless a scale changes along k
};

struct Arithmetic {
  Accumulator accumulator = Accumulator::Fp32;
  bool tf32 = false;           // f32 factors lose their low 13 bits, or are rounded there
  bool flushes_f16 = false;    // f16 subnormals may be read as zero
  RoundingPoint dequantised;   // a code times its scale
  RoundingPoint partial_sums;  // of up to kMostSplits parts of k, and their running sum
  RoundingPoint before_bias;   // taken or skipped
  Rounder store{DType::F32};
};

inline constexpr int kMostSplits = 16;
// Past it, a kernel's product of two scales may overflow.
inline constexpr double kLargestScale = 0x1p60;
// Where terms have one sign, fast accumulation may lose any share up to that of one chain, since k may be
// split. So would a wrong scale. A larger share than this is judged only if it is the chain's own.
inline constexpr double kMostUnexplainedLoss = 0x1p-7;

class MatrixProduct {
 public:
  MatrixProduct(const Factor& a, const Factor& b, Index k, const Arithmetic& arithmetic);

  // For one row of a, with noise. `bias` and `stored`, which is the kernel's result, are each empty or have
  // an element for each row of b.
  [[nodiscard]] Value row(Index row, std::span<const double> bias, std::span<const double> stored);

 private:
  struct Row;

  void question_losses(Index row, const Row& elements, const double* leans, std::span<const double> stored,
                       Fields& bounds);

  Arithmetic arithmetic_;
  Accumulator accumulator_;  // as far as it applies
  TermSums sums_;
  std::optional<FastSums> in_order_;
  std::vector<double> no_bias_;
  double per_chunk_;  // 1 over the number of chunks
  double steps_;      // of a matrix unit
  double factor_error_;
  bool flushes_factors_;
};

}  // namespace kassay::gemm
