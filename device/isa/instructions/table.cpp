#include "kassay/device/isa/instructions/table.h"

namespace kassay::isa {
namespace {

// Never destroyed: a stream may still be running when the program exits.
auto& binders = *new std::map<std::string, Binder>;

const std::map<std::string, Binder>& table() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Packed instructions are made of the others.
    for (const auto family :
         {define_scalar, define_control, define_integer, define_floating, define_division, define_conversions,
          define_comparisons, define_packed, define_cross_lane, define_matrix, define_scalar_memory,
          define_vector_memory, define_shared_memory})
      family();
  });
  return binders;
}

}  // namespace

void define(const std::string& name, Binder binder) { binders.emplace(name, std::move(binder)); }

Action bind(Statement& statement) {
  const auto found = table().find(statement.name);
  if (found == table().end()) lack("the instruction " + statement.name);
  return found->second(statement);
}

}  // namespace kassay::isa

const char* kassay_isa_instructions() {
  static const std::string names = [] {
    std::string lines;
    for (const auto& [name, binder] : kassay::isa::table()) lines += name + "\n";
    return lines;
  }();
  return names.c_str();
}
