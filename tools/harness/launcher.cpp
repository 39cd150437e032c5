#include "kassay/harness/launcher.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include "kassay/reference/core/input_error.h"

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

Launcher::Launcher(device::Device& device, const Kernel& kernel, const Problem& problem,
                   const Placement& placement, const Watchdog& watchdog)
    : kernel_(kernel), problem_(problem), watchdog_(watchdog), ranks_(problem.world()) {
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
  for (int rank = 0; rank < world(); ++rank) {
    ranks_[rank].device = &device.for_rank(rank, world());
    ranks_[rank].stream = ranks_[rank].device->make_stream();
  }
  if (kernel.plan) {
    const Watched watched(watchdog_);
    call(0, nullptr, [&](const kassay_call& planned) { return kernel.plan(planned, plan_); });
  }
  for (Rank& rank : ranks_) {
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
  const Rank& own = ranks_[rank];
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
  std::ranges::transform(ranks_, arguments.peers, [](const Rank& peer) { return peer.peer.get(); });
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
  stream(rank).fill(ranks_[rank].workspace.get(), poison_word(poison, DType::F32, false),
                    whole_words(plan_.workspace_bytes));
}

void Launcher::enqueue(int rank, const Workset& tensors) const { call(rank, &tensors, kernel_.run); }

void Launcher::run_ranks(const std::function<void(int rank)>& work) const {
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
    for (int rank = 1; rank < world(); ++rank) others.emplace_back(run_rank, rank);
    run_rank(0);
  }
  if (first_error) std::rethrow_exception(first_error);
  for (const Rank& rank : ranks_) rank.device->synchronize();
  check_faults();
}

void Launcher::check_faults() const {
  for (int rank = 0; rank < world(); ++rank) {
    std::int32_t fault = 0;
    ranks_[rank].device->download(&fault, ranks_[rank].fault.get(), sizeof fault);
    if (fault == 0) continue;
    throw KernelFailure(
        fmt::format("rank {} set its fault word to {}, as it does when a wait times out", rank, fault));
  }
}

}  // namespace kassay
