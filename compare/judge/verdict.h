// What the judge says of one case.
#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "kassay/compare/diagnosis/grounds.h"
#include "kassay/compare/judge/picture.h"
#include "kassay/reference/formats/tensor.h"

namespace kassay {

// One reason to fail.
struct Finding {
  // By the numbers: interval, codes, nonfinite, outlier, noise, bias, tolerance. With no tolerance:
  // unwritten, missing, guard, input, poison, repeat, ranks. From the run: kernel, fault, crash, timeout.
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
  Index outside_domain = 0;  // not judged
  Index any_value = 0;       // of those, where every value is right; of the rest the oracle can say nothing
  Index blind = 0;           // of the judged, those in rows that would pass as zeros, wrongly
  Index wrong = 0;
  Index misrounded = 0;    // not the correctly rounded result, legal or not
  Index single_legal = 0;  // with exactly one legal value
  Index zero_illegal = 0;
  Index nonzero = 0;  // whose answer is not zero
  std::optional<WrongElement> first_wrong;
  std::optional<NoiseFigures> noise;
  double misrounded_squares = 0;  // Σ over distinct rows of their misrounded count², for its sampling error
  // The smallest relative error of the whole output that would have been caught; infinite if none would.
  double resolution = std::numeric_limits<double>::infinity();
  std::string digest;  // of the output's bits, where the run kept one

  // All zeros would have passed, although they are not the answer.
  [[nodiscard]] bool weak() const { return nonzero > 0 && zero_illegal == 0 && (!noise || blind > 0); }
  // The elements that have a right answer, and those of them of which the verdict says nothing.
  [[nodiscard]] Index owed() const { return judged + outside_domain - any_value; }
  [[nodiscard]] Index unseen() const { return outside_domain - any_value + blind; }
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
  std::vector<std::string> absent;  // the op's optional outputs that the kernel did not give
  std::string inconclusive;         // If nothing failed, but too little could be judged: why.
  bool gaps_sampled = false;        // Long stride gaps were checked only beside the rows.
  Grounds grounds;                  // of the diagnosis
  std::string cost;                 // If only conventions that lose accuracy fit: how much, in plain words.

  [[nodiscard]] bool failed() const { return !findings.empty(); }
  [[nodiscard]] bool ok() const { return !failed() && inconclusive.empty(); }
  // "pass", "fail" or "inconclusive"
  [[nodiscard]] std::string status() const { return failed() ? "fail" : ok() ? "pass" : "inconclusive"; }
  [[nodiscard]] Index judged() const;
  // Some output could have been all zeros, wrongly, and passed.
  [[nodiscard]] bool weak() const;
  // The findings, a line each.
  [[nodiscard]] std::string reason() const;
};

// The conventions that both lists have, each with the modifiers that it needs in either.
std::vector<std::string> common_conventions(const std::vector<std::string>& a,
                                            const std::vector<std::string>& b);

}  // namespace kassay
