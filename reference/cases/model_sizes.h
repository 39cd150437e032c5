// Sizes that language models have, for the families that share them.
#pragma once

#include "kassay/reference/cases/axes.h"

namespace kassay {

// The widths of rows, as n.
struct Widths {
  Axis::Group all;
  Axis::Group common;  // of the models that are served most

  // To cross: the common ones as narrow, middling and wide.
  [[nodiscard]] Axis axis() const;
};

// Hidden sizes, which tensor parallelism leaves whole, and the ranks of latent attention.
Widths hidden_widths();
// Those of dense layers and of experts, whole and over 2, 4 and 8 GPUs, by the model's activation.
Widths swiglu_widths();
Widths geglu_widths();
Widths ungated_widths();

// Either side of the numbers of tokens at which kernels commonly take another tile or another path.
Axis::Group token_steps(const std::string& setting);

// For an op on m rows of n: each width with a few rows, each step of the rows, and each common width with
// a prefill's rows. The `formats` take turns; they are levels as in sweep().
void sweep_rows(CaseList& list, const Widths& widths, const Axis::Group& formats = {""});

}  // namespace kassay
