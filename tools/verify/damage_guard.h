#pragma once

#include <string>

namespace kassay::cli {

// While one exists, a crash or an endless loop inside the HDF5 library ends the program as any bad file does:
// with one line that names `files`, and exit status 2.
class DamageGuard {
 public:
  explicit DamageGuard(const std::string& files);
  DamageGuard(const DamageGuard&) = delete;
  DamageGuard& operator=(const DamageGuard&) = delete;
  ~DamageGuard();
};

}  // namespace kassay::cli
