#include "kassay/harness/files/paths.h"

#include <sys/stat.h>

#include <system_error>

namespace kassay {

namespace fs = std::filesystem;

FileIdentity identity_of_file(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) == 0) return {status.st_dev, status.st_ino, ""};
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  return {0, 0, error ? path : resolved};
}

bool is_stream(const fs::path& path) {
  std::error_code unknown;
  const fs::path folder = path.parent_path();
  return path == "-" || folder == "/dev" || folder == "/dev/fd" || folder == "/proc/self/fd" ||
         fs::is_other(path, unknown);
}

}  // namespace kassay
