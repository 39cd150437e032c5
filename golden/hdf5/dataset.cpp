#include "kassay/golden/hdf5/dataset.h"

#include "kassay/reference/formats/codec.h"
#include "kassay/reference/support/text.h"

namespace kassay::hdf5 {
namespace {

Handle half_type() {
  Handle type(H5Tcopy(H5T_IEEE_F32LE));
  checked(H5Tset_fields(type, 15, 10, 5, 0, 10));
  checked(H5Tset_size(type, 2));
  checked(H5Tset_ebias(type, 15));
  return type;
}

Handle stored_type(DType dtype) {
  switch (dtype) {
    case DType::F64:
      return Handle(H5Tcopy(H5T_IEEE_F64LE));
    case DType::F32:
      return Handle(H5Tcopy(H5T_IEEE_F32LE));
    case DType::F16:
      return half_type();
    case DType::BF16:
      return Handle(H5Tcopy(H5T_STD_U16LE));
    case DType::I32:
      return Handle(H5Tcopy(H5T_STD_I32LE));
    case DType::I64:
      return Handle(H5Tcopy(H5T_STD_I64LE));
    case DType::I8:
      return Handle(H5Tcopy(H5T_STD_I8LE));
    default:
      return Handle(H5Tcopy(H5T_STD_U8LE));
  }
}

Handle untimed(hid_t kind) {
  Handle list(H5Pcreate(kind));
  checked(H5Pset_obj_track_times(list, false));
  return list;
}

}  // namespace

Handle create_file(const std::string& path) {
  const Lock lock;
  const Handle access = access_without_locks();
  // The first version in which all metadata, chunk indices too, has checksums.
  checked(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));
  // Chunks are written whole and once. Without a cache, a write that fails says so at once.
  checked(H5Pset_cache(access, 0, 1, 0, 0));
  return Handle(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, untimed(H5P_FILE_CREATE), access));
}

Handle require_group(hid_t parent, const std::string& path) {
  const Lock lock;
  Handle group(H5Gopen2(parent, ".", H5P_DEFAULT));
  for (const std::string& step : split(path, '/')) {
    if (step.empty() || step == ".") continue;  // An id may start with a file's path.
    const char* name = step.c_str();
    group = Handle(checked(H5Lexists(group, name, H5P_DEFAULT)) > 0
                       ? H5Gopen2(group, name, H5P_DEFAULT)
                       : H5Gcreate2(group, name, H5P_DEFAULT, untimed(H5P_GROUP_CREATE), H5P_DEFAULT));
  }
  return group;
}

Dataset::Dataset(hid_t group, const std::string& name, const TensorType& type, double fill)
    : slabs_(type.shape) {
  const Lock lock;
  type_ = stored_type(type.dtype);
  const int rank = static_cast<int>(type.shape.size());
  const Handle creation = untimed(H5P_DATASET_CREATE);
  const std::uint64_t fill_bits = encode(type.dtype, fill);
  checked(H5Pset_fill_value(creation, type_, &fill_bits));
  if (slabs_.count() > 0) {
    const Shape first = slabs_.box(0).count;
    checked(H5Pset_chunk(creation, rank, std::vector<hsize_t>(first.begin(), first.end()).data()));
    checked(H5Pset_shuffle(creation));
    checked(H5Pset_deflate(creation, 1));
    checked(H5Pset_fletcher32(creation));
  }
  const std::vector<hsize_t> extents(type.shape.begin(), type.shape.end());
  const Handle space(H5Screate_simple(rank, extents.data(), nullptr));
  dataset_ = Handle(H5Dcreate2(group, name.c_str(), type_, space, H5P_DEFAULT, creation, H5P_DEFAULT));
  write_attribute(dataset_, "dtype", name_of(type.dtype));
}

}  // namespace kassay::hdf5
