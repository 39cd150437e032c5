#include "kassay/harness/files/text_file.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "kassay/golden/pending_file.h"
#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const char* verb, const fs::path& path, int error) {
  throw InputError(fmt::format("cannot {} {}: {}", verb, path.string(), std::strerror(error)));
}

// A device or a pipe cannot be replaced.
bool is_stream(const fs::path& path) { return fs::exists(path) && !fs::is_regular_file(path); }

}  // namespace

std::string read_text_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || fs::is_directory(path)) fail("read", path, file ? EISDIR : errno);
  std::ostringstream text;
  text << file.rdbuf();
  return std::move(text).str();
}

void check_writable(const fs::path& path) {
  if (path == "-") return;
  if (fs::is_directory(path)) fail("write", path, EISDIR);
  if (access((is_stream(path) ? path : fs::absolute(path).parent_path()).c_str(), W_OK) != 0)
    fail("write", path, errno);
}

void write_text_file(const fs::path& path, std::string_view text) {
  if (path == "-") return fmt::print("{}", text);
  const auto write = [text](const fs::path& to) {
    std::ofstream file(to, std::ios::binary);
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
