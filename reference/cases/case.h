// A case is a string, op/dtypes/settings/pattern. With a seed it gives the same input bits everywhere.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kassay/reference/op/problem.h"

namespace kassay {

enum class Suite : std::uint8_t { Smoke, Standard, Full };  // each includes those before it

const std::vector<std::string>& suite_names();
Suite parse_suite(std::string_view name);
const std::vector<std::string>& tag_names();

// Settings that every op takes. They say how the harness places tensors and calls the kernel, and change
// no input bits. Besides these, for a tensor NAME: offset.NAME, stride.NAME (of its first axis, the rank
// axis apart), dtype.NAME, with=NAME+NAME and without=NAME+NAME.
const std::vector<Knob>& run_settings();

struct Case {
  const Op* op = nullptr;
  std::vector<DType> dtypes;                                  // by slot
  std::vector<std::pair<std::string, std::string>> settings;  // as written
  std::string pattern;
  std::vector<std::string> tags;
  Suite suite = Suite::Smoke;

  [[nodiscard]] std::string id() const;
  // Every setting and parameter that is written or has a fallback, canonical.
  [[nodiscard]] Values values() const;
  [[nodiscard]] bool has_tensor(const TensorDeclaration& tensor) const;
  // Replaces or adds a setting. Throws InputError.
  void set(const std::string& name, const std::string& text);
};

// Parts that are left out take their defaults. Throws InputError.
Case parse_case(std::string_view id);
// The part of an id after "op/".
Case parse_case(const Op& op, std::string_view rest);

// The op's listed cases, in order.
std::vector<Case> list_cases(const Op& op, Suite suite);

// The inputs are generated as they are read; those that no kernel may use are NaN. `parameters` override
// the case's. Each `call` has other data in the same shapes. Throws InputError.
Problem instantiate(const Case& c, std::uint64_t seed, const Values& parameters = {}, Index call = 0);

}  // namespace kassay
