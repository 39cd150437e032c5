#include "kassay/golden/hdf5/expected_writer.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kassay/reference/formats/codec.h"
#include "kassay/reference/formats/pairs.h"

namespace kassay {
namespace {

constexpr std::array kPartNames{"value", "exact", "lo", "hi", "sigma"};
// What stands where no run does: anything is legal, and the noise test leaves it out.
constexpr std::array kPartFills{0.0, 0.0, -kInfinity, kInfinity, kInfinity};

std::vector<std::byte> filled(DType dtype, double value, Index count) {
  std::vector<std::byte> bits(count * bytes_of(dtype));
  if (value != 0) encode(dtype, std::vector<double>(count, value), bits.data());
  return bits;
}

}  // namespace

ExpectedWriter::ExpectedWriter(hdf5::Handle group, TensorType type, Spans owned)
    : group_(std::move(group)), type_(std::move(type)), owned_(std::move(owned)), slabs_(type_.shape) {
  if (is_paired(type_.dtype)) {
    paired_values_ = allocate_zeroed(element_count(type_.shape));
  } else {
    dataset(kValue);
  }
  for (const Part part : {kExact, kLo, kHi}) dataset(part);
}

DType ExpectedWriter::dtype_of(int part) const {
  return part == kValue ? type_.dtype : part == kExact ? DType::F64 : DType::F32;
}

const hdf5::Dataset& ExpectedWriter::dataset(int part) {
  const hdf5::Lock lock;
  if (!datasets_[part])
    datasets_[part].emplace(group_, kPartNames[part], TensorType{dtype_of(part), type_.shape},
                            kPartFills[part]);
  return *datasets_[part];
}

void ExpectedWriter::add(const GoldenRun& run) {
  std::array<std::span<const double>, kParts> values{run.value, run.exact, run.lo, run.hi, run.sigma};
  if (paired_values_)
    encode(type_.dtype, std::exchange(values[kValue], {}), paired_values_.get() + run.first);
  std::vector<std::pair<Index, OpenSlab>> whole;
  std::unique_lock lock(mutex_);
  slabs_.for_each_part({run.first, run.first + std::ssize(run.value)}, [&](Index slab, Span piece) {
    const Span span = slabs_.span(slab);
    const auto [entry, is_new] = open_.try_emplace(slab);
    OpenSlab& open = entry->second;
    if (is_new) open.missing = element_count(clipped(owned_, span));
    for (int part = 0; part < kParts; ++part) {
      if (values[part].empty()) continue;
      const DType dtype = dtype_of(part);
      if (open.bits[part].empty()) open.bits[part] = filled(dtype, kPartFills[part], span.end - span.begin);
      encode(dtype, values[part].subspan(piece.begin - run.first, piece.end - piece.begin),
             &open.bits[part][(piece.begin - span.begin) * bytes_of(dtype)]);
    }
    open.missing -= piece.end - piece.begin;
    if (open.missing == 0) whole.emplace_back(slab, std::move(open_.extract(entry).mapped()));
  });
  elements_ += std::ssize(run.value);
  if (run.row) {
    EqualRows& rows = noise_rows_[run.row->identity];
    rows.elements += std::ranges::count_if(run.sigma, [](double sigma) { return sigma < kInfinity; });
    rows.freedom = std::min(rows.freedom, run.row->freedom);
  }
  lock.unlock();

  for (const auto& [slab, open] : whole) {
    for (int part = 0; part < kParts; ++part) {
      if (!open.bits[part].empty()) dataset(part).write(slab, open.bits[part].data());
    }
  }
}

void ExpectedWriter::write_paired_values() const {
  const Tensor pairs = packed(Tensor::view(type_, paired_values_.get()));
  const hdf5::Dataset stored(group_, kPartNames[kValue], pairs.type());
  for (Index slab = 0; slab < stored.slabs().count(); ++slab) {
    const Span span = stored.slabs().span(slab);
    std::vector<std::byte> bits(span.end - span.begin);
    pairs.read_bits(span.begin, std::ssize(bits), bits.data());
    stored.write(slab, bits.data());
  }
}

void ExpectedWriter::write_owned() const {
  const hdf5::Dataset owned(group_, "owned", {DType::I8, type_.shape});
  for (Index slab = 0; slab < slabs_.count(); ++slab) {
    const Span span = slabs_.span(slab);
    std::vector<std::byte> flags(span.end - span.begin);
    for (const Span& piece : clipped(owned_, span))
      std::memset(&flags[piece.begin - span.begin], 1, piece.end - piece.begin);
    owned.write(slab, flags.data());
  }
}

// 1 / tr M², for the mean of z² over all elements: each set of equal rows weighs as much as it has elements.
double ExpectedWriter::noise_freedom() const {
  double total = 0, squares = 0;
  for (const auto& [identity, rows] : noise_rows_) {
    const auto elements = static_cast<double>(rows.elements);
    total += elements;
    squares += elements * elements / rows.freedom;
  }
  return total > 0 ? total * total / squares : 1;
}

void ExpectedWriter::finish(const NoiseRule& rule) {
  if (!open_.empty() || elements_ != element_count(owned_))
    throw std::logic_error("an oracle did not yield each owned element once");
  if (paired_values_) write_paired_values();
  if (elements_ < element_count(type_.shape)) write_owned();
  if (datasets_[kSigma])
    hdf5::write_attribute(datasets_[kSigma]->id(), "rms_limit", rule.rms_limit(noise_freedom()));
}

}  // namespace kassay
