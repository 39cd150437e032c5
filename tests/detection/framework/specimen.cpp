#include "framework/specimen.h"

namespace kassay::detection {

Specimens::Specimens(const std::vector<Fault>& faults, const std::vector<Right>& rights) {
  registered_faults().insert(registered_faults().end(), faults.begin(), faults.end());
  registered_rights().insert(registered_rights().end(), rights.begin(), rights.end());
}

std::vector<Fault>& registered_faults() {
  static std::vector<Fault> faults;
  return faults;
}

std::vector<Right>& registered_rights() {
  static std::vector<Right> rights;
  return rights;
}

}  // namespace kassay::detection
