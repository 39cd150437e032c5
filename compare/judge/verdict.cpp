#include "kassay/compare/judge/verdict.h"

#include "kassay/reference/support/text.h"

namespace kassay {

Index Verdict::judged() const {
  Index count = 0;
  for (const OutputFigures& output : outputs) count += output.judged;
  return count;
}

bool Verdict::weak() const { return std::ranges::any_of(outputs, &OutputFigures::weak); }

std::string Verdict::reason() const {
  std::vector<std::string> lines;
  lines.reserve(findings.size());
  for (const Finding& finding : findings) lines.push_back(finding.test + ": " + finding.message);
  return join(lines, "\n");
}

std::vector<std::string> common_conventions(const std::vector<std::string>& a,
                                            const std::vector<std::string>& b) {
  std::vector<std::string> common;
  for (const std::string& left : a) {
    for (const std::string& right : b) {
      std::vector<std::string> parts = split(left, '+');
      const std::vector<std::string> more = split(right, '+');
      if (parts.front() != more.front()) continue;
      for (const std::string& part : more) {
        if (!contains(parts, part)) parts.push_back(part);
      }
      std::sort(parts.begin() + 1, parts.end());
      common.push_back(join(parts, "+"));
    }
  }
  return common;
}

}  // namespace kassay
