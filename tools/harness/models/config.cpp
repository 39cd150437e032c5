#include "kassay/harness/models/config.h"

#include <fmt/core.h>

#include <cmath>

#include "kassay/compare/report/json.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/json_limits.h"

namespace kassay {
namespace {

using Json = nlohmann::json;

constexpr Index kLargestSize = Index{1} << 20;
constexpr const char* kHugeNumber = "1.0e+308";

}  // namespace

Config Config::parse(std::string text) {
  text = without_byte_order_mark(text);
  // Python writes an infinity as a bare word, which is no JSON. Mamba-2's configs have one.
  constexpr std::string_view kBare = "Infinity";
  for (auto at = text.find(kBare); at != std::string::npos; at = text.find(kBare, at))
    text.replace(at, kBare.size(), kHugeNumber);
  require_json_within_limits(text);
  try {
    const Json whole = Json::parse(text);
    if (!whole.is_object()) throw InputError("it is no JSON object");
    return {whole, ""};
  } catch (const Json::exception& error) {
    throw InputError(fmt::format("it is no JSON: {:.200}", error.what()));
  }
}

Config::Config(const Json& fields, std::string prefix) : prefix_(std::move(prefix)) {
  for (const auto& item : fields.items()) {
    if (!item.value().is_null()) fields_[item.key()] = item.value();
  }
}

bool Config::has(const std::string& field) const { return fields_.contains(field); }

void Config::reject(const std::string& field, const std::string& wanted) const {
  if (!has(field)) throw InputError(name_of(field) + " is missing");
  throw InputError(fmt::format("{} must be {}, not {:.60}", name_of(field), wanted, fields_[field].dump()));
}

Config Config::part(const std::string& field) const {
  if (has(field) && !fields_[field].is_structured()) reject(field, "an object or a list");
  return {has(field) ? fields_[field] : Json::object(), name_of(field) + "."};
}

std::vector<Config> Config::parts() const {
  std::vector<Config> all;
  for (const auto& item : fields_.items()) all.push_back(part(item.key()));
  return all;
}

Config Config::with_defaults(const char* json) const {
  Json merged = Json::parse(json);
  merged.update(fields_);
  return {merged, prefix_};
}

Index Config::size(const std::string& field, Index least) const {
  const double value = has(field) && fields_[field].is_number() ? fields_[field].get<double>() : -1;
  if (!(value >= static_cast<double>(least) && value <= kLargestSize) || value != std::floor(value))
    reject(field, fmt::format("a whole number from {} to {}", least, kLargestSize));
  return static_cast<Index>(value);
}

double Config::number_or(const std::string& field, double fallback) const {
  if (!has(field)) return fallback;
  // Newer versions of transformers spell an infinity so.
  if (fields_[field] == Json{{"__float__", kHugeNumber}}) return std::stod(kHugeNumber);
  if (!fields_[field].is_number() || fields_[field] < 0) reject(field, "a number that is not negative");
  return fields_[field].get<double>();
}

std::string Config::word_or(const std::string& field, const std::string& fallback) const {
  if (has(field) && !fields_[field].is_string()) reject(field, "a string");
  return fields_.value(field, fallback).substr(0, 100);
}

bool Config::flag(const std::string& field) const { return has(field) && fields_[field] != false; }

}  // namespace kassay
