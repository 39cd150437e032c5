#include "kassay/harness/call/digest.h"

#include <fmt/core.h>
#include <zlib.h>

#include "kassay/reference/support/parallel.h"

namespace kassay {
namespace {

std::string format_digest(uLong crc) { return fmt::format("crc32:{:08x}", crc); }

}  // namespace

std::string digest_of(std::string_view bytes) {
  return format_digest(crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string digest_of(const Tensor& tensor, const Spans& spans) {
  const Spans pieces = cut_up(spans, Index{1} << 17);
  const Index width = bytes_of(tensor.dtype());
  const auto bytes_in = [&](Index i) { return (pieces[i].end - pieces[i].begin) * width; };
  std::vector<uLong> crcs(pieces.size());
  parallel_for(std::ssize(pieces), [&](Index i) {
    std::vector<std::byte> bits(bytes_in(i));
    tensor.read_bits(pieces[i].begin, pieces[i].end - pieces[i].begin, bits.data());
    crcs[i] = crc32_z(0, reinterpret_cast<const Bytef*>(bits.data()), bits.size());
  });
  uLong crc = 0;
  for (Index i = 0; i < std::ssize(pieces); ++i) crc = crc32_combine(crc, crcs[i], bytes_in(i));
  return format_digest(crc);
}

void add_digests(const Problem& problem, const TensorMap& outputs, CaseResult& result) {
  for (OutputFigures& output : result.verdict.outputs) {
    const auto tensor = outputs.find(output.name);
    if (tensor != outputs.end()) output.digest = digest_of(tensor->second, problem.live(output.name));
  }
}

}  // namespace kassay
