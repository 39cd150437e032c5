#pragma once

#include <string>

#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {

// An InputError that already names its file. It stays one line, whatever text it quotes from the file.
struct FileError : InputError {
  explicit FileError(const std::string& message) : InputError(join(split(message, '\n'), "\\x0a")) {}
};

// "run.h5: case layer3/norm"
inline std::string place_of(const std::string& path, const std::string& id) {
  return path + ": case " + (id.empty() ? "/" : id);
}

// Calls body(), and puts `place` before the message of an InputError that has none.
template <class Body>
decltype(auto) at_place(const std::string& place, Body body) {
  try {
    return body();
  } catch (const FileError&) {
    throw;
  } catch (const InputError& error) {
    throw FileError(place + ": " + error.what());
  }
}

}  // namespace kassay
