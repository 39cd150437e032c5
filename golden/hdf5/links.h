// Opens objects by their links, but never in another file.
#pragma once

#include <string>
#include <vector>

#include "kassay/golden/hdf5/hdf5.h"
#include "kassay/golden/outline.h"

namespace kassay::hdf5 {

class Links {
 public:
  Links() : link_access_(access_list(H5P_LINK_ACCESS)) {}
  Links(const Links&) = delete;
  Links& operator=(const Links&) = delete;

  // A property list under which an external link, however it is reached, fails before its file is opened.
  [[nodiscard]] Handle access_list(hid_t kind) const;
  [[nodiscard]] bool exists(hid_t group, const std::string& name) const;
  [[nodiscard]] Handle open(hid_t group, const std::string& path) const;
  [[nodiscard]] Node outline(hid_t file, bool skip_expected) const;

 private:
  struct Walk;
  // Gives the object, or else sets the kind of link that `node` is.
  Handle try_open(hid_t group, const std::string& path, Node& node) const;

  mutable bool met_external_link_ = false;
  Handle link_access_;
};

// In order of their names.
std::vector<std::string> link_names(hid_t group);

}  // namespace kassay::hdf5
