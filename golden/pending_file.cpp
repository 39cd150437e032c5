#include "kassay/golden/pending_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <random>

#include "kassay/reference/support/input_error.h"

namespace kassay {

namespace fs = std::filesystem;

PendingFile::PendingFile(const std::string& path) {
  std::error_code error;
  // Through a symbolic link, as an ordinary write goes. Absolute, since a kernel may change the folder.
  const fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  if (error) throw InputError(error.message());
  const fs::file_status old = fs::status(target, error);
  if (!target.has_filename() || (fs::exists(old) && !fs::is_regular_file(old)))
    throw InputError("it is not a file");
  path_ = target;
  temporary_ = target.parent_path() / fmt::format(".kassay-{:08x}.partial", std::random_device()());
  descriptor_ = open(temporary_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw InputError(std::strerror(errno));
}

PendingFile::~PendingFile() {
  close(descriptor_);
  unlink(temporary_.c_str());
}

double PendingFile::available_bytes() const { return static_cast<double>(fs::space(temporary_).available); }

void PendingFile::commit() {
  std::error_code none_there;
  const fs::file_status old = fs::status(path_, none_there);
  if (fs::exists(old)) fs::permissions(temporary_, old.permissions(), none_there);
  if (fsync(descriptor_) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0)
    throw InputError(std::strerror(errno));
}

}  // namespace kassay
