// The names in a flat file: parts between dots and slashes.
#pragma once

#include <string>
#include <string_view>

namespace kassay::keys {

inline constexpr const char* kSeparators = "./";

// "layers.3" and "x" of "layers.3.x"
inline std::string prefix_of(const std::string& key) {
  const std::size_t at = key.find_last_of(kSeparators);
  return at == std::string::npos ? "" : key.substr(0, at);
}
inline std::string last_of(const std::string& key) { return key.substr(key.find_last_of(kSeparators) + 1); }

// "inputs.x" of "layers.3.inputs.x"
inline std::string past(const std::string& prefix, const std::string& key) {
  return prefix.empty() ? key : key.substr(prefix.size() + 1);
}

inline bool ends_with_parts(std::string_view key, std::string_view end) {
  return key == end || (key.ends_with(end) && key.find_first_of(kSeparators, key.size() - end.size() - 1) ==
                                                  key.size() - end.size() - 1);
}

inline bool is_in_folder(const std::string& key) {
  const std::string folder = last_of(prefix_of(key));
  return folder == "inputs" || folder == "outputs";
}

// "layers.3" of "layers.3.x" and of "layers.3.inputs.x"
inline std::string owner_of(const std::string& key) {
  return prefix_of(is_in_folder(key) ? prefix_of(key) : key);
}

// A golden file's bounds, or what a capture's author expected.
inline bool is_expected(const std::string& key) {
  for (std::string prefix = prefix_of(key); !prefix.empty(); prefix = prefix_of(prefix)) {
    if (last_of(prefix) == "expected") return true;
  }
  return false;
}

}  // namespace kassay::keys
