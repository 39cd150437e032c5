// A form relaxes an op's declaration by its settings: with=NAME adds a tensor, without=NAME drops a required
// one, and dtype.NAME=f32 widens one. So whatever reads only the declaration sees the plain op.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay {

inline constexpr const char* kF32Input = "f32-input";
inline constexpr const char* kNoWeight = "no-weight";
inline constexpr const char* kGateAndUp = "gate-and-up";

// Each of `tensors` may be f32 where T has 16 bits.
void add_f32_input(Op& op, const std::vector<std::string>& tensors);
void add_no_weight(Op& op);
// Declares the two inputs as well.
void add_gate_and_up(Op& op);

// Tensors, by name.
struct FormChanges {
  std::vector<std::string> added, dropped, widened;
};
FormChanges changes_of(const Form& form);

bool is_added_by_a_form(const Op& op, std::string_view tensor);
bool is_dropped_by_a_form(const Op& op, std::string_view tensor);
bool is_widened_by_a_form(const Op& op, std::string_view tensor, DType dtype);

// "rmsnorm needs the input x [m, n]"
std::string needs_input(const Op& op, const TensorDeclaration& input);
// Empty if some form of the op, or the plain one, has all the inputs that it needs and no rival's.
std::string fault_of_inputs(const Op& op, const TensorMap& inputs);

}  // namespace kassay
