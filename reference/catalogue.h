// Every op, and every library that has a preset.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kassay/reference/op/op.h"

namespace kassay {

// The built-in ones.
const std::vector<Op>& all_ops();

inline constexpr const char* kOwnFamily = "own";
// Begins the formula of a user's op, so that a file's case is never judged as a built-in op of the same name.
inline constexpr const char* kOwnFormula = "The PyTorch reference ";
// It hides any earlier op of its name. Unless it is `listed`, only that name selects it. Not for use beside
// other threads.
void add_own_op(Op op, bool listed);

// Throws InputError with the nearest name.
const Op& find_op(std::string_view name);
// "all", names, families and globs, in the catalogue's order. Throws InputError for one that matches nothing.
std::vector<const Op*> select_ops(const std::vector<std::string>& patterns);

struct Library {
  std::string name;
  std::string version;  // the source that its rules were read from
};

const std::vector<Library>& all_libraries();
// Null if there is none. Plain "aiter" is the newest.
const Library* find_library(std::string_view name);

}  // namespace kassay
