// HDF5 trusts what it reads, and some damaged files crash it or send it into a loop. With these a program can
// tell that from a fault of its own. Both may be called from a signal handler.
#pragma once

#include <cstdint>

namespace kassay::hdf5 {

bool this_thread_is_inside();
// The same number for as long as one use of the library lasts; 0 between uses.
std::uint64_t current_use();

}  // namespace kassay::hdf5
