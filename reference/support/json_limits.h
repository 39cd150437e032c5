#pragma once

#include <string_view>

namespace kassay {

// Throws InputError for JSON that nests more than 64 deep or holds more than 20 million values. Copying such
// a document overflows the stack, or parsing it fills the memory.
void require_json_within_limits(std::string_view text);

}  // namespace kassay
