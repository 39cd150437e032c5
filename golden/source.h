// What is read as one file of cases, in whatever format.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "kassay/golden/read_options.h"

namespace kassay {

// One file, or several that hold a tensor each.
struct Source {
  Source() = default;
  Source(std::string path) : paths{std::move(path)} {}  // NOLINT(google-explicit-constructor)

  // "x.npy and 2 more"
  [[nodiscard]] std::string name() const;

  std::vector<std::string> paths;
};

// Joins the files of single tensors, at the place of the first. Throws FileError.
std::vector<Source> sources_of(const std::vector<std::string>& paths, const ReadOptions& options);

}  // namespace kassay
