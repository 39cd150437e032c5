#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "kassay/golden/container.h"
#include "kassay/golden/hdf5/hdf5.h"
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

template <class Integer>
Integer parse_integer(const std::string& name, std::string_view text) {
  if (text.ends_with(".0")) text.remove_suffix(2);
  Integer number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    throw InputError(fmt::format("the attribute {} must be an integer, not '{:.80}'", name, text));
  return number;
}

template <class Integer>
Integer integer_attribute(hid_t object, const std::string& name, Integer fallback) {
  const auto text = text_attribute(object, name);
  return text ? parse_integer<Integer>(name, *text) : fallback;
}

DType float_format(hid_t type, std::size_t bytes) {
  std::size_t sign_at = 0, exponent_at = 0, exponent_bits = 0, fraction_at = 0, fraction_bits = 0;
  checked(H5Tget_fields(type, &sign_at, &exponent_at, &exponent_bits, &fraction_at, &fraction_bits));
  for (std::size_t i = 0; i < kFormats.size(); ++i) {
    const Format& format = kFormats[i];
    if (!format.is_integer() && std::cmp_equal(format.bytes, bytes) &&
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

std::optional<StoredLayout> read_layout(hid_t dataset) {
  const auto strides = hdf5::read_attribute(dataset, "strides");
  if (!strides) return std::nullopt;
  StoredLayout layout{.offset = integer_attribute<Index>(dataset, "offset", 0)};
  for (const std::string& stride : *strides)
    layout.strides.push_back(parse_integer<Index>("strides", stride));
  return layout;
}

class Hdf5Container final : public Container {
 public:
  explicit Hdf5Container(const std::string& path) {
    const Lock lock;
    if (checked(H5Fis_hdf5(path.c_str())) == 0)
      throw InputError("it is neither an HDF5 nor a safetensors file");
    file_ = Handle(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
    link_access_ = access_list(H5P_LINK_ACCESS);
    ours_ = text_attribute(file_, "format") == kFileFormat;
  }

  [[nodiscard]] FileHeader header() const override {
    const Lock lock;
    if (!ours_) return {};
    if (const Index version = integer_attribute(file_, "version", kFileVersion); version > kFileVersion) {
      throw InputError(
          fmt::format("it has format version {}, and this kassay reads up to version {}; update kassay",
                      version, kFileVersion));
    }
    return {true, integer_attribute<std::uint64_t>(file_, "seed", 0),
            integer_attribute<Index>(file_, "oracle_version", 0),
            text_attribute(file_, "convention").value_or(""),
            split(text_attribute(file_, "allow").value_or(""), ',')};
  }

  [[nodiscard]] std::vector<std::string> cases() const override {
    std::vector<std::string> paths{""};
    const auto collect = [](hid_t, const char* path, const H5L_info_t* link, void* list) -> herr_t {
      if (link->type == H5L_TYPE_HARD) static_cast<std::vector<std::string>*>(list)->emplace_back(path);
      return 0;
    };
    {
      const Lock lock;
      checked(H5Lvisit(file_, H5_INDEX_NAME, H5_ITER_NATIVE, collect, &paths));
    }
    std::erase_if(paths, [&](const std::string& path) { return !is_case(path); });
    std::ranges::sort(paths);
    return paths;
  }

  [[nodiscard]] std::optional<std::string> attribute(const std::string& id,
                                                     const std::string& name) const override {
    const Lock lock;
    return text_attribute(open_object(id), name);
  }

  [[nodiscard]] std::vector<std::string> list(const std::string& id, const std::string& folder,
                                              const Op& /*op*/) const override {
    const Lock lock;
    Handle group = open_object("");
    for (const std::string& step : split(id + "/" + folder, '/')) {
      if (step.empty()) continue;
      if (checked(H5Lexists(group, step.c_str(), link_access_)) == 0) return {};
      group = followed(H5Oopen(group, step.c_str(), link_access_));
      if (H5Iget_type(group) != H5I_GROUP) throw InputError(step + " must be a group");
    }
    std::vector<std::string> names;
    const auto collect = [](hid_t, const char* name, const H5L_info_t*, void* list) -> herr_t {
      static_cast<std::vector<std::string>*>(list)->emplace_back(name);
      return 0;
    };
    checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_INC, nullptr, collect, &names));
    return names;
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
    const Handle access = access_list(H5P_DATASET_ACCESS);
    constexpr std::size_t kSlots = 8191;
    checked(H5Pset_chunk_cache(access, kSlots, static_cast<std::size_t>(std::max(cache, array.chunk_bytes)),
                               0.0));
    dataset.close();
    const auto cached = std::make_shared<Handle>(H5Dopen2(file_, ("/" + path).c_str(), access));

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
  // A property list under which an external link, however it is reached, fails before its file is opened.
  [[nodiscard]] Handle access_list(hid_t kind) const {
    Handle list(H5Pcreate(kind));
    const auto refuse = [](const char*, const char*, const char*, const char*, unsigned*, hid_t,
                           void* met) -> herr_t {
      *static_cast<bool*>(met) = true;
      return -1;
    };
    checked(H5Pset_elink_cb(list, refuse, &met_external_link_));
    return list;
  }

  [[nodiscard]] Handle followed(hid_t opened) const {
    if (std::exchange(met_external_link_, false))
      throw InputError("an external link is not followed; copy its data into the file");
    return Handle(opened);
  }

  [[nodiscard]] Handle open_object(const std::string& path) const {
    return followed(H5Oopen(file_, ("/" + path).c_str(), link_access_));
  }

  [[nodiscard]] bool is_case(const std::string& path) const {
    const Lock lock;
    return checked(H5Aexists_by_name(file_, ("/" + path).c_str(), "op", link_access_)) > 0 &&
           H5Iget_type(open_object(path)) == H5I_GROUP;
  }

  Handle file_, link_access_;
  bool ours_ = false;
  mutable bool met_external_link_ = false;
};

}  // namespace

std::unique_ptr<Container> open_hdf5(const std::string& path) {
  return std::make_unique<Hdf5Container>(path);
}

}  // namespace kassay
