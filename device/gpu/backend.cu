// The CUDA and HIP back ends. It uses only runtime calls that HIP 5.2 has too.
#include <algorithm>
#include <mutex>
#include <string>

#include "kassay/device/gpu/built_for.h"
#include "kassay/device/gpu/transfers.h"
#include "kassay/device/module.h"
#include "kassay/device/portable/memory.h"

namespace kassay::gpu {
namespace {

using device::DeviceInfo;

__global__ void fill_kernel(std::uint32_t* to, std::uint32_t word, std::size_t count) {
  const std::size_t step = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += step) to[i] = word;
}

__global__ void delay_kernel(std::uint64_t nanoseconds) {
  const std::uint64_t start = clock_nanoseconds();
  while (clock_nanoseconds() - start < nanoseconds) spin_pause();
}

class GpuStream final : public device::Stream {
 public:
  explicit GpuStream(int index) : index_(index), queue_(make_queue(index)) {}

  void* handle() override { return queue_.get(); }
  void make_current() override { select(index_); }

  void copy(void* to, const void* from, std::size_t bytes) override {
    make_current();
    check(KASSAY_GPU(MemcpyAsync)(to, from, bytes, KASSAY_GPU(MemcpyDefault), queue_.get()), "copying");
  }

  void fill(void* to, std::uint32_t word, std::size_t bytes) override {
    constexpr unsigned kThreads = 256;
    const std::size_t count = bytes / sizeof(word);
    const auto blocks = static_cast<unsigned>(std::min<std::size_t>(count / kThreads + 1, 4096));
    make_current();
    fill_kernel<<<blocks, kThreads, 0, queue_.get()>>>(static_cast<std::uint32_t*>(to), word, count);
    check(KASSAY_GPU(GetLastError)(), "filling memory");
  }

  void delay(int microseconds) override {
    make_current();
    delay_kernel<<<1, 1, 0, queue_.get()>>>(std::uint64_t{1000} * std::max(microseconds, 0));
    check(KASSAY_GPU(GetLastError)(), "delaying the stream");
  }

  void synchronize() override {
    check(KASSAY_GPU(GetLastError)(), "launching a kernel");
    check(KASSAY_GPU(StreamSynchronize)(queue_.get()), "running a kernel");
  }

  std::function<void()> capture(const std::function<void()>& enqueue) override {
    make_current();
    // Thread-local, so that the other ranks' threads go on using the runtime.
    check(KASSAY_GPU(StreamBeginCapture)(queue_.get(), KASSAY_GPU(StreamCaptureModeThreadLocal)),
          "starting a graph capture");
    std::exception_ptr thrown;
    try {
      enqueue();
    } catch (...) {
      thrown = std::current_exception();
    }
    KASSAY_GPU(Graph_t) graph = nullptr;
    const runtime::Error ended = KASSAY_GPU(StreamEndCapture)(queue_.get(), &graph);
    const auto graph_owner = graph != nullptr ? own(graph, KASSAY_GPU(GraphDestroy)) : nullptr;
    if (thrown) {
      (void)KASSAY_GPU(GetLastError)();
      std::rethrow_exception(thrown);
    }
    check(ended, "capturing a graph");

    KASSAY_GPU(GraphExec_t) executable = nullptr;
#ifdef __HIP__
    check(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0), "instantiating a graph");
#else
    check(cudaGraphInstantiateWithFlags(&executable, graph, 0), "instantiating a graph");
#endif
    return [index = index_, queue = queue_, replay = own(executable, KASSAY_GPU(GraphExecDestroy))] {
      select(index);
      check(KASSAY_GPU(GraphLaunch)(replay.get(), queue.get()), "replaying a graph");
    };
  }

  double time(const std::function<void()>& enqueue) override {
    make_current();
    const auto start = make_event();
    const auto stop = make_event();
    check(KASSAY_GPU(EventRecord)(start.get(), queue_.get()), "recording an event");
    enqueue();
    check(KASSAY_GPU(EventRecord)(stop.get(), queue_.get()), "recording an event");
    synchronize();
    float milliseconds = 0;
    check(KASSAY_GPU(EventElapsedTime)(&milliseconds, start.get(), stop.get()), "reading an event");
    return milliseconds * 1e-3;
  }

 private:
  int index_;
  Queue queue_;
};

DeviceInfo describe(int index) {
  runtime::Properties properties{};
  check(KASSAY_GPU(GetDeviceProperties)(&properties, index), "reading the device's properties");
#ifdef __HIP__
  const std::string target = properties.gcnArchName;  // "gfx942:sramecc+:xnack-"
  return {"hip:" + std::to_string(index), target.substr(0, target.find(':')), properties.name, kPlatform};
#else
  const std::string architecture = "sm_" + std::to_string(properties.major * 10 + properties.minor);
  return {"cuda:" + std::to_string(index), architecture, properties.name, kPlatform};
#endif
}

std::vector<DeviceInfo> list_gpus() {
  try {
    int count = 0;
    check(KASSAY_GPU(GetDeviceCount)(&count), "counting devices");
    std::vector<DeviceInfo> devices;
    for (int index = 0; index < count; ++index) devices.push_back(describe(index));
    return devices;
  } catch (const device::DeviceError& error) {
    throw device::NoSuchDevice(error.what());
  }
}

bool can_reach(int from, int to) {
  int reachable = 0;
  check(KASSAY_GPU(DeviceCanAccessPeer)(&reachable, from, to), "asking about peer access");
  return reachable != 0;
}

void enable_peer_access(int from, int to) {
  select(from);
  const runtime::Error error = KASSAY_GPU(DeviceEnablePeerAccess)(to, 0);
  (void)KASSAY_GPU(GetLastError)();
  if (error != KASSAY_GPU(ErrorPeerAccessAlreadyEnabled)) check(error, "enabling peer access");
}

class GpuDevice final : public device::Device {
 public:
  explicit GpuDevice(int index) : index_(index), info_(describe(index)), transfers_(index) {}

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }

  std::size_t free_bytes() override {
    select(index_);
    std::size_t free = 0;
    std::size_t total = 0;
    check(KASSAY_GPU(MemGetInfo)(&free, &total), "reading the free memory");
    return free;
  }

  device::Memory allocate(std::size_t bytes) override {
    return allocate_with(bytes, [](void** data, std::size_t size) { return KASSAY_GPU(Malloc)(data, size); });
  }

#ifdef __HIP__
  // Ordinary HIP memory is coherent between devices only at the ends of kernels.
  device::Memory allocate_for_peers(std::size_t bytes) override {
    return allocate_with(bytes, [](void** data, std::size_t size) {
      return hipExtMallocWithFlags(data, size, hipDeviceMallocFinegrained);
    });
  }
#endif

  void upload(void* to, const void* from, std::size_t bytes) override {
    transfers_.upload(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
  }
  void download(void* to, const void* from, std::size_t bytes) override {
    transfers_.download(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
  }

  std::unique_ptr<device::Stream> make_stream() override { return std::make_unique<GpuStream>(index_); }

  void synchronize() override {
    select(index_);
    check(KASSAY_GPU(DeviceSynchronize)(), "running a kernel");
  }

  Device& for_rank(int rank, int world) override {
    const std::lock_guard lock(mutex_);
    if (group_.empty()) group_ = find_group();
    if (rank == 0 || world > static_cast<int>(group_.size())) return *this;
    for (int joining = static_cast<int>(peers_.size()) + 1; joining < world; ++joining) {
      for (int member = 0; member < joining; ++member) {
        enable_peer_access(group_[member], group_[joining]);
        enable_peer_access(group_[joining], group_[member]);
      }
      peers_.push_back(std::make_unique<GpuDevice>(group_[joining]));
    }
    return *peers_.at(rank - 1);
  }

 private:
  device::Memory allocate_with(std::size_t bytes, runtime::Error (*allocator)(void**, std::size_t)) {
    select(index_);
    void* data = nullptr;
    const runtime::Error error = allocator(&data, std::max<std::size_t>(bytes, 1));
    if (error == runtime::kOutOfMemory) {
      (void)KASSAY_GPU(GetLastError)();
      throw device::OutOfMemory("cannot allocate " + std::to_string(bytes) + " bytes on " + info_.name);
    }
    check(error, "allocating memory");
    return {static_cast<std::byte*>(data), [](std::byte* owned) { (void)KASSAY_GPU(Free)(owned); }};
  }

  // This device, then those of its architecture that can all reach each other.
  [[nodiscard]] std::vector<int> find_group() const {
    std::vector<int> group{index_};
    const std::vector<DeviceInfo> all = list_gpus();
    for (int other = 0; other < static_cast<int>(all.size()); ++other) {
      const auto is_peer = [&](int member) { return can_reach(member, other) && can_reach(other, member); };
      if (other != index_ && all[other].architecture == info_.architecture &&
          std::all_of(group.begin(), group.end(), is_peer)) {
        group.push_back(other);
      }
    }
    return group;
  }

  int index_;
  DeviceInfo info_;
  Transfers transfers_;
  std::mutex mutex_;
  std::vector<int> group_;
  std::vector<std::unique_ptr<GpuDevice>> peers_;  // Of ranks 1 and up.
};

std::shared_ptr<device::Device> open_gpu(int index) {
  select(index);
  require_code(describe(index), reinterpret_cast<const void*>(fill_kernel));
  return std::make_shared<GpuDevice>(index);
}

}  // namespace
}  // namespace kassay::gpu

const kassay::device::BackendModule* kassay_get_backend() {
  static const kassay::device::BackendModule module{kassay::gpu::list_gpus, kassay::gpu::open_gpu};
  return &module;
}
