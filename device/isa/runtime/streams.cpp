// HIP's streams, events and graphs.
#include "kassay/device/isa/runtime/streams.h"

#include <future>
#include <set>

using namespace kassay::isa;
using Clock = std::chrono::steady_clock;

// Tasks in the order in which they came, which keeps every dependency between the streams that took part.
struct ihipGraph {
  std::vector<Task> tasks;
  bool open = true, spoilt = false;
};

struct hipGraphExec {
  std::vector<Task> tasks;
};

struct ihipStream_t {
  std::shared_ptr<kassay::emu::Queue> queue = kassay::emu::Queue::make();
  std::shared_ptr<ihipGraph> capture;

  [[nodiscard]] ihipGraph* capturing() const { return capture && capture->open ? capture.get() : nullptr; }
};

struct ihipEvent_t {
  std::shared_future<Clock::time_point> reached;
  std::shared_ptr<ihipGraph> capture;
};

namespace kassay::isa {
namespace {

struct Defaults {
  ihipStream_t null;
  std::mutex mutex;
  std::set<ihipStream_t*> blocking;  // Those that are ordered with the null stream.
};

// Never destroyed: memory may be freed while the program exits.
Defaults& defaults() {
  static Defaults& instance = *new Defaults;
  return instance;
}

// The capture that this thread has begun.
thread_local ihipGraph* own_capture = nullptr;

// The null stream also stands in for hipStreamLegacy and hipStreamPerThread, which are 1 and 2.
ihipStream_t& resolve(hipStream_t stream) {
  return reinterpret_cast<std::uintptr_t>(stream) <= 2 ? defaults().null : *stream;
}

std::shared_future<Clock::time_point> mark(ihipStream_t& stream) {
  const auto promise = std::make_shared<std::promise<Clock::time_point>>();
  auto reached = promise->get_future().share();
  stream.queue->push([promise](std::uint64_t) { promise->set_value(Clock::now()); });
  return reached;
}

void hold_until(ihipStream_t& stream, const std::shared_future<Clock::time_point>& reached) {
  stream.queue->push([reached](std::uint64_t) { reached.wait(); });
}

void order_with_null_stream(ihipStream_t& stream) {
  const std::lock_guard lock(defaults().mutex);
  if (defaults().blocking.contains(&stream)) hold_until(stream, mark(defaults().null));
  if (&stream != &defaults().null) return;
  for (ihipStream_t* other : defaults().blocking) hold_until(stream, mark(*other));
}

void spoil(ihipGraph* capture) {
  if (capture == nullptr) return;
  capture->spoilt = true;
  throw Refusal{hipErrorStreamCaptureUnsupported};
}

void report_trouble() { require(!is_troubled(), hipErrorLaunchFailure); }

// Not being ready is no error for hipGetLastError. A caller that asks again and again finds a new mark each
// time, so the question waits a little.
hipError_t query(const std::shared_future<Clock::time_point>& reached) {
  const bool ready =
      !reached.valid() || reached.wait_for(std::chrono::milliseconds(1)) == std::future_status::ready;
  return ready ? serve(report_trouble) : hipErrorNotReady;
}

}  // namespace

void enqueue(hipStream_t stream, Task task) {
  ihipStream_t& own = resolve(stream);
  if (own.capturing() != nullptr) return own.capture->tasks.push_back(std::move(task));
  order_with_null_stream(own);
  own.queue->push(std::move(task));
}

bool is_captured(hipStream_t stream) { return resolve(stream).capturing() != nullptr; }

void forbid_in_capture() { spoil(own_capture); }

void wait_for(hipStream_t stream) {
  spoil(resolve(stream).capturing());
  order_with_null_stream(resolve(stream));
  resolve(stream).queue->wait();
}

void wait_for_device() {
  forbid_in_capture();
  emu::Queue::wait_for_all();
}

}  // namespace kassay::isa

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned int flags) {
  return serve([&] {
    *stream = new ihipStream_t;
    const std::lock_guard lock(defaults().mutex);
    if ((flags & hipStreamNonBlocking) == 0) defaults().blocking.insert(*stream);
  });
}

hipError_t hipStreamCreate(hipStream_t* stream) { return hipStreamCreateWithFlags(stream, 0); }

hipError_t hipStreamCreateWithPriority(hipStream_t* stream, unsigned int flags, int /*priority*/) {
  return hipStreamCreateWithFlags(stream, flags);
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  return serve([&] {
    require(&resolve(stream) == stream, hipErrorInvalidHandle);
    const std::unique_ptr<ihipStream_t> owned(stream);
    const std::lock_guard lock(defaults().mutex);
    defaults().blocking.erase(stream);
  });
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return serve([&] {
    wait_for(stream);
    report_trouble();
  });
}

hipError_t hipDeviceSynchronize() {
  return serve([] {
    wait_for_device();
    report_trouble();
  });
}

hipError_t hipStreamQuery(hipStream_t stream) { return query(mark(resolve(stream))); }

hipError_t hipEventCreate(hipEvent_t* event) {
  return serve([&] { *event = new ihipEvent_t; });
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned /*flags*/) { return hipEventCreate(event); }

hipError_t hipEventDestroy(hipEvent_t event) {
  return serve([&] { delete event; });
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return serve([&] {
    require(event != nullptr, hipErrorInvalidHandle);
    ihipStream_t& own = resolve(stream);
    if (own.capturing() == nullptr) order_with_null_stream(own);
    *event = own.capturing() != nullptr ? ihipEvent_t{.capture = own.capture} : ihipEvent_t{mark(own)};
  });
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned int /*flags*/) {
  return serve([&] {
    require(event != nullptr, hipErrorInvalidHandle);
    if (event->capture && event->capture->open) resolve(stream).capture = event->capture;
    if (event->reached.valid()) hold_until(resolve(stream), event->reached);
  });
}

hipError_t hipEventSynchronize(hipEvent_t event) {
  return serve([&] {
    require(event != nullptr, hipErrorInvalidHandle);
    if (event->capture && event->capture->open) spoil(event->capture.get());
    if (event->reached.valid()) event->reached.wait();
    report_trouble();
  });
}

hipError_t hipEventQuery(hipEvent_t event) { return query(event->reached); }

hipError_t hipEventElapsedTime(float* ms, hipEvent_t start, hipEvent_t stop) {
  return serve([&] {
    require(start != nullptr && stop != nullptr && start->reached.valid() && stop->reached.valid(),
            hipErrorInvalidHandle);
    *ms = std::chrono::duration<float, std::milli>(stop->reached.get() - start->reached.get()).count();
  });
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode /*mode*/) {
  return serve([&] {
    require(&resolve(stream) == stream, hipErrorStreamCaptureUnsupported);
    require(stream->capturing() == nullptr, hipErrorIllegalState);
    stream->capture = std::make_shared<ihipGraph>();
    own_capture = stream->capture.get();
  });
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* pGraph) {
  return serve([&] {
    *pGraph = nullptr;
    ihipGraph* capture = resolve(stream).capturing();
    require(capture != nullptr, hipErrorIllegalState);
    capture->open = false;
    own_capture = nullptr;
    require(!capture->spoilt, hipErrorStreamCaptureInvalidated);
    *pGraph = new ihipGraph{std::move(capture->tasks)};
  });
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* pCaptureStatus) {
  *pCaptureStatus = is_captured(stream) ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  return hipSuccess;
}

hipError_t hipGraphInstantiate(hipGraphExec_t* pGraphExec, hipGraph_t graph, hipGraphNode_t* /*failed*/,
                               char* /*log*/, size_t /*capacity*/) {
  return serve([&] {
    require(graph != nullptr);
    *pGraphExec = new hipGraphExec{graph->tasks};
  });
}

hipError_t hipGraphLaunch(hipGraphExec_t graphExec, hipStream_t stream) {
  return serve([&] {
    require(graphExec != nullptr);
    for (const Task& task : graphExec->tasks) enqueue(stream, task);
  });
}

hipError_t hipGraphDestroy(hipGraph_t graph) {
  return serve([&] { delete graph; });
}

hipError_t hipGraphExecDestroy(hipGraphExec_t graphExec) {
  return serve([&] { delete graphExec; });
}
