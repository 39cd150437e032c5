// A safetensors file: eight bytes of length, a JSON header, and little-endian data.

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "kassay/golden/flat/entries.h"
#include "kassay/reference/formats/pairs.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/json_limits.h"

namespace kassay {
namespace {

using nlohmann::json;

constexpr std::size_t kMostAxes = 32;  // as in HDF5

// Threads and forked workers read it at once, so it keeps no position.
class SharedFile {
 public:
  explicit SharedFile(const std::string& path) : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) throw InputError(std::strerror(errno));
  }
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile() { close(descriptor_); }

  void read(Index offset, Index size, void* bytes) const {
    const ssize_t got = pread(descriptor_, bytes, size, offset);
    if (got != size) throw InputError(got < 0 ? std::strerror(errno) : "the file is truncated");
  }

 private:
  int descriptor_;
};

// The Python package's copies also have V8 and V16, as which NumPy saves fp8 and bf16.
void describe_elements(const std::string& name, StoredArray& array) {
  using Kind = StoredArray::Kind;
  for (const int bytes : {1, 2, 4, 8}) {
    for (const auto& [letter, kind] :
         {std::pair('I', Kind::Signed), {'U', Kind::Unsigned}, {'V', Kind::Opaque}}) {
      if ((name == "BOOL" ? "U8" : name) != fmt::format("{}{}", letter, 8 * bytes)) continue;
      array.kind = kind;
      array.bytes = bytes;
      return;
    }
  }
  if (name == "F4") {  // Its shape counts elements, not pairs.
    require_whole_pairs("its shape", {DType::E2M1, array.shape});
    array.shape.back() /= 2;
  }
  array.format = name == "F4" ? DType::E2M1 : parse_dtype(name);
  array.kind = format_of(array.format).is_integer() ? Kind::Signed : Kind::Float;
  array.bytes = bytes_of(array.format);
}

Shape counts_in(const json& entry, const char* field) {
  const auto is_count = [](const json& number) {
    return number.is_number_unsigned() && std::in_range<Index>(number.get<std::uint64_t>());
  };
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array() || list->size() > kMostAxes ||
      !std::all_of(list->begin(), list->end(), is_count)) {
    throw InputError(fmt::format("its {} must be a short list of whole numbers", field));
  }
  return list->get<Shape>();
}

struct Data {
  std::string path;
  Index begin, size;
};

// Only an array that is opened holds the file open.
FlatEntries::Array describe_array(const json& entry, const Data& data) {
  if (entry.contains("unreadable") && entry.at("unreadable").is_string())
    throw InputError(entry.at("unreadable").get<std::string>());
  if (!entry.contains("dtype") || !entry.at("dtype").is_string())
    throw InputError("its header gives no dtype");
  StoredArray array{.shape = counts_in(entry, "shape")};
  describe_elements(entry.at("dtype").get<std::string>(), array);

  const Shape offsets = counts_in(entry, "data_offsets");
  const Index bytes = element_count(array.shape) * array.bytes;
  if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
    throw InputError(fmt::format("its data_offsets {} do not hold the {} bytes of shape {}",
                                 format_shape(offsets), bytes, format_shape(array.shape)));
  }
  return {element_count(array.shape), [array, data, offsets] {
            if (offsets[1] > data.size)
              throw InputError(
                  fmt::format("the file is truncated: it has {} of {} bytes of data", data.size, offsets[1]));
            StoredArray opened = array;
            opened.read = [file = std::make_shared<SharedFile>(data.path), begin = data.begin + offsets[0],
                           width = array.bytes](const Slabs& slabs, Index slab, std::byte* elements) {
              const Span span = slabs.span(slab);
              file->read(begin + span.begin * width, (span.end - span.begin) * width, elements);
            };
            return opened;
          }};
}

}  // namespace

FlatEntries read_safetensors(const std::string& path) {
  const SharedFile file(path);
  std::uint64_t length = 0;
  file.read(0, sizeof length, &length);
  if (length > kLargestHeader)
    throw InputError(fmt::format("its header of {} bytes is past the limit of 64 MiB, or is none", length));
  std::string text(length, '\0');
  file.read(sizeof length, std::ssize(text), text.data());
  require_json_within_limits(text);
  const json header = json::parse(text, nullptr, false);
  if (!header.is_object()) throw InputError("the file is corrupt: its header is not a JSON object");
  const Index begin = Index{sizeof length} + std::ssize(text);
  // A kernel may change the folder.
  const Data data{std::filesystem::absolute(path), begin,
                  static_cast<Index>(std::filesystem::file_size(path)) - begin};

  FlatEntries entries;
  for (const auto& item : header.items()) {
    const json& entry = item.value();
    if (item.key() == "__metadata__") {
      if (!entry.is_object()) continue;
      for (const auto& note : entry.items())
        entries.texts[note.key()] =
            note.value().is_string() ? note.value().get<std::string>() : note.value().dump();
      continue;
    }
    try {
      entries.arrays[item.key()] = describe_array(entry, data);
    } catch (const InputError& error) {
      entries.arrays[item.key()].open = [why = std::string(error.what())]() -> StoredArray {
        throw InputError(why);
      };
    }
  }
  return entries;
}

}  // namespace kassay
