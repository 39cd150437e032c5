#include "kassay/compare/report/xml.h"

#include <utility>
#include <vector>

#include "kassay/compare/report/json.h"
#include "kassay/compare/report_text.h"
#include "kassay/reference/support/text.h"

namespace kassay {

std::string escape_xml(std::string_view text) {
  std::vector<std::string> lines = split(text, '\n');
  for (std::string& line : lines) line = printable(line);
  std::string safe = as_utf8(join(lines, "\n"));
  // The last two are not characters to XML.
  for (const auto& [from, to] : {std::pair<std::string_view, std::string_view>{"&", "&amp;"},
                                 {"<", "&lt;"},
                                 {">", "&gt;"},
                                 {"\"", "&quot;"},
                                 {"'", "&#39;"},
                                 {"\uFFFE", "\uFFFD"},
                                 {"\uFFFF", "\uFFFD"}}) {
    for (std::size_t at = safe.find(from); at != std::string::npos; at = safe.find(from, at + to.size()))
      safe.replace(at, from.size(), to);
  }
  return safe;
}

}  // namespace kassay
