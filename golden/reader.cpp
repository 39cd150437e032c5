#include "kassay/golden/reader.h"

#include <fmt/core.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "kassay/golden/container.h"
#include "kassay/golden/file_error.h"
#include "kassay/golden/hdf5/slab_cache.h"
#include "kassay/golden/stored_dtype.h"
#include "kassay/reference/catalogue.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

std::unique_ptr<Container> open_container(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error))
    throw InputError(error ? error.message() : "it is not a file");
  std::ifstream stream(path, std::ios::binary);
  if (!stream) throw InputError(std::strerror(errno));
  std::string start(9, '\0');
  if (stream.read(start.data(), std::ssize(start)).gcount() == 0) throw InputError("the file is empty");
  if (start.starts_with("\x89HDF")) return open_hdf5(path);
  if (start.starts_with("PK\3\4") || start.starts_with("\x93NUMPY"))
    throw InputError("it was saved by PyTorch or NumPy; save it as HDF5 or safetensors");
  // HDF5 allows a block of the user's own before its signature.
  const bool safetensors = start.ends_with(std::string_view("\0{", 2)) || path.ends_with(".safetensors");
  return safetensors ? open_safetensors(path) : open_hdf5(path);
}

}  // namespace

CaseReader::CaseReader(const std::string& path, ReadOptions options)
    : path_(path), options_(std::move(options)), cache_(std::make_shared<SlabCache>()) {
  at_place(path_, [&] {
    container_ = open_container(path_);
    header_ = container_->header();
  });
}

std::vector<std::string> CaseReader::ids() const {
  return at_place(path_, [&] {
    std::vector<std::string> ids = container_->cases();
    if (ids.empty()) {
      throw InputError("it has no cases: no group has the attribute op (external links are not followed)");
    }
    return ids;
  });
}

const Op& CaseReader::op_of(const std::string& id) const {
  return at_place(place_of(path_, id), [&]() -> const Op& {
    if (const auto name = container_->attribute(id, "op")) return find_op(*name);
    if (options_.op == nullptr) throw InputError("the file does not name its op; give --op NAME");
    return *options_.op;
  });
}

StoredCase CaseReader::read(const std::string& id) const {
  const Op& op = op_of(id);
  StoredCase stored{id, place_of(path_, id), &op};
  at_place(stored.place, [&] {
    for (const Knob& knob : op.parameters) {
      const auto text = options_.overrides.has(knob.name) ? options_.overrides.word(knob.name)
                                                          : container_->attribute(id, knob.name);
      if (text) stored.parameters.set(knob.name, canonical_value(knob, *text));
    }
    if (header_.ours) {
      stored.tags = split(container_->attribute(id, "tags").value_or(""), ',');
      stored.convention = container_->attribute(id, "convention").value_or("");
      stored.run_settings = container_->attribute(id, "run_settings").value_or("");
    }
    stored.inputs = read_folder(id, "inputs", op, op.inputs, stored.layouts);
    stored.outputs = read_folder(id, "outputs", op, op.outputs, stored.layouts);
  });
  return stored;
}

TensorMap CaseReader::read_outputs(const std::string& id, const Op& op) const {
  StoredLayouts unused;
  return at_place(place_of(path_, id), [&] { return read_folder(id, "outputs", op, op.outputs, unused); });
}

StoredExpectations CaseReader::read_expectations(const std::string& id) const {
  const Op& op = op_of(id);
  StoredExpectations expected;
  StoredLayouts unused;
  at_place(place_of(path_, id), [&] {
    for (const std::string& name : container_->list(id, "expected", op)) {
      if (find_named(op.outputs, name) == nullptr)
        throw_unknown(op.name + " output", name, names_of(op.outputs));
      expected[name] = read_folder(id, "expected/" + name, op, {}, unused);
    }
  });
  return expected;
}

void CaseReader::require_within_limit(const std::string& what, double bytes) const {
  if (bytes <= options_.max_tensor_bytes) return;
  throw InputError(fmt::format("{} is {}, and the limit is {}; --max-size raises it", what,
                               format_bytes(bytes), format_bytes(options_.max_tensor_bytes)));
}

TensorMap CaseReader::read_folder(const std::string& id, const std::string& folder, const Op& op,
                                  const std::vector<TensorDeclaration>& declarations,
                                  StoredLayouts& layouts) const {
  TensorMap tensors;
  for (const std::string& name : container_->list(id, folder, op)) {
    const TensorDeclaration* declaration = find_named(declarations, name);
    // Passing over a misspelt optional tensor would change the verdict.
    if (declaration == nullptr && !declarations.empty())
      throw_unknown(fmt::format("name in the {} of {}:", folder, op.name), name, names_of(declarations));
    const std::string place = fmt::format("{}: {}/{}", place_of(path_, id), folder, name);
    at_place(place, [&] {
      StoredArray array = container_->open(id, folder, name);
      require_within_limit("shape " + format_shape(array.shape),
                           static_cast<double>(element_count(array.shape) * array.bytes));
      require_within_limit("a chunk", array.chunk_bytes);
      if (options_.overrides.has("dtype." + name)) array.dtype = options_.overrides.word("dtype." + name);
      if (array.layout) layouts[name] = *array.layout;
      const Reading reading = choose_reading(array, declaration);
      tensors[name] = cache_->tensor(
          {reading.dtype, array.shape},
          [place, array, reading, progress = options_.progress](const Slabs& slabs, Index slab) {
            auto bits = at_place(place, [&] { return read_as(array, reading, slabs, slab); });
            if (progress) progress(static_cast<double>(bits.size()));
            return bits;
          });
    });
  }
  return tensors;
}

TensorTypeMap expected_types(const StoredExpectations& expected) {
  TensorTypeMap types;
  for (const auto& [name, parts] : expected) {
    if (parts.contains("value")) types[name] = parts.at("value").type();
  }
  return types;
}

}  // namespace kassay
