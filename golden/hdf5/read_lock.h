#pragma once

#include <string>

namespace kassay::hdf5 {

// Keeps writers out of a file, as HDF5's own lock would. That one also fails where the file system has no
// locks, as on many NFS and Lustre mounts.
class ReadLock {
 public:
  // Throws InputError if the file is being written.
  explicit ReadLock(const std::string& path);
  ReadLock(const ReadLock&) = delete;
  ReadLock& operator=(const ReadLock&) = delete;
  ~ReadLock();

 private:
  int descriptor_;
};

}  // namespace kassay::hdf5
