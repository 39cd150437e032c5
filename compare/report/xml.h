#pragma once

#include <string>
#include <string_view>

namespace kassay {

// Text for an element or a quoted attribute, in XML or HTML. Line feeds stay; other controls are spelt out.
std::string escape_xml(std::string_view text);

}  // namespace kassay
