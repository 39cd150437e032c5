#include "kassay/harness/files/text_file.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <fstream>

#include "kassay/golden/pending_file.h"
#include "kassay/harness/files/paths.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const char* verb, const fs::path& path, int error) {
  throw InputError(fmt::format("cannot {} {}: {}", verb, path.string(), std::strerror(error)));
}

}  // namespace

std::string read_text_file(const fs::path& path, std::size_t most_bytes) {
  std::ifstream file(path, std::ios::binary);
  if (!file || fs::is_directory(path)) fail("read", path, file ? EISDIR : errno);
  const auto require_within_limit = [&](std::uintmax_t bytes) {
    if (bytes <= most_bytes) return;
    throw InputError(fmt::format("{} is over the limit of {}", path.string(),
                                 format_bytes(static_cast<double>(most_bytes))));
  };
  if (fs::is_regular_file(path)) require_within_limit(fs::file_size(path));
  std::string text, block(1 << 16, '\0');
  while (file.read(block.data(), std::ssize(block)).gcount() > 0) {
    require_within_limit(text.size() + file.gcount());  // A pipe has no size to ask for.
    text.append(block, 0, file.gcount());
  }
  return text;
}

void check_writable(const fs::path& path) {
  if (path == "-") return;
  if (fs::is_directory(path)) fail("write", path, EISDIR);
  if (access((is_stream(path) ? path : fs::absolute(path).parent_path()).c_str(), W_OK) != 0)
    fail("write", path, errno);
}

void write_text_file(const fs::path& path, std::string_view text) {
  if (path == "-") {
    if (std::fwrite(text.data(), 1, text.size(), stdout) < text.size() || std::fflush(stdout) != 0)
      fail("write", "standard output", errno);
    return;
  }
  const auto write = [text](const fs::path& to) {
    std::ofstream file(to, std::ios::binary | std::ios::app);
    file << text;
    file.close();
    if (!file) throw InputError(std::strerror(errno));
  };
  try {
    if (is_stream(path)) return write(path);
    PendingFile pending(path);
    write(pending.temporary_path());
    pending.commit();
  } catch (const InputError& error) {
    throw InputError(fmt::format("cannot write {}: {}", path.string(), error.what()));
  }
}

}  // namespace kassay
