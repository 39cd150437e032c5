#include "kassay/harness/call/launcher.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <thread>

#include "kassay/harness/mishap.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/text.h"

namespace kassay {
namespace {

static_assert(static_cast<int>(DType::E5M2FNUZ) == KASSAY_E5M2FNUZ &&
                  static_cast<int>(DType::I64) == KASSAY_I64,
              "DType and kassay_dtype list the types in one order");

kassay_tensor describe(const TensorDeclaration& tensor, DType dtype, const Layout& layout) {
  kassay_tensor described{tensor.name.c_str(), nullptr, static_cast<kassay_dtype>(dtype),
                          static_cast<std::int32_t>(layout.shape.size())};
  std::ranges::copy(layout.shape, described.shape);
  std::ranges::copy(layout.strides, described.strides);
  return described;
}

std::size_t whole_words(std::size_t bytes) { return (bytes + 3) / 4 * 4; }

kassay_status gather_for_kernel(const kassay_call* call, const void* own, std::size_t bytes, void* all) {
  try {
    auto* next = static_cast<char*>(all);
    for (const std::string& piece :
         static_cast<RankGroup*>(call->processes)->exchange({static_cast<const char*>(own), bytes})) {
      if (piece.size() != bytes)
        return kassay_refuse(call, KASSAY_FAILED, "the ranks gathered unequal sizes");
      next = std::ranges::copy(piece, next).out;
    }
    return KASSAY_OK;
  } catch (...) {  // The caller may be C.
    return kassay_refuse(call, KASSAY_FAILED, "another rank has left the case");
  }
}

// While it lives, --timeout runs and a crash is the kernel's.
class InKernel {
 public:
  InKernel() { enter(Stage::Kernel); }
  InKernel(const InKernel&) = delete;
  InKernel& operator=(const InKernel&) = delete;
  ~InKernel() { enter(Stage::Collecting); }
};

// An exception from a kernel is its own failure, whatever the type means elsewhere in the harness.
kassay_status guarded(const std::function<kassay_status(const KernelCall&)>& function,
                      const KernelCall& call) {
  try {
    return function(call);
  } catch (const Interrupted&) {
    throw;
  } catch (const device::DeviceError&) {
    throw;
  } catch (const std::exception& error) {
    throw KernelFailure(fmt::format("the kernel failed: it threw an exception: {}", error.what()));
  } catch (...) {
    throw KernelFailure("the kernel failed: it threw something that is no std::exception");
  }
}

// A size that no machine has, or that this one lacks and is out of all proportion, is a bug in the plan. One
// that merely does not fit makes the case too large.
void check_request(const char* what, std::size_t size, device::Device& device, const Problem& problem) {
  constexpr double kAddressable = 0x1p47, kGenerous = 0x1p34, kMostPerTensorByte = 4096;
  const auto refuse = [&](const std::string& amount) {
    throw KernelFailure(fmt::format("the kernel failed: its plan asks for {} of {}, for {} of tensors",
                                    amount, what, format_bytes(problem.bytes())));
  };
  const auto bytes = static_cast<double>(size);
  if (bytes >= kAddressable) refuse(fmt::format("{} bytes", static_cast<std::int64_t>(size)));
  // Asking takes longer than a small case does.
  if (bytes <= 0x1p28 || size <= device.free_bytes()) return;
  if (bytes > std::max(kGenerous, kMostPerTensorByte * problem.bytes())) refuse(format_bytes(bytes));
  throw device::OutOfMemory(fmt::format("the kernel's {} of {} does not fit", format_bytes(bytes), what));
}

}  // namespace

Launcher::Launcher(const Plan& plan) : group_(plan.group), kernel_(plan.kernel), problem_(plan.problem) {
  const Problem& problem = plan.problem;
  for (const auto* side : {&problem.op->inputs, &problem.op->outputs}) {
    for (const TensorDeclaration& tensor : *side) {
      if (problem.has(tensor.name))
        tensors_.push_back(
            describe(tensor, problem.type(tensor.name).dtype, plan.placement.layouts.at(tensor.name)));
    }
  }
  for (const auto& [name, text] : problem.parameters) {
    const Knob* knob = find_named(problem.op->parameters, name);
    const bool word = knob != nullptr && knob->kind == Knob::Kind::Word;
    parameters_.push_back({name.c_str(), word ? kNaN : problem.parameters.real(name), text.c_str()});
  }
  for (const int rank : group_.local_ranks(problem)) {
    ranks_[rank].device = &group_.device_of(plan.device, rank, problem);
    ranks_[rank].stream = ranks_[rank].device->make_stream();
  }
  if (kernel_.plan) {
    group_.exchange();
    const InKernel in_kernel;
    call(ranks_.begin()->first, nullptr,
         [&](const kassay_call& planned) { return kernel_.plan(planned, needs_); });
  }
  check_request("workspace", needs_.workspace_bytes, plan.device, problem);
  check_request("peer memory", needs_.peer_bytes, plan.device, problem);
  if (group_.is_distributed() && needs_.peer_bytes > 0)
    throw Skipped("the kernel asks for peer memory, which ranks in separate processes do not have");
  for (auto& [index, rank] : ranks_) {
    if (needs_.workspace_bytes > 0)
      rank.workspace = rank.device->allocate(whole_words(needs_.workspace_bytes));
    if (needs_.peer_bytes > 0) {
      rank.peer = rank.device->allocate_for_peers(whole_words(needs_.peer_bytes));
      rank.stream->fill(rank.peer.get(), 0, whole_words(needs_.peer_bytes));
    }
    rank.fault = rank.device->allocate(sizeof(std::int32_t));
    rank.stream->fill(rank.fault.get(), 0, sizeof(std::int32_t));
    rank.stream->synchronize();
  }
}

std::set<std::string> Launcher::call(int rank, const Workset* tensors,
                                     const std::function<kassay_status(const KernelCall&)>& function) const {
  std::vector<kassay_tensor> described = tensors_;
  for (kassay_tensor& tensor : described)
    tensor.data = tensors != nullptr ? tensors->data(rank, tensor.name) : nullptr;
  std::array<char, 8192> message{};
  const Rank& own = ranks_.at(rank);
  kassay_call arguments{.op = problem_.op->name.c_str(),
                        .tensors = described.data(),
                        .input_count = static_cast<std::int32_t>(problem_.inputs.size()),
                        .output_count = static_cast<std::int32_t>(problem_.outputs.size()),
                        .parameters = parameters_.data(),
                        .parameter_count = static_cast<std::int32_t>(parameters_.size()),
                        .stream = own.stream->handle(),
                        .workspace = own.workspace.get(),
                        .fault = reinterpret_cast<std::int32_t*>(own.fault.get()),
                        .rank = rank,
                        .world = world(),
                        .message = message.data(),
                        .message_capacity = message.size()};
  for (const auto& [index, peer] : ranks_) arguments.peers[index] = peer.peer.get();
  if (group_.is_distributed()) {
    arguments.all_gather = gather_for_kernel;
    arguments.processes = &group_;
  }
  own.stream->make_current();
  std::set<std::string> omitted;
  const kassay_status status = guarded(function, {arguments, &omitted});
  if (status == KASSAY_OK) return omitted;
  message.back() = '\0';
  const std::string reason = message.data();
  if (reason.find_first_not_of(" \t\r\n") == std::string::npos) {
    throw KernelFailure(
        status == KASSAY_DECLINED
            ? "the kernel failed: it declined (status 1) and gave no reason; a decline must say why"
            : fmt::format("the kernel failed: it gave no reason (status {})", static_cast<int>(status)));
  }
  if (status != KASSAY_DECLINED) throw KernelFailure("the kernel failed: " + reason);
  if (may_decline_) throw Skipped("the kernel declined: " + reason);
  throw KernelFailure("the kernel failed: it ran on these inputs, and then declined them: " + reason);
}

void Launcher::enqueue_workspace_poison(int rank, Poison poison) const {
  if (needs_.workspace_bytes == 0) return;
  stream(rank).fill(ranks_.at(rank).workspace.get(), poison_word(poison, DType::F32, false),
                    whole_words(needs_.workspace_bytes));
}

void Launcher::enqueue(int rank, const Workset& tensors) {
  const std::set<std::string> omitted = call(rank, &tensors, kernel_.run);
  const std::scoped_lock lock(mutex_);
  if (!omitted_) omitted_ = omitted;
  if (omitted == omitted_) return;
  std::vector<std::string> unsteady;
  std::ranges::set_symmetric_difference(omitted, *omitted_, std::back_inserter(unsteady));
  throw KernelFailure(fmt::format("the kernel gives {} in some calls, and not in others", join(unsteady)));
}

void Launcher::run_ranks(const std::function<void(int rank)>& work) const {
  group_.exchange();  // No rank enters a collective that another will not reach.
  const InKernel in_kernel;
  std::mutex mutex;
  std::exception_ptr first_error, decline;  // An error of any rank goes before a decline.
  const auto attempt = [&](const std::function<void()>& step) {
    try {
      step();
    } catch (const Skipped&) {
      const std::scoped_lock lock(mutex);
      if (!decline) decline = std::current_exception();
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (!first_error) first_error = std::current_exception();
    }
  };
  const auto run_rank = [&](int rank) {
    attempt([&] { work(rank); });
    attempt([&] { stream(rank).synchronize(); });
  };
  {
    std::vector<std::jthread> others;
    for (auto other = std::next(ranks_.begin()); other != ranks_.end(); ++other)
      others.emplace_back(run_rank, other->first);
    run_rank(ranks_.begin()->first);
  }
  if (first_error || decline) std::rethrow_exception(first_error ? first_error : decline);
  for (const auto& [index, rank] : ranks_) rank.device->synchronize();
  check_faults();
}

void Launcher::check_faults() const {
  for (const auto& [rank, own] : ranks_) {
    std::int32_t fault = 0;
    own.device->download(&fault, own.fault.get(), sizeof fault);
    if (fault == 0) continue;
    throw KernelFailure(
        fmt::format("rank {} set its fault word to {}, as it does when a wait times out", rank, fault));
  }
}

}  // namespace kassay
