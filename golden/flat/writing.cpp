// Safetensors and .npz files, a slab at a time.

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "kassay/golden/flat/entries.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

using nlohmann::json;
using Write = std::function<void(std::string_view bytes)>;

class Output {
 public:
  explicit Output(const std::string& path) : stream_(path, std::ios::binary) {}

  void write(std::string_view bytes) {
    if (!(stream_ << bytes << std::flush)) throw InputError(std::strerror(errno));
  }
  void write_at(std::uint64_t offset, std::string_view bytes) {
    stream_.seekp(static_cast<std::streamoff>(offset));
    write(bytes);
    stream_.seekp(0, std::ios::end);
  }
  std::uint64_t size() { return stream_.tellp(); }

 private:
  std::ofstream stream_;
};

template <class... Numbers>
std::string packed(Numbers... numbers) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  return bytes;
}

// A kernel's message need not be UTF-8.
std::string dumped(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

void copy_elements(const StoredArray& array, const Write& write, const std::function<void()>& tick) {
  const Slabs slabs(array.shape);
  for (Index slab = 0; slab < slabs.count(); ++slab) {
    std::string bytes((slabs.span(slab).end - slabs.span(slab).begin) * array.bytes, '\0');
    array.read(slabs, slab, reinterpret_cast<std::byte*>(bytes.data()));
    write(bytes);
    tick();
  }
}

char kind_of(const StoredArray& array) {
  return array.kind == StoredArray::Kind::Float ? 'f' : array.kind == StoredArray::Kind::Signed ? 'i' : 'u';
}

// Most readers refuse a whole file that has a fnuz type, so those stay bits.
std::string safetensors_type(const StoredArray& array) {
  static const std::map<std::string, std::string> kNames{
      {"bf16", "BF16"}, {"e4m3fn", "F8_E4M3"}, {"e5m2", "F8_E5M2"}};
  if (kNames.contains(array.dtype)) return kNames.at(array.dtype);
  return fmt::format("{}{}", static_cast<char>(std::toupper(kind_of(array))), 8 * array.bytes);
}

// A zip file with no compression, and 64-bit sizes throughout.
class Npz {
 public:
  explicit Npz(const std::string& path) : output_(path) {}

  void add(const std::string& key, const std::string& type, const Shape& shape,
           const std::function<void(const Write&)>& elements) {
    const std::string name = key + ".npy";
    const std::uint64_t start = output_.size();
    std::uint64_t size = 0;
    std::uint32_t crc = 0;
    const auto description = [&](std::uint16_t extra_bytes) {
      constexpr std::uint16_t kUtf8 = 0x800, kStored = 0, kMidnight = 0, kFirstDay = 33;
      return packed(kVersion, kUtf8, kStored, kMidnight, kFirstDay, crc, kSeeExtra, kSeeExtra,
                    static_cast<std::uint16_t>(name.size()), extra_bytes);
    };
    const auto local = [&] {
      return "PK\3\4" + description(20) + name + packed(kZip64, std::uint16_t{16}, size, size);
    };
    output_.write(local());
    const Write write = [&](std::string_view bytes) {
      crc = crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
      size += bytes.size();
      output_.write(bytes);
    };
    write(npy_header(type, shape));
    elements(write);
    output_.write_at(start, local());
    directory_ += "PK\1\2" + packed(kVersion) + description(28) + std::string(10, '\0') + packed(kSeeExtra) +
                  name + packed(kZip64, std::uint16_t{24}, size, size, start);
    ++members_;
  }

  void finish() {
    const std::uint64_t start = output_.size(), size = directory_.size();
    constexpr std::uint32_t kDisk = 0, kDisks = 1;
    output_.write(
        directory_ + "PK\6\6" +
        packed(std::uint64_t{44}, kVersion, kVersion, kDisk, kDisk, members_, members_, size, start) +
        "PK\6\7" + packed(kDisk, start + size, kDisks) + "PK\5\6" +
        packed(kDisk, kSeeExtra, kSeeExtra, kSeeExtra, std::uint16_t{0}));
  }

 private:
  static constexpr std::uint16_t kVersion = 45, kZip64 = 1;
  static constexpr std::uint32_t kSeeExtra = 0xFFFFFFFF;

  static std::string npy_header(const std::string& type, const Shape& shape) {
    std::string extents;
    for (const Index extent : shape) extents += fmt::format("{},", extent);
    std::string text =
        fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({})}}", type, extents);
    text += std::string(63 - (text.size() + 10) % 64, ' ') + "\n";
    return "\x93NUMPY" + packed(std::uint16_t{1}, static_cast<std::uint16_t>(text.size())) + text;
  }

  Output output_;
  std::string directory_;
  std::uint64_t members_ = 0;
};

template <class Number>
std::optional<std::string> bytes_of_number(const std::string& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(packed(number))
                                                                  : std::nullopt;
}

// NumPy's type, and the bytes.
std::pair<std::string, std::string> as_scalar(const std::string& text) {
  if (const auto bytes = bytes_of_number<std::int64_t>(text)) return {"i8", *bytes};
  if (const auto bytes = bytes_of_number<double>(text)) return {"f8", *bytes};
  std::u32string wide = std::filesystem::path(json::parse(dumped(text)).get<std::string>()).u32string();
  wide.resize(std::max<std::size_t>(wide.size(), 1));
  return {fmt::format("U{}", wide.size()),
          std::string(reinterpret_cast<const char*>(wide.data()), 4 * wide.size())};
}

}  // namespace

void write_safetensors(const FlatEntries& entries, const std::string& path,
                       const std::function<void()>& tick) {
  json header{{"__metadata__", entries.texts}};
  // The widest come first, so that each is aligned.
  std::multimap<int, std::string, std::greater<>> order;
  for (const auto& [key, entry] : entries.arrays) {
    const StoredArray array = entry.open();
    const std::string type = safetensors_type(array);
    header[key] = {{"dtype", type}, {"shape", array.shape}};
    if (type.front() != 'U') header["__metadata__"].erase(key + "/dtype");
    order.emplace(array.bytes, key);
  }
  Index offset = 0;
  for (const auto& [width, key] : order) {
    const Index begin = std::exchange(offset, offset + entries.arrays.at(key).elements * width);
    header[key]["data_offsets"] = {begin, offset};
  }
  std::string text = dumped(header);
  text.resize(ceil_div(std::ssize(text), 8) * 8, ' ');
  if (text.size() > kLargestHeader)
    throw InputError("its header would be over 64 MiB; write fewer cases, or HDF5");

  Output output(path);
  output.write(packed(std::uint64_t{text.size()}) + text);
  for (const auto& [width, key] : order)
    copy_elements(
        entries.arrays.at(key).open(), [&](std::string_view bytes) { output.write(bytes); }, tick);
}

void write_npz(const FlatEntries& entries, const std::string& path, const std::function<void()>& tick) {
  Npz npz(path);
  std::map<std::string, std::string> texts = entries.texts;
  for (const auto& [key, entry] : entries.arrays) {
    const StoredArray array = entry.open();
    if (kind_of(array) != 'u') texts.erase(key + "/dtype");
    npz.add(key, fmt::format("{}{}", kind_of(array), array.bytes), array.shape,
            [&](const Write& write) { copy_elements(array, write, tick); });
  }
  for (const auto& [key, text] : texts) {
    const auto scalar = as_scalar(text);
    npz.add(key, scalar.first, {}, [&](const Write& write) { write(scalar.second); });
  }
  npz.finish();
}

}  // namespace kassay
