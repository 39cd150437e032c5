#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kassay/reference/formats/rounding.h"
#include "kassay/reference/op/behaviour.h"

namespace kassay {

// One way to compute an op: where it rounds, how, and which allowances or known bugs are switched on.
struct Variant {
  std::string convention;
  std::vector<std::string> switches;
  // Libraries choose these two apart: CK truncates bf16 and int8, but rounds f16 and fp8 to nearest.
  Rounding halves = Rounding::NearestEven;  // to f16 and bf16
  Rounding codes = Rounding::NearestEven;   // to 8 bits or fewer

  // Whether this is the variant's convention or one of its switches.
  [[nodiscard]] bool is(const Behaviour& behaviour) const;
  [[nodiscard]] bool is(std::string_view name) const;
  [[nodiscard]] Rounding rounding(DType dtype) const;
  [[nodiscard]] Rounder rounder(DType dtype) const { return Rounder(dtype, rounding(dtype)); }
  // What it adds to the convention: its switches, then "ties-away" or "truncate".
  [[nodiscard]] std::vector<std::string> modifiers() const;
  // "round-then-gate+truncate"
  [[nodiscard]] std::string name() const;
};

inline constexpr const char* kTiesAway = "ties-away";
inline constexpr const char* kTruncate = "truncate";

}  // namespace kassay
