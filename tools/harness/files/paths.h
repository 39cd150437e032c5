// What a path stands for.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <tuple>

namespace kassay {

// Equal for all names of one file, through any link, and whether it exists yet or not.
using FileIdentity = std::tuple<std::uint64_t, std::uint64_t, std::string>;
FileIdentity identity_of_file(const std::filesystem::path& path);

// Standard output as "-", a device, a pipe, or a descriptor of this process: it is written to, not replaced.
bool is_stream(const std::filesystem::path& path);

}  // namespace kassay
