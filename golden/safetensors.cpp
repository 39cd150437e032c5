// A safetensors file is one case: eight bytes of length, a JSON header, and little-endian data.

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <mutex>
#include <nlohmann/json.hpp>

#include "kassay/golden/container.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

using nlohmann::json;

constexpr std::uint64_t kLargestHeader = std::uint64_t{16} << 20;
constexpr std::size_t kMostAxes = 32;  // as in HDF5

class SharedFile {
 public:
  explicit SharedFile(const std::string& path) : stream_(path, std::ios::binary) {}

  void read(std::uint64_t offset, std::uint64_t size, void* bytes) {
    const std::scoped_lock lock(mutex_);
    stream_.seekg(static_cast<std::streamoff>(offset));
    if (!stream_.read(static_cast<char*>(bytes), static_cast<std::streamsize>(size)))
      throw InputError("the file is truncated");
  }

 private:
  std::mutex mutex_;
  std::ifstream stream_;
};

void describe_elements(const std::string& name, StoredArray& array) {
  for (const int bytes : {1, 2, 4, 8}) {
    if (name != fmt::format("I{}", 8 * bytes) && name != fmt::format("U{}", 8 * bytes)) continue;
    array.kind = name.front() == 'I' ? StoredArray::Kind::Signed : StoredArray::Kind::Unsigned;
    array.bytes = bytes;
    return;
  }
  array.format = parse_dtype(name);
  array.kind = format_of(array.format).is_integer() ? StoredArray::Kind::Signed : StoredArray::Kind::Float;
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

class Safetensors final : public Container {
 public:
  explicit Safetensors(const std::string& path)
      : file_(std::make_shared<SharedFile>(path)), id_(std::filesystem::path(path).stem()) {
    std::uint64_t length = 0;
    file_->read(0, sizeof length, &length);
    if (length > kLargestHeader)
      throw InputError(
          fmt::format("it is no safetensors file, or its header of {} bytes is over 16 MiB", length));
    std::string text(length, '\0');
    file_->read(sizeof length, length, text.data());
    header_ = json::parse(text, nullptr, false);
    if (!header_.is_object()) throw InputError("the file is corrupt: its header is not a JSON object");
    data_begin_ = sizeof length + length;
    data_size_ = static_cast<Index>(std::filesystem::file_size(path) - data_begin_);
  }

  [[nodiscard]] FileHeader header() const override { return {}; }
  [[nodiscard]] std::vector<std::string> cases() const override { return {id_}; }

  [[nodiscard]] std::optional<std::string> attribute(const std::string& /*id*/,
                                                     const std::string& name) const override {
    const auto metadata = header_.find("__metadata__");
    if (metadata == header_.end() || !metadata->contains(name)) return std::nullopt;
    const json& value = metadata->at(name);
    if (value.is_structured()) throw InputError(fmt::format("the metadata {} must be text", name));
    return value.is_string() ? value.get<std::string>() : value.dump();
  }

  // Tensors that the op does not know are passed over, unless their names put them in the folder.
  [[nodiscard]] std::vector<std::string> list(const std::string& /*id*/, const std::string& folder,
                                              const Op& op) const override {
    if (folder != "inputs" && folder != "outputs") return {};
    std::vector<std::string> names;
    for (const auto& entry : header_.items()) {
      const std::string& key = entry.key();
      if (key.starts_with(folder + "/") || key.starts_with(folder + ".")) {
        names.push_back(key.substr(folder.size() + 1));
      } else if (find_named(folder == "inputs" ? op.inputs : op.outputs, key) != nullptr) {
        names.push_back(key);
      }
    }
    return names;
  }

  [[nodiscard]] StoredArray open(const std::string& id, const std::string& folder,
                                 const std::string& name) const override {
    const json& entry = find_entry(folder, name);
    if (!entry.contains("dtype") || !entry.at("dtype").is_string())
      throw InputError("its header gives no dtype");
    StoredArray array{.shape = counts_in(entry, "shape"),
                      .dtype = attribute(id, "dtype." + name).value_or("")};
    describe_elements(entry.at("dtype").get<std::string>(), array);

    const Shape offsets = counts_in(entry, "data_offsets");
    const Index bytes = element_count(array.shape) * array.bytes;
    if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
      throw InputError(fmt::format("its data_offsets {} do not hold the {} bytes of shape {}",
                                   format_shape(offsets), bytes, format_shape(array.shape)));
    }
    if (offsets[1] > data_size_)
      throw InputError(
          fmt::format("the file is truncated: it has {} of {} bytes of data", data_size_, offsets[1]));
    array.read = [file = file_, begin = data_begin_ + offsets[0], width = array.bytes](
                     const Slabs& slabs, Index slab, std::byte* elements) {
      const Span span = slabs.span(slab);
      file->read(begin + span.begin * width, (span.end - span.begin) * width, elements);
    };
    return array;
  }

 private:
  [[nodiscard]] const json& find_entry(const std::string& folder, const std::string& name) const {
    std::vector<std::string> keys{name, folder + "/" + name, folder + "." + name};
    std::erase_if(keys, [&](const std::string& key) { return !header_.contains(key); });
    if (keys.size() > 1) throw InputError(fmt::format("the file has both {} and {}", keys[0], keys[1]));
    return header_.at(keys.at(0));
  }

  std::shared_ptr<SharedFile> file_;
  std::string id_;
  json header_;
  std::uint64_t data_begin_ = 0;
  Index data_size_ = 0;
};

}  // namespace

std::unique_ptr<Container> open_safetensors(const std::string& path) {
  return std::make_unique<Safetensors>(path);
}

}  // namespace kassay
