#include "kassay/harness/text_file.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "kassay/reference/core/input_error.h"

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
  const bool replace = !is_stream(path);
  const fs::path target = replace ? fs::weakly_canonical(path) : path;
  const fs::path written = replace ? fs::path(fmt::format("{}.{}.tmp", target.string(), getpid())) : path;
  std::ofstream file(written, std::ios::binary);
  file << text;
  file.close();
  if (file && (!replace || std::rename(written.c_str(), target.c_str()) == 0)) return;
  const int error = errno;
  if (replace) std::remove(written.c_str());
  fail("write", path, error);
}

}  // namespace kassay
