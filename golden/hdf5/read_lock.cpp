#include "kassay/golden/hdf5/read_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <string_view>

#include "kassay/golden/hdf5/hdf5.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::hdf5 {
namespace {

// A writer sets the lowest of the superblock's "file consistency flags" until it closes the file. HDF5 itself
// looks at them only from superblock version 3 on, and h5py writes version 0.
bool is_marked_open(int descriptor) {
  std::array<char, 24> superblock{};
  if (pread(descriptor, superblock.data(), superblock.size(), 0) != std::ssize(superblock)) return false;
  const char version = superblock[8];
  return std::string_view(superblock.data(), 4) == "\x89HDF" && (superblock[version < 2 ? 20 : 11] & 1) != 0;
}

}  // namespace

ReadLock::ReadLock(const std::string& path) : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw InputError(std::strerror(errno));
  if (flock(descriptor_, LOCK_SH | LOCK_NB) == 0) return;
  if (errno != EWOULDBLOCK && !is_marked_open(descriptor_)) return;
  close(descriptor_);
  throw InputError(kStillOpen);
}

ReadLock::~ReadLock() { close(descriptor_); }

}  // namespace kassay::hdf5
