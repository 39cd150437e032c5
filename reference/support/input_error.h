#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace kassay {

// The user's argument, case id, tensor or file is at fault. The message is one line and names the cause.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// "unknown op 'gleu'; did you mean 'gelu'?", with the valid names if they are few.
[[noreturn]] void throw_unknown(std::string_view kind, std::string_view name,
                                const std::vector<std::string>& valid);

template <class Declarations>
std::vector<std::string> names_of(const Declarations& declarations) {
  std::vector<std::string> names;
  names.reserve(declarations.size());
  for (const auto& declaration : declarations) names.emplace_back(declaration.name);
  return names;
}

// Null if none has this name.
template <class Declarations>
const auto* find_named(const Declarations& declarations, std::string_view name) {
  for (const auto& declaration : declarations) {
    if (declaration.name == name) return &declaration;
  }
  return static_cast<const typename Declarations::value_type*>(nullptr);
}

}  // namespace kassay
