#include "kassay/golden/source.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "kassay/golden/container.h"
#include "kassay/golden/file_error.h"
#include "kassay/golden/flat/entries.h"

namespace kassay {
namespace {

namespace fs = std::filesystem;

enum class FileKind : std::uint8_t { Hdf5, Safetensors, Python };

FileKind form_of(const std::string& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) throw InputError(error ? error.message() : "it is not a file");
  std::ifstream stream(path, std::ios::binary);
  if (!stream) throw InputError(std::strerror(errno));
  std::string start(9, '\0');
  if (stream.read(start.data(), std::ssize(start)).gcount() == 0) throw InputError("the file is empty");
  if (start.starts_with("\x89HDF")) return FileKind::Hdf5;
  if (start.ends_with(std::string_view("\0{", 2))) return FileKind::Safetensors;
  const bool is_pickle = start[0] == '\x80' && start[1] >= 2 && start[1] <= 5;
  if (start.starts_with("PK\3\4") || start.starts_with("\x93NUMPY") || is_pickle) return FileKind::Python;
  // HDF5 allows a block of the user's own before its signature.
  return path.ends_with(".safetensors") ? FileKind::Safetensors : FileKind::Hdf5;
}

FlatEntries read_through_python(const std::string& path, const ReadOptions& options) {
  if (!options.convert) {
    throw InputError(
        "files of PyTorch and NumPy are read by the Python package: pip install it, and use the verify that "
        "it "
        "brings");
  }
  return read_safetensors(options.convert(path, options.max_tensor_bytes));
}

bool is_one_value(const FlatEntries& entries) {
  return entries.arrays.size() + entries.texts.size() == 1 &&
         (entries.arrays.contains("") || entries.texts.contains(""));
}

fs::path in_full(const std::string& path) { return fs::absolute(path).lexically_normal(); }

// Each is named by its path from the folder that they share.
std::unique_ptr<Container> open_single_values(const Source& source, const ReadOptions& options) {
  fs::path folder = in_full(source.paths.front()).parent_path();
  for (const std::string& path : source.paths) {
    while (*in_full(path).lexically_relative(folder).begin() == "..") folder = folder.parent_path();
  }
  FlatEntries all;
  for (const std::string& path : source.paths) {
    const std::string key = in_full(path).lexically_relative(folder).replace_extension();
    if (all.arrays.contains(key) || all.texts.contains(key))
      throw FileError(fmt::format("{}: another file is named {} too", path, key));
    const FlatEntries one = at_place(path, [&] { return read_through_python(path, options); });
    for (const auto& [none, array] : one.arrays) all.arrays[key] = array;
    for (const auto& [none, text] : one.texts) all.texts[key] = text;
  }
  return open_flat(std::move(all), folder.filename(), options);
}

bool any_node(const Node& node, bool (*holds)(const Node&)) {
  return holds(node) ||
         std::ranges::any_of(node.children, [&](const Node& child) { return any_node(child, holds); });
}

// Tensors that were saved under their bare names, or with no op, are found as in any flat file.
bool is_flat(const Node& root, const ReadOptions& options) {
  if (root.children.empty()) return false;
  const bool has_op = any_node(root, [](const Node& node) { return node.is_case; });
  if (any_node(root, [](const Node& node) { return node.kind == Node::Kind::Group && node.is_folder(); }))
    return !has_op && options.op != nullptr && !options.outputs_of;
  return has_op || options.op != nullptr || options.outputs_of;
}

OpenSource open_any_hdf5(const std::string& path, const ReadOptions& options) {
  const auto open = [](const std::string& file) {
    const std::shared_ptr<const Container> container = open_hdf5(file);
    header_of(*container);  // A later format may have another layout.
    return OpenSource{container, container->outline()};
  };
  try {
    return open(path);
  } catch (const NewerHdf5& error) {
    if (!options.convert)
      throw InputError(fmt::format("{}, or use the Python package with h5py", error.what()));
    try {
      return open(options.convert(path, options.max_tensor_bytes));
    } catch (const InputError& also) {
      throw InputError(fmt::format("{} (through h5py: {})", error.what(), also.what()));
    }
  }
}

void add_entries(const std::shared_ptr<const Container>& container, const Node& node, FlatEntries& entries) {
  if (node.is_unread_link()) throw InputError(fmt::format("/{}: {}", node.path, node.link_fault()));
  for (const std::string& name : node.attributes) {
    std::string& text = entries.texts[node.path.empty() ? name : node.path + "/" + name];
    try {
      text = container->attribute(node.path, name).value_or("");
    } catch (const InputError& error) {
      text = error.what();  // It shows if the attribute is needed.
    }
  }
  for (const Node& child : node.children) add_entries(container, child, entries);
  if (node.kind != Node::Kind::Array) return;
  FlatEntries::Array& array = entries.arrays[node.path];
  array.open = [container, path = node.path] { return container->open("", "", path); };
  try {
    array.elements = element_count(array.open().shape);
  } catch (const InputError&) {
    array.elements = -1;
  }
}

}  // namespace

std::string Source::name() const {
  if (paths.size() < 2) return paths.empty() ? "" : paths.front();
  return fmt::format("{} and {} more", paths.front(), paths.size() - 1);
}

std::vector<Source> sources_of(const std::vector<std::string>& paths, const ReadOptions& options) {
  std::vector<Source> sources;
  std::optional<std::size_t> singles;
  for (const std::string& path : paths) {
    const bool is_single = at_place(path, [&] {
      return form_of(path) == FileKind::Python && is_one_value(read_through_python(path, options));
    });
    if (is_single && singles) {
      sources[*singles].paths.push_back(path);
      continue;
    }
    if (is_single) singles = sources.size();
    sources.emplace_back(path);
  }
  return sources;
}

FlatEntries entries_of(const OpenSource& hdf5) {
  FlatEntries entries;
  add_entries(hdf5.container, hdf5.root, entries);
  return entries;
}

OpenSource open_source(const Source& source, const ReadOptions& options) {
  const std::string& path = source.paths.front();
  const FileKind form = form_of(path);
  FlatEntries entries;
  if (form == FileKind::Hdf5) {
    OpenSource hdf5 = open_any_hdf5(path, options);
    if (header_of(*hdf5.container).ours || !is_flat(hdf5.root, options)) return hdf5;
    entries = entries_of(hdf5);
  } else {
    entries = form == FileKind::Python ? read_through_python(path, options) : read_safetensors(path);
  }
  const std::shared_ptr<const Container> flat =
      form == FileKind::Python && is_one_value(entries)
          ? open_single_values(source, options)
          : open_flat(std::move(entries), fs::path(path).stem(), options);
  return {flat, flat->outline()};
}

FileHeader header_of(const Container& container) {
  const auto text = [&](const char* name) { return container.attribute("", name); };
  if (text("format") != kFileFormat) return {};
  if (const auto version = parse_integer<Index>("version", text("version").value_or("1"));
      version > kFileVersion) {
    throw InputError(
        fmt::format("it has format version {}, and this kassay reads up to version {}; update kassay",
                    version, kFileVersion));
  }
  return {true, parse_integer<std::uint64_t>("seed", text("seed").value_or("0")),
          parse_integer<Index>("oracle_version", text("oracle_version").value_or("0")),
          text("convention").value_or(""), split(text("allow").value_or(""), ',')};
}

}  // namespace kassay
