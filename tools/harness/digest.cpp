#include "kassay/harness/digest.h"

#include <fmt/core.h>
#include <zlib.h>

#include "kassay/reference/core/parallel.h"

namespace kassay {
namespace {

std::string format_digest(uLong crc) { return fmt::format("crc32:{:08x}", crc); }

}  // namespace

std::string digest_of(std::string_view bytes) {
  return format_digest(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string digest_of(const Tensor& tensor, const Spans& spans) {
  constexpr Index kPiece = Index{1} << 17;
  struct Piece {
    Index first, count;
    uLong crc = 0;
  };
  std::vector<Piece> pieces;
  for (const Span& span : spans) {
    for (Index first = span.begin; first < span.end; first += kPiece)
      pieces.push_back({first, std::min(kPiece, span.end - first)});
  }
  const Index width = bytes_of(tensor.dtype());
  parallel_for(std::ssize(pieces), [&](Index i) {
    std::vector<std::byte> bits(pieces[i].count * width);
    tensor.read_bits(pieces[i].first, pieces[i].count, bits.data());
    pieces[i].crc = crc32_z(0, reinterpret_cast<const Bytef*>(bits.data()), bits.size());
  });
  uLong crc = 0;
  for (const Piece& piece : pieces) crc = crc32_combine(crc, piece.crc, piece.count * width);
  return format_digest(crc);
}

void add_digests(const Problem& problem, const TensorMap& outputs, CaseResult& result) {
  for (OutputFigures& output : result.verdict.outputs) {
    const auto tensor = outputs.find(output.name);
    if (tensor != outputs.end()) output.digest = digest_of(tensor->second, problem.live(output.name));
  }
}

}  // namespace kassay
