// Groups and datasets as our files have them: chunked by slab, compressed and checksummed, with no time
// stamps.
#pragma once

#include "kassay/golden/hdf5/hdf5.h"

namespace kassay::hdf5 {

Handle create_file(const std::string& path);
// Creates those groups of `path` that are missing.
Handle require_group(hid_t parent, const std::string& path);

class Dataset {
 public:
  // What is not written reads as `fill`.
  Dataset(hid_t group, const std::string& name, const TensorType& type, double fill = 0);

  [[nodiscard]] hid_t id() const { return dataset_; }
  [[nodiscard]] const Slabs& slabs() const { return slabs_; }
  void write(Index slab, const std::byte* bits) const { write_slab(dataset_, type_, slabs_, slab, bits); }

 private:
  Slabs slabs_;
  Handle type_, dataset_;
};

}  // namespace kassay::hdf5
