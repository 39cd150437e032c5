#include "kassay/golden/hdf5/hdf5.h"

#include <fmt/core.h>

#include <atomic>
#include <cstring>

#include "kassay/golden/container.h"
#include "kassay/golden/hdf5/activity.h"
#include "kassay/reference/support/input_error.h"

namespace kassay::hdf5 {
namespace {

constexpr std::size_t kLargestAttribute = std::size_t{1} << 20;  // bytes

std::recursive_mutex library_mutex;
thread_local int lock_depth = 0;
std::uint64_t uses = 0;
std::atomic<std::uint64_t>* shown_use = nullptr;

// The text between `before` and the next `after`; empty if there is none.
std::string between(const std::string& text, const std::string& before, char after) {
  const std::size_t found = text.find(before);
  if (found == std::string::npos) return "";
  const std::size_t begin = found + before.size();
  return text.substr(begin, text.find(after, begin) - begin);
}

struct Selection {
  Handle file, memory;
};

Selection select(hid_t dataset, const Slabs& slabs, Index slab) {
  const Slabs::Box box = slabs.box(slab);
  const std::vector<hsize_t> start(box.start.begin(), box.start.end());
  const std::vector<hsize_t> count(box.count.begin(), box.count.end());
  // With the same shape on both sides HDF5 copies runs; otherwise it maps element by element.
  Selection selection{Handle(H5Dget_space(dataset)),
                      Handle(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr))};
  if (!count.empty())
    checked(
        H5Sselect_hyperslab(selection.file, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
  return selection;
}

std::vector<std::string> read_strings(hid_t attribute, hid_t type, std::size_t count) {
  std::vector<std::string> texts;
  if (checked(H5Tis_variable_str(type)) > 0) {
    std::vector<char*> pointers(count);
    checked(H5Aread(attribute, Handle(H5Tget_native_type(type, H5T_DIR_DEFAULT)), pointers.data()));
    for (char* pointer : pointers) {
      texts.emplace_back(pointer == nullptr ? "" : pointer);
      H5free_memory(pointer);
    }
  } else {
    const std::size_t size = H5Tget_size(type);
    std::string all(count * size, '\0');
    checked(H5Aread(attribute, type, all.data()));
    for (std::size_t i = 0; i < count; ++i) texts.emplace_back(&all[i * size], strnlen(&all[i * size], size));
  }
  // Fortran and MATLAB pad with spaces.
  for (std::string& text : texts) text.erase(text.find_last_not_of(' ') + 1);
  return texts;
}

template <class Number>
std::vector<std::string> read_numbers(hid_t attribute, hid_t memory_type, std::size_t count) {
  std::vector<Number> numbers(count);
  checked(H5Aread(attribute, memory_type, numbers.data()));
  std::vector<std::string> texts;
  for (const Number number : numbers) texts.push_back(fmt::format("{}", number));
  return texts;
}

void write(hid_t object, const std::string& name, hid_t type, hid_t space, const void* data) {
  const Handle attribute(H5Acreate2(object, name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT));
  checked(H5Awrite(attribute, type, data));
}

void write_scalar(hid_t object, const std::string& name, hid_t type, const void* data) {
  write(object, name, type, Handle(H5Screate(H5S_SCALAR)), data);
}

}  // namespace

void show_activity_in(std::atomic<std::uint64_t>& use) { shown_use = &use; }

Lock::Lock() : lock_(library_mutex) {
  if (lock_depth++ > 0) return;
  // Its exit handler crashes on a file that could not be closed, as on a full disk.
  if (uses == 0) H5dont_atexit();
  ++uses;
  if (shown_use != nullptr) *shown_use = uses;
  // A thread-safe build keeps this setting by thread.
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Lock::~Lock() {
  if (--lock_depth == 0 && shown_use != nullptr) *shown_use = 0;
}

void throw_error() {
  std::string innermost;
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &innermost);
  const std::string system_error = between(innermost, "error message = '", '\'');
  if (innermost.starts_with("file is already open")) throw InputError(kStillOpen);
  if (innermost.starts_with("unable to lock"))
    throw InputError(fmt::format("HDF5_USE_FILE_LOCKING asks for a lock, which failed: {}", system_error));
  if (!system_error.empty()) throw InputError(system_error);
  if (innermost.starts_with("truncated file")) {
    throw InputError(fmt::format("the file is truncated: it has {} of {} bytes",
                                 between(innermost, "eof = ", ','),
                                 between(innermost, "stored_eof = ", ' ')));
  }
  if (innermost.starts_with("bad") && innermost.find("version") != std::string::npos) {
    throw NewerHdf5(fmt::format(
        "this kassay's HDF5 {}.{}.{} is too old for it ({}): save it without libver=\"latest\"",
        H5_VERS_MAJOR, H5_VERS_MINOR, H5_VERS_RELEASE, innermost.substr(0, innermost.find('\n'))));
  }
  throw InputError(
      fmt::format("the file is corrupt or unreadable ({})", innermost.substr(0, innermost.find('\n'))));
}

Handle::~Handle() {
  if (id_ < 0) return;
  const Lock lock;
  H5Idec_ref(id_);
}

void Handle::close() {
  const Lock lock;
  checked(H5Idec_ref(std::exchange(id_, -1)));
}

Handle access_without_locks() {
  const Lock lock;
  Handle access(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_file_locking(access, false, true));
  return access;
}

void read_slab(hid_t dataset, hid_t memory_type, const Slabs& slabs, Index slab, void* elements) {
  const Lock lock;
  const Selection selection = select(dataset, slabs, slab);
  checked(H5Dread(dataset, memory_type, selection.memory, selection.file, H5P_DEFAULT, elements));
}

void write_slab(hid_t dataset, hid_t memory_type, const Slabs& slabs, Index slab, const void* elements) {
  const Lock lock;
  const Selection selection = select(dataset, slabs, slab);
  checked(H5Dwrite(dataset, memory_type, selection.memory, selection.file, H5P_DEFAULT, elements));
}

std::optional<std::vector<std::string>> read_attribute(hid_t object, const std::string& name) {
  const Lock lock;
  if (checked(H5Aexists(object, name.c_str())) == 0) return std::nullopt;
  const Handle attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT));
  const Handle type(H5Aget_type(attribute));
  const auto count =
      static_cast<std::size_t>(checked(H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute)))));
  const std::size_t size = H5Tget_size(type);
  if (count == 0 || size == 0) return std::vector<std::string>();
  if (count > kLargestAttribute / size) throw InputError(fmt::format("the attribute {} is over 1 MiB", name));

  const H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_STRING || kind == H5T_OPAQUE) return read_strings(attribute, type, count);
  // An f32 prints as the shortest text that gives it back: 1e-5, as its author wrote it.
  if (kind == H5T_FLOAT && size == 4) return read_numbers<float>(attribute, H5T_NATIVE_FLOAT, count);
  if (kind == H5T_FLOAT) return read_numbers<double>(attribute, H5T_NATIVE_DOUBLE, count);
  if (kind == H5T_INTEGER && H5Tget_sign(type) == H5T_SGN_NONE)
    return read_numbers<std::uint64_t>(attribute, H5T_NATIVE_UINT64, count);
  if (kind == H5T_INTEGER || kind == H5T_ENUM)
    return read_numbers<std::int64_t>(attribute, H5T_NATIVE_INT64, count);
  throw InputError(fmt::format("the attribute {} must be text or a number", name));
}

void write_attribute(hid_t object, const std::string& name, const std::string& text) {
  const Lock lock;
  const Handle type(H5Tcopy(H5T_C_S1));
  checked(H5Tset_size(type, H5T_VARIABLE));
  checked(H5Tset_cset(type, H5T_CSET_UTF8));
  const char* characters = text.c_str();
  write_scalar(object, name, type, &characters);
}

void write_attribute(hid_t object, const std::string& name, std::int64_t number) {
  const Lock lock;
  write_scalar(object, name, H5T_STD_I64LE, &number);
}

void write_attribute(hid_t object, const std::string& name, std::uint64_t number) {
  const Lock lock;
  write_scalar(object, name, H5T_STD_U64LE, &number);
}

void write_attribute(hid_t object, const std::string& name, double number) {
  const Lock lock;
  write_scalar(object, name, H5T_IEEE_F64LE, &number);
}

void write_attribute(hid_t object, const std::string& name, const Shape& numbers) {
  const Lock lock;
  const hsize_t count = numbers.size();
  write(object, name, H5T_STD_I64LE, Handle(H5Screate_simple(1, &count, nullptr)), numbers.data());
}

}  // namespace kassay::hdf5
