#include "kassay/harness/call/workset.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "kassay/harness/plan/target.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

const std::byte* input_data(const Problem& problem, const std::string& name) {
  return name.empty() ? nullptr : problem.input(name).data();
}

bool is_per_rank(const Op& op, const std::string& name) {
  return !name.empty() && op.has_rank_axis(*op.find_tensor(name));
}

double host_memory() {
  auto bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  // A container's limit; the file says "max" if there is none.
  if (double limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) bytes = std::min(bytes, limit);
  return bytes;
}

}  // namespace

Workset::Workset(device::Device& device, RankGroup& group, const Problem& problem, const Placement& placement)
    : group_(&group), collective_(problem.op->collective), far_gaps_checked_(placement.far_gaps_checked) {
  std::map<std::string, std::string> overwritten_by;
  for (const auto& [output, input] : placement.aliases) overwritten_by[input] = output;
  for (const auto& [name, layout] : placement.layouts) {
    if (placement.aliases.contains(name)) continue;
    const std::string input = problem.inputs.contains(name) ? name : "";
    const std::string output = input.empty() ? name : overwritten_by[name];
    BufferRole role{output.empty() ? input : output, problem.type(name).dtype, layout};
    role.output = !output.empty();
    if (!input.empty()) role.given = problem.live(input);
    if (role.output) role.owned = problem.live(output);
    for (const int rank : group.local_ranks(problem)) {
      const Index first = rank * element_count(layout.shape);
      role.first_given = is_per_rank(*problem.op, input) ? first : 0;
      role.first_owned = is_per_rank(*problem.op, output) ? first : 0;
      ranks_[rank].push_back({input, output, Buffer(group.device_of(device, rank, problem), role)});
    }
  }
}

void* Workset::data(int rank, const std::string& tensor) const {
  const auto holds = [&](const Entry& entry) { return entry.input == tensor || entry.output == tensor; };
  return std::ranges::find_if(ranks_.at(rank), holds)->buffer.data();
}

void Workset::load(const Problem& problem, Poison poison) {
  for (auto& [rank, entries] : ranks_) {
    for (Entry& entry : entries) entry.buffer.load(input_data(problem, entry.input), poison);
  }
}

std::vector<Finding> Workset::on_every_rank(
    std::size_t i, const std::function<std::optional<Finding>(const Entry&)>& check) const {
  std::vector<Finding> findings;
  for (const auto& [rank, entries] : ranks_) {
    std::optional<Finding> finding = check(entries[i]);
    if (!finding || !findings.empty()) continue;
    if (collective_) finding->message = fmt::format("on rank {} {}", rank, finding->message);
    findings.push_back(*finding);
  }
  return findings;
}

Observed Workset::unload(const Problem& problem, Poison poison, const std::set<std::string>& omitted) const {
  Observed observed;
  const std::vector<Entry>& first = ranks_.begin()->second;
  for (std::size_t i = 0; i < first.size(); ++i) {
    std::shared_ptr<std::byte> memory;
    if (const std::string& output = first[i].output; !output.empty() && !omitted.contains(output)) {
      const TensorType& type = problem.type(output);
      memory = allocate_zeroed(element_count(type.shape) * bytes_of(type.dtype));
      observed.outputs[output] = Tensor::view(type, memory.get(), {}, memory);
    }
    add_new_findings(observed.findings, on_every_rank(i, [&](const Entry& entry) {
                       return entry.buffer.unload(input_data(problem, entry.input), poison, memory.get());
                     }));
  }
  group_->share(problem, observed.outputs);
  observed.findings = group_->share(std::move(observed.findings));
  return observed;
}

void Workset::fill_far_gaps(Poison poison) {
  if (!far_gaps_checked_) return;
  for (auto& [rank, entries] : ranks_) {
    for (Entry& entry : entries) entry.buffer.fill_far_gaps(poison);
  }
}

std::vector<Finding> Workset::check_far_gaps(Poison poison) const {
  std::vector<Finding> findings;
  if (!far_gaps_checked_) return findings;
  for (std::size_t i = 0; i < ranks_.begin()->second.size(); ++i) {
    add_new_findings(
        findings, on_every_rank(i, [&](const Entry& entry) { return entry.buffer.check_far_gaps(poison); }));
  }
  return group_->share(std::move(findings));
}

bool Workset::samples_gaps() const {
  return !far_gaps_checked_ && std::ranges::any_of(ranks_.begin()->second, [](const Entry& entry) {
    return entry.buffer.has_far_gaps();
  });
}

void Workset::enqueue_copy_from(int rank, device::Stream& stream, const Workset& other) {
  std::vector<Entry>& entries = ranks_.at(rank);
  for (std::size_t i = 0; i < entries.size(); ++i)
    entries[i].buffer.enqueue_copy_from(stream, other.ranks_.at(rank)[i].buffer);
}

void Workset::enqueue_poison(int rank, device::Stream& stream) {
  for (Entry& entry : ranks_.at(rank)) entry.buffer.enqueue_poison(stream);
}

Problem materialised(Problem problem) { return materialised(std::move(problem), RankGroup(nullptr)); }

Problem materialised(Problem problem, const RankGroup& group) {
  const std::vector<int> local = group.local_ranks(problem);
  TensorMap dense;
  for (const auto& [name, input] : problem.inputs) {
    const Index slice = input.size() / problem.world();
    const Span own = is_per_rank(*problem.op, name) ? Span{local.front() * slice, (local.back() + 1) * slice}
                                                    : Span{0, input.size()};
    dense[name] = input.data() != nullptr ? input : input.materialised(clipped(problem.live(name), own));
  }
  problem.inputs = std::move(dense);
  return problem;
}

void require_memory(device::Device& device, const RankGroup& group, const Problem& problem,
                    const Placement& placement, Index sets) {
  constexpr double kUsableShare = 0.8;
  const auto world = static_cast<int>(problem.world());
  const bool ranks_share_device = !group.is_distributed() && &device.for_rank(world - 1, world) == &device;
  const bool gpu = is_gpu(device.info());
  double on_device = 0, on_host = 0;
  for (const auto& [name, layout] : placement.layouts) {
    const DType dtype = problem.type(name).dtype;
    on_device += static_cast<double>(buffer_bytes(layout, dtype)) *
                 static_cast<double>(sets * (ranks_share_device ? world : 1));
    // An output is kept from two runs. Off a GPU the buffers are host memory too, where they are touched.
    const Index copies = placement.calls * (problem.outputs.contains(name) ? 2 : 1) + (gpu ? 0 : sets);
    on_host += static_cast<double>(element_count(problem.live(name)) * bytes_of(dtype)) *
               static_cast<double>(copies);
  }
  const auto require = [](double needed, double available, const char* kind) {
    if (needed <= available) return;
    throw device::OutOfMemory(fmt::format("the case needs {} of {} memory, and {} can be used",
                                          format_bytes(needed), kind, format_bytes(available)));
  };
  static const double kHostMemory = host_memory();
  require(on_host, kUsableShare * kHostMemory, "host");
  // Asking takes longer than a small case does.
  if (gpu && on_device > 0x1p28) require(on_device, static_cast<double>(device.free_bytes()), "device");
}

}  // namespace kassay
