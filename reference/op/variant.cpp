#include "kassay/reference/op/variant.h"

#include "kassay/reference/support/text.h"

namespace kassay {

bool Variant::is(std::string_view name) const { return name == convention || contains(switches, name); }

bool Variant::is(const Behaviour& behaviour) const {
  return behaviour.name == convention || contains(switches, behaviour.name);
}

Rounding Variant::rounding(DType dtype) const {
  if (dtype == DType::E8M0) return Rounding::NearestEven;  // An op's scale rule chooses the power.
  const int bytes = bytes_of(dtype);
  return bytes == 1 ? codes : bytes == 2 ? halves : Rounding::NearestEven;
}

std::vector<std::string> Variant::modifiers() const {
  std::vector<std::string> names = switches;
  if (halves == Rounding::TiesAway || codes == Rounding::TiesAway) names.emplace_back(kTiesAway);
  if (halves == Rounding::Truncate || codes == Rounding::Truncate) names.emplace_back(kTruncate);
  return names;
}

std::string Variant::name() const {
  std::vector<std::string> names = modifiers();
  names.insert(names.begin(), convention);
  return join(names, "+");
}

}  // namespace kassay
