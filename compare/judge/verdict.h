// What the judge says of one case.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kassay/compare/judge/picture.h"
#include "kassay/reference/formats/tensor.h"

namespace kassay {

// One reason to fail.
struct Finding {
  // By the numbers: interval, codes, nonfinite, noise, bias, tolerance. With no tolerance: unwritten,
  // missing, guard, input, poison, repeat, ranks. From the run: kernel, fault, crash, timeout.
  std::string test;
  std::string tensor;
  std::string message;
};

struct WrongElement {
  Shape index;
  double got = 0, exact = 0;
  double lo = 0, hi = 0;  // the legal values, rounded
};

// z = (output - exact) / σ, over rows that differ.
struct NoiseFigures {
  Index rows = 0;
  double rms = 0, rms_limit = 0;
  double worst_row_rms = 0, worst_row_limit = 0;  // of the row nearest its limit
  Index worst_row_first = 0;
  double bias = 0, bias_limit = 0;  // mean of z·sign(exact), beyond what rounding the exact values gives
  double square_margin = 0, bias_margin = 0;  // how far sampling alone can move rms² and the bias
};

struct OutputFigures {
  std::string name;
  Index judged = 0;
  Index outside_domain = 0;  // where anything is legal; not counted as judged
  Index wrong = 0;
  Index misrounded = 0;    // not the correctly rounded result, legal or not
  Index single_legal = 0;  // with exactly one legal value
  Index zero_illegal = 0;
  Index nonzero = 0;  // whose correctly rounded result is not zero
  std::optional<WrongElement> first_wrong;
  std::optional<NoiseFigures> noise;
  double misrounded_squares = 0;  // Σ over distinct rows of their misrounded count², for its sampling error
  std::string digest;             // of the output's bits, where the run kept one

  // All zeros would have passed the interval test, although they are not the answer.
  [[nodiscard]] bool weak() const { return nonzero > 0 && zero_illegal == 0; }
};

struct Verdict {
  std::vector<Finding> findings;
  // The variant that the figures are for: the first that explains the outputs, or else the closest.
  std::string convention;
  // Each convention that explains the outputs, with the modifiers that it needs.
  std::vector<std::string> conventions;
  std::vector<OutputFigures> outputs;
  std::string diagnosis;
  double judged_share = 1;  // below 1 if only chosen rows were judged
  std::vector<ErrorPicture> pictures;

  [[nodiscard]] bool ok() const { return findings.empty(); }
  [[nodiscard]] Index judged() const;
  // Some output could have been all zeros, wrongly, and passed the interval test.
  [[nodiscard]] bool weak() const;
  // The findings, a line each.
  [[nodiscard]] std::string reason() const;
};

// The conventions that both lists have, each with the modifiers that it needs in either.
std::vector<std::string> common_conventions(const std::vector<std::string>& a,
                                            const std::vector<std::string>& b);

}  // namespace kassay
