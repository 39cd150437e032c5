// HDF5 trusts what it reads, and some damaged files crash it or send it into a loop. With this, another
// process can tell that from a fault of kassay's own.
#pragma once

#include <atomic>
#include <cstdint>

namespace kassay::hdf5 {

// From now on `use` holds the same number for as long as one use of the library lasts, and 0 between uses.
void show_activity_in(std::atomic<std::uint64_t>& use);

}  // namespace kassay::hdf5
