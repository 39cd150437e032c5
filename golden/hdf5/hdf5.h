// A thin layer over HDF5's C API: handles that close themselves, errors as exceptions, and one lock.
#pragma once

#include <hdf5.h>

#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "kassay/golden/hdf5/slabs.h"

namespace kassay::hdf5 {

inline constexpr const char* kStillOpen = "the program that writes it has not closed it";

// HDF5 is seldom built thread-safe, so every call is made under one of these. They nest.
class Lock {
 public:
  Lock();
  ~Lock();
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  std::unique_lock<std::recursive_mutex> lock_;
};

// Throws InputError with the cause of the last failed call, in one line.
[[noreturn]] void throw_error();

template <class Status>
Status checked(Status status) {
  if (status < 0) throw_error();
  return status;
}

class Handle {
 public:
  Handle() = default;
  // Takes what a call returned, and throws if that call failed.
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle();

  operator hid_t() const { return id_; }
  // Closing writes what is cached, and the destructor cannot report that this failed.
  void close();

 private:
  hid_t id_ = -1;
};

// A file access list. A reader holds a ReadLock instead, and a writer's file is its own until it is whole.
Handle access_without_locks();

// Moves one slab between a dataset and dense memory. Both take the lock.
void read_slab(hid_t dataset, hid_t memory_type, const Slabs& slabs, Index slab, void* elements);
void write_slab(hid_t dataset, hid_t memory_type, const Slabs& slabs, Index slab, const void* elements);

// Each element as text, whether it is a string, a number or a boolean; nullopt if there is no such attribute.
std::optional<std::vector<std::string>> read_attribute(hid_t object, const std::string& name);

void write_attribute(hid_t object, const std::string& name, const std::string& text);
void write_attribute(hid_t object, const std::string& name, std::int64_t number);
void write_attribute(hid_t object, const std::string& name, std::uint64_t number);
void write_attribute(hid_t object, const std::string& name, double number);
void write_attribute(hid_t object, const std::string& name, const Shape& numbers);

}  // namespace kassay::hdf5
