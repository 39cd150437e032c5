#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "kassay/golden/container.h"
#include "kassay/golden/hdf5/hdf5.h"
#include "kassay/golden/hdf5/links.h"
#include "kassay/golden/hdf5/lzf.h"
#include "kassay/golden/hdf5/read_lock.h"
#include "kassay/reference/formats/pairs.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

using hdf5::checked;
using hdf5::Handle;
using hdf5::Lock;

constexpr double kLargestChunkCache = 0x1p27;  // bytes, for one dataset

std::optional<std::string> text_attribute(hid_t object, const std::string& name) {
  const auto elements = hdf5::read_attribute(object, name);
  return elements ? std::optional(join(*elements, "+")) : std::nullopt;
}

DType float_format(hid_t type, std::size_t bytes) {
  std::size_t sign_at = 0, exponent_at = 0, exponent_bits = 0, fraction_at = 0, fraction_bits = 0;
  checked(H5Tget_fields(type, &sign_at, &exponent_at, &exponent_bits, &fraction_at, &fraction_bits));
  for (std::size_t i = 0; i < kFormats.size(); ++i) {
    const Format& format = kFormats[i];
    if (!format.is_integer() && !is_paired(static_cast<DType>(i)) && std::cmp_equal(format.bytes, bytes) &&
        std::cmp_equal(format.fraction_bits, fraction_bits) &&
        std::cmp_equal(1 - std::ilogb(format.min_normal), H5Tget_ebias(type))) {
      return static_cast<DType>(i);
    }
  }
  throw InputError("its floating-point type is not one of kassay's");
}

void describe_elements(hid_t type, StoredArray& array) {
  const H5T_class_t kind = H5Tget_class(type);
  const std::size_t bytes = H5Tget_size(type);
  if (!contains(std::array{H5T_INTEGER, H5T_FLOAT, H5T_OPAQUE}, kind) || !std::has_single_bit(bytes) ||
      bytes > 8)
    throw InputError("its elements must be integers, floats or opaque, of 1, 2, 4 or 8 bytes");
  array.bytes = static_cast<int>(bytes);
  if (kind == H5T_INTEGER) {
    array.kind = H5Tget_sign(type) == H5T_SGN_NONE ? StoredArray::Kind::Unsigned : StoredArray::Kind::Signed;
  } else if (kind == H5T_FLOAT) {
    array.kind = StoredArray::Kind::Float;
    array.format = float_format(type, bytes);
  }
}

Shape shape_of(hid_t dataset) {
  const Handle space(H5Dget_space(dataset));
  if (H5Sget_simple_extent_type(space) == H5S_NULL) throw InputError("it has no shape");
  std::vector<hsize_t> extents(checked(H5Sget_simple_extent_ndims(space)));
  checked(H5Sget_simple_extent_dims(space, extents.data(), nullptr));
  return {extents.begin(), extents.end()};
}

void require_data_inside(hid_t creation) {
  if (H5Pget_layout(creation) == H5D_VIRTUAL || checked(H5Pget_external_count(creation)) > 0)
    throw InputError(
        "its data is in external or virtual storage, which is not followed; copy it into the file");
  for (int i = 0; i < checked(H5Pget_nfilters(creation)); ++i) {
    std::array<char, 40> name{};
    const H5Z_filter_t filter = checked(
        H5Pget_filter2(creation, i, nullptr, nullptr, nullptr, name.size() - 1, name.data(), nullptr));
    if (H5Zfilter_avail(filter) > 0) continue;
    throw InputError(fmt::format(
        "it needs the HDF5 filter {} ({}), which is not installed; save it with gzip", filter, name.data()));
  }
}

// Empty if the dataset is not chunked.
Shape chunk_shape(hid_t creation, std::size_t rank) {
  if (H5Pget_layout(creation) != H5D_CHUNKED) return {};
  std::vector<hsize_t> extents(rank);
  checked(H5Pget_chunk(creation, static_cast<int>(rank), extents.data()));
  return {extents.begin(), extents.end()};
}

// Reading in flat order comes back to a chunk until it has passed all the chunks beside it.
double elements_in_use(const Shape& shape, const Shape& chunk) {
  double elements = 1;
  for (std::size_t axis = 0; axis < chunk.size(); ++axis) {
    const Index extent = std::max<Index>(chunk[axis], 1);
    elements *= static_cast<double>(elements == 1 ? extent : (shape[axis] / extent + 1) * extent);
  }
  return elements;
}

// HDF5 gives a chunk its room when something is first written to it.
double unwritten_share(hid_t dataset, const Shape& shape, const Shape& chunk) {
  const Lock lock;
  if (element_count(shape) == 0) return 0;
  if (chunk.empty()) return H5Dget_storage_size(dataset) == 0 ? 1 : 0;
  double chunks = 1;
  for (std::size_t axis = 0; axis < chunk.size(); ++axis)
    chunks *= std::ceil(static_cast<double>(shape[axis]) / static_cast<double>(chunk[axis]));
  hsize_t written = 0;
  checked(H5Dget_num_chunks(dataset, Handle(H5Dget_space(dataset)), &written));
  return 1 - static_cast<double>(written) / chunks;
}

std::optional<StoredLayout> read_layout(hid_t dataset) {
  const auto strides = text_attribute(dataset, "strides");
  if (!strides) return std::nullopt;
  return parse_layout(*strides, text_attribute(dataset, "offset").value_or("0"));
}

class Hdf5Container final : public Container {
 public:
  Hdf5Container(const std::string& path, bool with_expected)
      : read_lock_(path), with_expected_(with_expected) {
    const Lock lock;
    checked(hdf5::register_lzf());
    if (checked(H5Fis_hdf5(path.c_str())) == 0)
      throw InputError("it is neither HDF5 nor safetensors, nor a file of NumPy or PyTorch");
    file_ = Handle(H5Fopen(path.c_str(), H5F_ACC_RDONLY, hdf5::access_without_locks()));
    ours_ = text_attribute(file_, "format") == kFileFormat;
  }

  [[nodiscard]] Node outline() const override { return links_.outline(file_, ours_ && !with_expected_); }

  [[nodiscard]] std::optional<std::string> attribute(const std::string& path,
                                                     const std::string& name) const override {
    return text_attribute(open_object(path), name);
  }

  [[nodiscard]] std::vector<std::string> list(const std::string& id, const std::string& folder,
                                              const Op& /*op*/) const override {
    const Lock lock;
    Handle group = open_object("");
    for (const std::string& step : split(id + "/" + folder, '/')) {
      if (step.empty()) continue;
      if (!links_.exists(group, step)) return {};
      try {
        group = links_.open(group, step);
      } catch (const InputError& error) {
        throw InputError(step + ": " + error.what());
      }
      if (H5Iget_type(group) != H5I_GROUP) throw InputError(step + " must be a group");
    }
    return hdf5::link_names(group);
  }

  [[nodiscard]] StoredArray open(const std::string& id, const std::string& folder,
                                 const std::string& name) const override {
    const Lock lock;
    const std::string path = fmt::format("{}/{}/{}", id, folder, name);
    Handle dataset = open_object(path);
    if (H5Iget_type(dataset) != H5I_DATASET) throw InputError("it must be a dataset");
    const Handle creation(H5Dget_create_plist(dataset));
    require_data_inside(creation);

    StoredArray array{.shape = shape_of(dataset), .dtype = text_attribute(dataset, "dtype").value_or("")};
    element_count(array.shape);
    if (ours_) array.layout = read_layout(dataset);
    const auto type = std::make_shared<Handle>(H5Dget_type(dataset));
    describe_elements(*type, array);
    const Shape chunk = chunk_shape(creation, array.shape.size());
    array.chunk_bytes = static_cast<double>(element_count(chunk) * array.bytes);

    // The cache is set when a dataset is first opened. It holds one chunk at the least.
    const double cache = std::min(elements_in_use(array.shape, chunk) * array.bytes, kLargestChunkCache);
    const Handle access = links_.access_list(H5P_DATASET_ACCESS);
    constexpr std::size_t kSlots = 8191;
    checked(H5Pset_chunk_cache(access, kSlots, static_cast<std::size_t>(std::max(cache, array.chunk_bytes)),
                               0.0));
    dataset.close();
    const auto cached = std::make_shared<Handle>(H5Dopen2(file_, ("/" + path).c_str(), access));
    array.unwritten_share = [cached, shape = array.shape, chunk] {
      return unwritten_share(*cached, shape, chunk);
    };

    // Read as stored: HDF5's conversions are slow, and do not keep every NaN.
    const bool swapped = array.kind != StoredArray::Kind::Opaque && H5Tget_order(*type) == H5T_ORDER_BE;
    array.read = [cached, type, swapped, bytes = array.bytes](const Slabs& slabs, Index slab,
                                                              std::byte* elements) {
      hdf5::read_slab(*cached, *type, slabs, slab, elements);
      const Span span = slabs.span(slab);
      for (Index i = 0; swapped && i < span.end - span.begin; ++i)
        std::reverse(elements + i * bytes, elements + (i + 1) * bytes);
    };
    return array;
  }

 private:
  [[nodiscard]] Handle open_object(const std::string& path) const { return links_.open(file_, "/" + path); }

  hdf5::ReadLock read_lock_;
  hdf5::Links links_;
  Handle file_;
  bool with_expected_, ours_ = false;
};

}  // namespace

std::unique_ptr<Container> open_hdf5(const std::string& path, bool with_expected) {
  return std::make_unique<Hdf5Container>(path, with_expected);
}

}  // namespace kassay
