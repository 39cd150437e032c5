#include "kassay/golden/stored_dtype.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "kassay/reference/formats/codec.h"
#include "kassay/reference/formats/pairs.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

using Kind = StoredArray::Kind;
using By = Reading::By;

bool holds_integers(const StoredArray& array) {
  return array.kind == Kind::Signed || array.kind == Kind::Unsigned;
}

std::string storage_name(const StoredArray& array) {
  if (array.kind == Kind::Float) return name_of(array.format);
  if (array.kind == Kind::Opaque) return fmt::format("an opaque {}-byte type", array.bytes);
  return fmt::format("{}int{}", array.kind == Kind::Unsigned ? "u" : "", 8 * array.bytes);
}

// As written by attrs["dtype"] = str(array.dtype), which adds nothing: "torch.int64", "uint16", "I64".
bool repeats_storage(const StoredArray& array) {
  if (!holds_integers(array)) return false;
  std::string bare = array.dtype.substr(array.dtype.rfind('.') + 1);
  std::ranges::transform(bare, bare.begin(), [](unsigned char c) { return std::tolower(c); });
  const std::string name = storage_name(array);
  return bare == name || bare == fmt::format("{}{}", name.front(), 8 * array.bytes) ||
         (bare == "long" && name == "int64");
}

// The dtype of a tensor that can have no other.
std::optional<DType> only_dtype(const TensorDeclaration* declaration) {
  if (declaration == nullptr || declaration->dtypes.size() != 1) return std::nullopt;
  return find_dtype(declaration->dtypes.front());
}

// Bytes, where the tensor has just one dtype of that width.
std::optional<DType> only_byte_dtype(const Op& op, const TensorDeclaration& declaration) {
  std::vector<DType> dtypes;
  for (const std::string& name : declaration.dtypes) {
    const DTypeSlot* slot = find_named(op.slots, name);
    const std::vector<DType> allowed = slot != nullptr ? slot->allowed : std::vector{parse_dtype(name)};
    dtypes.insert(dtypes.end(), allowed.begin(), allowed.end());
  }
  std::erase_if(dtypes, [](DType dtype) { return bytes_of(dtype) != 1; });
  return dtypes.size() == 1 ? std::optional(dtypes.front()) : std::nullopt;
}

DType unstated_dtype(const StoredArray& array, const TensorDeclaration* declaration) {
  const std::optional<DType> only = only_dtype(declaration);
  const bool takes_i64 = declaration == nullptr || contains(declaration->dtypes, "i64");
  if (takes_i64 && holds_integers(array) && array.bytes == 8) return DType::I64;
  const bool is_index = declaration != nullptr && (only == DType::I32 || takes_i64);
  if (is_index && array.kind != Kind::Opaque) return DType::I32;
  // No op takes f64, but NumPy and Python give it by default.
  if (array.kind == Kind::Float) return array.format == DType::F64 && only ? *only : array.format;
  if (array.kind == Kind::Opaque && array.bytes == 2) return DType::BF16;
  if (array.kind == Kind::Signed && array.bytes == 1) return DType::I8;
  if (holds_integers(array) && array.bytes >= 4) return DType::I32;
  const char* choices = array.bytes == 1
                            ? "\"e4m3fn\", \"e4m3fnuz\", \"e5m2\", \"e5m2fnuz\", \"i8\", \"e2m1\" or \"e8m0\""
                        : array.bytes == 2 ? "\"bf16\" or \"f16\""
                                           : "\"f32\" or \"i32\"";
  throw InputError(fmt::format(
      "it is stored as {}, which is ambiguous; add the attribute dtype = {}{}", storage_name(array), choices,
      declaration == nullptr ? "" : ", or give --set dtype." + declaration->name + "=DTYPE"));
}

std::vector<double> values_of(const StoredArray& array, const std::vector<std::byte>& elements) {
  std::vector<double> values(elements.size() / array.bytes);
  if (array.kind == Kind::Float) {
    decode(array.format, elements.data(), values);
    return values;
  }
  const int spare_bits = 64 - 8 * array.bytes;
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint64_t code = 0;
    std::memcpy(&code, &elements[i * array.bytes], array.bytes);
    const std::int64_t with_sign = static_cast<std::int64_t>(code << spare_bits) >> spare_bits;
    values[i] = array.kind == Kind::Signed ? static_cast<double>(with_sign) : static_cast<double>(code);
  }
  return values;
}

}  // namespace

Reading choose_reading(const StoredArray& array, const Op& op, const TensorDeclaration* declaration) {
  const bool stated = !array.dtype.empty() && !repeats_storage(array) &&
                      !(array.kind == Kind::Float && find_dtype(array.dtype) == array.format);
  const bool is_bytes = array.kind == Kind::Unsigned && array.bytes == 1 && declaration != nullptr;
  const std::optional<DType> only = is_bytes ? only_byte_dtype(op, *declaration) : std::nullopt;
  const DType dtype = stated ? parse_dtype(array.dtype) : only ? *only : unstated_dtype(array, declaration);
  const bool same_width = bytes_of(dtype) == array.bytes;
  if (array.kind == Kind::Float ? array.format == dtype : same_width) {
    // NumPy saves ml_dtypes' float4 as opaque bytes, one element in each.
    return {dtype, By::Bits, is_paired(dtype) && array.kind != Kind::Opaque};
  }
  // A Python float given for an f32 scalar is rounded on its way to the kernel, too.
  if (array.kind == Kind::Float && dtype == DType::F32 && array.shape.empty())
    return {dtype, By::RoundedValue};
  const bool integer = format_of(dtype).is_integer();
  if (array.kind == Kind::Float ? integer || !same_width : integer && holds_integers(array))
    return {dtype, By::ExactValue};
  throw InputError(
      fmt::format("it is stored as {0} with dtype {1}, which is ambiguous; save the bits of {1} as "
                  "uint{2}, or its values as f32",
                  storage_name(array), name_of(dtype), 8 * bytes_of(dtype)));
}

std::string as_text(const StoredArray& array) {
  const Slabs slabs(array.shape);
  if (slabs.count() != 1 || array.chunk_bytes > 0x1p24) throw InputError("it is too large for a parameter");
  std::vector<std::byte> elements(element_count(array.shape) * array.bytes);
  array.read(slabs, 0, elements.data());
  StoredArray typed = array;
  if (array.kind == Kind::Opaque) typed = {Kind::Float, array.bytes, unstated_dtype(array, nullptr)};
  std::vector<std::string> texts;
  // An f32 prints as the shortest text that gives it back: 1e-5, as its author wrote it.
  const bool is_f32 = array.kind == Kind::Float && array.format == DType::F32;
  for (const double value : values_of(typed, elements))
    texts.push_back(is_f32 ? fmt::format("{}", static_cast<float>(value)) : fmt::format("{}", value));
  return join(texts, "+");
}

std::vector<std::byte> read_as(const StoredArray& array, Reading reading, const Slabs& slabs, Index slab) {
  const Span span = slabs.span(slab);
  std::vector<std::byte> elements((span.end - span.begin) * array.bytes);
  array.read(slabs, slab, elements.data());
  if (reading.by == By::Bits) return elements;

  const std::vector<double> values = values_of(array, elements);
  const Rounder round(reading.dtype);
  const bool has_nan = format_of(reading.dtype).has_nan();
  const double least = reading.dtype == DType::E8M0 ? format_of(DType::E8M0).min_normal : -kInfinity;
  const auto fits = [&](double value) {
    return (round(value) == value && value >= least) || (has_nan && std::isnan(value));
  };
  const auto misfit = reading.by == By::ExactValue ? std::ranges::find_if_not(values, fits) : values.end();
  if (misfit != values.end()) {
    throw InputError(fmt::format("element {} is {}, which does not fit {} exactly",
                                 format_shape(unflatten(span.begin + (misfit - values.begin()), array.shape)),
                                 *misfit, name_of(reading.dtype)));
  }
  std::vector<std::byte> bits(values.size() * bytes_of(reading.dtype));
  encode(reading.dtype, values, bits.data());
  return bits;
}

}  // namespace kassay
