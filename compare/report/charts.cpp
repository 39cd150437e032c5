#include "kassay/compare/report/charts.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace kassay::html {
namespace {

// The plot area, inside margins for the labels.
constexpr double kLeft = 52, kTop = 10, kWidth = 420, kHeight = 130;

struct Tick {
  int bin;
  const char* label;
};
constexpr std::array kErrorTicks{Tick{0, "0"}, Tick{kLegalBins / 2, "0.5"}, Tick{kLegalBins, "1"},
                                 Tick{kLegalBins + 4, "256"}, Tick{kErrorBins, "∞"}};

std::string label(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, text);
}
std::string label_below(double share, const std::string& text) {
  return label(kLeft + share * kWidth, kTop + kHeight + 14, "middle", text);
}
std::string label_beside(double share, const std::string& text) {
  return label(kLeft - 6, kTop + (1 - share) * kHeight + 4, "end", text);
}

std::string box(const std::string& kind, double x, double y, double width, double height) {
  return fmt::format(R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"/>)", kind,
                     kLeft + x, kTop + y, width, height);
}

std::string chart(const char* kind, const char* description, const std::string& body, const char* across) {
  return fmt::format(R"(<svg class="{}" role="img" aria-label="{}" viewBox="0 0 490 175">{}{}{}</svg>)", kind,
                     description, body, box("frame", 0, 0, kWidth, kHeight),
                     label(kLeft + kWidth / 2, kTop + kHeight + 29, "middle", across));
}

const char* class_of(char cell) {
  constexpr std::array kWrong{"wrong1", "wrong2", "wrong3", "wrong4"};
  if (cell >= '1' && cell <= '4') return kWrong[cell - '1'];
  return cell == 'u' ? "unwritten" : cell == '.' ? "right" : "unjudged";
}

}  // namespace

std::string draw_map(const ErrorPicture& picture) {
  std::string body;
  const double height = kHeight / static_cast<double>(picture.map.size());
  for (std::size_t row = 0; row < picture.map.size(); ++row) {
    const std::string& cells = picture.map[row];
    const double width = kWidth / static_cast<double>(cells.size());
    for (std::size_t begin = 0, end = 0; begin < cells.size(); begin = end) {
      end = std::min(cells.find_first_not_of(cells[begin], begin), cells.size());
      // A little larger than the cell, so that no seam shows.
      body +=
          box(class_of(cells[begin]), static_cast<double>(begin) * width, static_cast<double>(row) * height,
              static_cast<double>(end - begin) * width + 0.2, height + 0.2);
    }
  }
  body += label_below(0, "0") + label_below(1, std::to_string(picture.columns)) + label_beside(1, "0") +
          label_beside(0, std::to_string(picture.rows));
  return chart("map", "Where the wrong elements lie", body, "last axis (the other axes run down)");
}

std::string draw_histogram(const std::vector<Index>& histogram) {
  if (std::ssize(histogram) != kErrorBins) return "";
  // One element is a bar one decade high.
  const auto decades = [](Index count) {
    return std::log10(static_cast<double>(std::max<Index>(count, 1))) + 1;
  };
  const double top = std::max(std::ceil(decades(std::ranges::max(histogram))), 2.0);
  constexpr double kBar = kWidth / kErrorBins;
  std::string body = box("beyond", kLegalBins * kBar, 0, kWidth - kLegalBins * kBar, kHeight);
  for (int bin = 0; bin < kErrorBins; ++bin) {
    const double height = decades(histogram[bin]) / top * kHeight;
    if (histogram[bin] > 0)
      body += box(bin < kLegalBins ? "legal" : "wrong4", bin * kBar + 1, kHeight - height, kBar - 2, height);
  }
  for (const Tick& tick : kErrorTicks) body += label_below(1.0 * tick.bin / kErrorBins, tick.label);
  body += label_beside(1 / top, "1") + label_beside(1, fmt::format("1e{}", top - 1));
  return chart("histogram", "Elements by error over bound", body, "error / bound (elements on a log scale)");
}

std::string draw_curves(const std::vector<std::string>& curves) {
  std::string body = box("beyond", 0, 0, kWidth, kHeight * (kErrorBins - kLegalBins) / kErrorBins);
  for (std::size_t series = 0; series < curves.size(); ++series) {
    std::string path;
    char move = 'M';
    for (int step = 0; step < std::min<Index>(kCurveSteps, std::ssize(curves[series])); ++step) {
      const int bin = curves[series][step] - 'A';
      const bool seen = bin >= 0 && bin < kErrorBins;
      if (seen) {
        path += fmt::format("{}{:.1f} {:.1f}h{:.1f}", move, kLeft + step * kWidth / kCurveSteps,
                            kTop + kHeight * (1 - (bin + 0.5) / kErrorBins), kWidth / kCurveSteps);
      }
      move = seen ? 'L' : 'M';
    }
    body += fmt::format(R"(<path class="series{}" d="{}"/>)", series, path);
  }
  for (const Tick& tick : kErrorTicks) body += label_beside(1.0 * tick.bin / kErrorBins, tick.label);
  for (const double share : {0.0, 0.25, 0.5, 0.75, 1.0}) {
    const char* beyond = share == 0 ? "≤" : share == 1 ? "≥" : "";
    body += label_below(share, fmt::format("{}{}", beyond, (2 * share - 1) * kCurveReach));
  }
  return chart("curve", "Worst error over bound against the input", body,
               "input (the worst error / bound at each)");
}

}  // namespace kassay::html
