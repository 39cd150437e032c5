#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace kassay {

// All three throw InputError that names the file.
std::string read_text_file(const std::filesystem::path& path, std::size_t most_bytes);
// The file is whole, old or new, whenever the program stops. "-" is standard output.
void write_text_file(const std::filesystem::path& path, std::string_view text);
// So that a wrong path shows before a run, not after it.
void check_writable(const std::filesystem::path& path);

}  // namespace kassay
