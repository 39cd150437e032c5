// What libraries call the choices of a word parameter.
#pragma once

#include <string_view>

namespace kassay {

// Also ignores case, hyphens and underscores.
bool means(std::string_view word, std::string_view choice);

}  // namespace kassay
