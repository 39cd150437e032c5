// A file that is written under another name and takes its own only when it is whole.
#pragma once

#include <string>

namespace kassay {

class PendingFile {
 public:
  // Throws InputError if nothing can be written there.
  explicit PendingFile(const std::string& path);
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile();

  [[nodiscard]] const std::string& temporary_path() const { return temporary_; }
  [[nodiscard]] double available_bytes() const;
  void commit();

 private:
  std::string path_, temporary_;
  int descriptor_ = -1;
};

}  // namespace kassay
