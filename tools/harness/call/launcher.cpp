#include "kassay/harness/call/launcher.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include "kassay/reference/support/input_error.h"

namespace kassay {
namespace {

static_assert(static_cast<int>(DType::E5M2FNUZ) == KASSAY_E5M2FNUZ &&
                  static_cast<int>(DType::F64) == KASSAY_F64,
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

class Watched {
 public:
  explicit Watched(const Watchdog& watchdog) : watchdog_(watchdog) { tell(true); }
  Watched(const Watched&) = delete;
  Watched& operator=(const Watched&) = delete;
  ~Watched() { tell(false); }

 private:
  void tell(bool running) const {
    if (watchdog_) watchdog_(running);
  }
  const Watchdog& watchdog_;
};

}  // namespace

Launcher::Launcher(device::Device& device, RankGroup& group, const Kernel& kernel, const Problem& problem,
                   const Placement& placement, const Watchdog& watchdog)
    : group_(group), kernel_(kernel), problem_(problem), watchdog_(watchdog) {
  for (const auto* side : {&problem.op->inputs, &problem.op->outputs}) {
    for (const TensorDeclaration& tensor : *side) {
      if (problem.has(tensor.name))
        tensors_.push_back(
            describe(tensor, problem.type(tensor.name).dtype, placement.layouts.at(tensor.name)));
    }
  }
  for (const auto& [name, text] : problem.parameters) {
    const Knob* knob = find_named(problem.op->parameters, name);
    const bool word = knob != nullptr && knob->kind == Knob::Kind::Word;
    parameters_.push_back({name.c_str(), word ? kNaN : problem.parameters.real(name), text.c_str()});
  }
  for (const int rank : group.local_ranks(problem)) {
    ranks_[rank].device = &group.device_of(device, rank, problem);
    ranks_[rank].stream = ranks_[rank].device->make_stream();
  }
  if (kernel.plan) {
    group.exchange();
    const Watched watched(watchdog_);
    call(ranks_.begin()->first, nullptr,
         [&](const kassay_call& planned) { return kernel.plan(planned, plan_); });
  }
  if (group.is_distributed() && plan_.peer_bytes > 0)
    throw Skipped("the kernel asks for peer memory, which ranks in separate processes do not have");
  for (auto& [index, rank] : ranks_) {
    if (plan_.workspace_bytes > 0) rank.workspace = rank.device->allocate(whole_words(plan_.workspace_bytes));
    if (plan_.peer_bytes > 0) {
      rank.peer = rank.device->allocate_for_peers(whole_words(plan_.peer_bytes));
      rank.stream->fill(rank.peer.get(), 0, whole_words(plan_.peer_bytes));
    }
    rank.fault = rank.device->allocate(sizeof(std::int32_t));
    rank.stream->fill(rank.fault.get(), 0, sizeof(std::int32_t));
    rank.stream->synchronize();
  }
}

void Launcher::call(int rank, const Workset* tensors,
                    const std::function<kassay_status(const kassay_call&)>& function) const {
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
  const kassay_status status = function(arguments);
  if (status == KASSAY_OK) return;
  message.back() = '\0';
  const std::string reason = message.front() != '\0' ? message.data() : "it gave no reason";
  if (status == KASSAY_DECLINED) throw Skipped("the kernel declined: " + reason);
  throw KernelFailure("the kernel failed: " + reason);
}

void Launcher::enqueue_workspace_poison(int rank, Poison poison) const {
  if (plan_.workspace_bytes == 0) return;
  stream(rank).fill(ranks_.at(rank).workspace.get(), poison_word(poison, DType::F32, false),
                    whole_words(plan_.workspace_bytes));
}

void Launcher::enqueue(int rank, const Workset& tensors) const { call(rank, &tensors, kernel_.run); }

void Launcher::run_ranks(const std::function<void(int rank)>& work) const {
  group_.exchange();  // No rank enters a collective that another will not reach.
  const Watched watched(watchdog_);
  std::mutex mutex;
  std::exception_ptr first_error;
  const auto attempt = [&](const std::function<void()>& step) {
    try {
      step();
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
  if (first_error) std::rethrow_exception(first_error);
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
