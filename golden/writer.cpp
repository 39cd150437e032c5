#include "kassay/golden/writer.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "kassay/golden/file_error.h"
#include "kassay/golden/flat/entries.h"
#include "kassay/golden/hdf5/dataset.h"
#include "kassay/golden/hdf5/expected_writer.h"
#include "kassay/reference/formats/pairs.h"
#include "kassay/reference/support/parallel.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

// Headers, attributes and indices, with room to spare.
constexpr double kBytesPerDataset = 2048;

double expected_bytes_per_element(DType dtype) {
  return bytes_of(dtype) + sizeof(double) + 3 * sizeof(float);
}

void write_parameters(hid_t group, const Problem& problem) {
  const Values& values = problem.parameters;
  for (const Knob& knob : problem.op->parameters) {
    if (!values.has(knob.name)) continue;
    if (knob.kind == Knob::Kind::Integer) {
      hdf5::write_attribute(group, knob.name, values.integer(knob.name));
    } else if (knob.kind == Knob::Kind::Real) {
      hdf5::write_attribute(group, knob.name, values.real(knob.name));
    } else {
      hdf5::write_attribute(group, knob.name, values.word(knob.name));
    }
  }
}

}  // namespace

FileFormat format_to_write(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char c) { return std::tolower(c); });
  if (extension == ".h5" || extension == ".hdf5" || extension == ".hdf") return FileFormat::Hdf5;
  if (extension == ".safetensors") return FileFormat::Safetensors;
  if (extension == ".npz") return FileFormat::Npz;
  throw FileError("cannot write " + path + ": its name must end in .h5, .hdf5, .safetensors or .npz");
}

CaseWriter::CaseWriter(const std::string& path, const FileHeader& header, Progress progress)
    : path_(std::filesystem::absolute(path)),
      place_("cannot write " + path),
      format_(format_to_write(path)),
      progress_(progress ? std::move(progress) : [](double) {}),
      pending_(at_place(place_, [&] { return PendingFile(path); })) {
  at_place(place_, [&] {
    file_ = std::make_unique<hdf5::Handle>(hdf5::create_file(pending_.temporary_path()));
    hdf5::write_attribute(*file_, "format", kFileFormat);
    hdf5::write_attribute(*file_, "version", kFileVersion);
    hdf5::write_attribute(*file_, "oracle_version", header.oracle_version);
    hdf5::write_attribute(*file_, "seed", header.seed);
    hdf5::write_attribute(*file_, "convention", header.convention);
    hdf5::write_attribute(*file_, "allow", join(header.allow, ","));
  });
}

CaseWriter::~CaseWriter() = default;

void CaseWriter::add_case(const std::string& id, const Problem& problem, const Values& notes,
                          const StoredLayouts& layouts) {
  at_place(place_, [&] {
    const hdf5::Handle group = hdf5::require_group(*file_, id);
    hdf5::write_attribute(group, "op", problem.op->name);
    hdf5::write_attribute(group, "formula", problem.op->formula);
    hdf5::write_attribute(group, "domain", problem.op->domain);
    write_parameters(group, problem);
    for (const auto& [name, text] : notes) {
      if (!text.empty()) hdf5::write_attribute(group, name, text);
    }
    add_tensors(id + "/inputs", problem.inputs, layouts);
  });
}

void CaseWriter::add_outputs(const std::string& id, const TensorMap& outputs, const StoredLayouts& layouts) {
  at_place(place_, [&] { add_tensors(id + "/outputs", outputs, layouts); });
}

void CaseWriter::add_tensors(const std::string& folder, const TensorMap& tensors,
                             const StoredLayouts& layouts) {
  const hdf5::Handle group = hdf5::require_group(*file_, folder);
  for (const auto& named : tensors) {
    const Tensor tensor = packed(named.second);
    const hdf5::Dataset dataset(group, named.first, tensor.type());
    if (const auto layout = layouts.find(named.first); layout != layouts.end()) {
      hdf5::write_attribute(dataset.id(), "strides", layout->second.strides);
      hdf5::write_attribute(dataset.id(), "offset", layout->second.offset);
    }
    parallel_for(dataset.slabs().count(), [&](Index slab) {
      const Span span = dataset.slabs().span(slab);
      std::vector<std::byte> bits((span.end - span.begin) * bytes_of(tensor.dtype()));
      tensor.read_bits(span.begin, span.end - span.begin, bits.data());
      dataset.write(slab, bits.data());
      progress_(static_cast<double>(bits.size()));
    });
  }
}

void CaseWriter::add_expectations(const std::string& id, const Problem& problem,
                                  const Acceptance& acceptance) {
  at_place(place_, [&] {
    std::vector<std::string> names;
    for (const Variant& variant : acceptance.variants) {
      if (!contains(names, variant.name())) names.push_back(variant.name());
    }
    const hdf5::Handle group = hdf5::require_group(*file_, id);
    hdf5::write_attribute(group, "conventions", join(names, ","));

    std::map<std::string, ExpectedWriter> writers;
    for (const auto& [name, type] : problem.outputs)
      writers.try_emplace(name, hdf5::require_group(group, "expected/" + name), type, problem.live(name));
    const GoldenOracle oracle(problem, acceptance);
    parallel_for(oracle.blocks(), [&](Index block) {
      for (const GoldenRun& run : oracle.expect(block)) {
        writers.at(run.output).add(run);
        progress_(static_cast<double>(run.value.size()) *
                  expected_bytes_per_element(problem.dtype(run.output)));
      }
    });
    for (auto& [name, writer] : writers) writer.finish(acceptance.noise);
  });
}

void CaseWriter::commit() {
  at_place(place_, [&] {
    file_->close();
    if (format_ == FileFormat::Hdf5) return pending_.commit();
    const std::shared_ptr<const Container> written = open_hdf5(pending_.temporary_path(), true);
    PendingFile flat(path_);
    (format_ == FileFormat::Npz ? write_npz : write_safetensors)(
        entries_of({written, written->outline()}), flat.temporary_path(), [&] { progress_(0); });
    flat.commit();
  });
}

double golden_bytes(const Problem& problem) {
  constexpr int kDatasetsPerOutput = 6;
  double bytes = 4 * kBytesPerDataset;
  for (const auto& [name, input] : problem.inputs)
    bytes += kBytesPerDataset + static_cast<double>(input.size() * bytes_of(input.dtype()));
  for (const auto& [name, output] : problem.outputs) {
    bytes += kDatasetsPerOutput * kBytesPerDataset +
             static_cast<double>(element_count(output.shape)) * expected_bytes_per_element(output.dtype);
  }
  return bytes;
}

}  // namespace kassay
