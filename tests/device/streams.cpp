// Memory, streams, graphs and timing of each back end.
#include <thread>

#include "rig.h"

namespace kassay::device {
namespace {

using Words = std::vector<unsigned>;

// Starts the first `started` of `world` ranks, each from its own thread, and gives each block's sum.
Words meet(Rig& rig, int world, int started, int blocks, double limit_ms) {
  const Words zeros(world * blocks);
  const std::vector<kassay_tensor> tensors{rig.upload(zeros), rig.upload(zeros), rig.upload(zeros)};
  std::vector<std::unique_ptr<Stream>> streams;
  for (int rank = 0; rank < started; ++rank) streams.push_back(rig.device->make_stream());
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < started; ++rank) {
    threads.emplace_back([&, rank] {
      Stream& stream = *streams[rank];
      stream.make_current();
      stream.delay(rank % 3 * 500);
      rig.call("meet", tensors, {{"rank", double(rank)}, {"world", double(world)}, {"limit_ms", limit_ms}},
               &stream);
      stream.synchronize();
    });
  }
  threads.clear();
  return rig.download<unsigned>(tensors[2]);
}

TEST_CASE("eight ranks that spin on each other's flags run at the same time") {
  on_each_device([](Rig& rig) {
    Words expected;
    for (unsigned block = 1; block <= 12; ++block) expected.insert(expected.end(), 8, 36 * block);
    CHECK(meet(rig, 8, 8, 12, 5000) == expected);
  });
}

TEST_CASE("a wait for a rank that never comes ends by the device's clock") {
  on_each_device([](Rig& rig) { CHECK(meet(rig, 2, 1, 1, 5) == Words{1, 0}); });
}

TEST_CASE("a stream keeps its work in order, and times it") {
  for (const DeviceInfo& info : devices_to_test()) {
    CAPTURE(info.name);
    const auto device = open_device(info.name);
    const auto stream = device->make_stream();
    const Memory memory = device->allocate(64);
    CHECK(reinterpret_cast<std::uintptr_t>(memory.get()) % 256 == 0);
    const double seconds = stream->time([&] {
      stream->fill(memory.get(), 7, 64);
      stream->delay(3000);
      stream->fill(memory.get() + 4, 9, 4);
      stream->copy(memory.get() + 8, memory.get(), 8);
    });
    CHECK(seconds >= 0.0029);
    CHECK(seconds < 10);
    Words words(5);
    device->download(words.data(), memory.get(), 20);
    CHECK(words == Words{7, 9, 7, 9, 7});
    CHECK(device->free_bytes() > 0);
    CHECK_THROWS_AS(device->allocate(std::size_t{1} << 60), OutOfMemory);
    CHECK_NOTHROW(stream->synchronize());
  }
}

TEST_CASE("a captured graph runs only when it is replayed") {
  on_each_device([](Rig& rig) {
    const kassay_tensor counts = rig.upload(Words(2));
    const auto enqueue = [&] {
      rig.call("count", {counts}, {{"gx", 1}, {"gy", 1}, {"bx", 1}, {"shared", 0}});
    };
    const auto replay = rig.stream->capture(enqueue);
    CHECK(rig.download<unsigned>(counts) == Words(2, 0));
    replay();
    replay();
    CHECK(rig.download<unsigned>(counts) == Words(2, 20));

    CHECK_THROWS_AS(rig.stream->capture([] { throw std::logic_error("from the kernel's launcher"); }),
                    std::logic_error);
    enqueue();
    rig.device->synchronize();
    CHECK(rig.download<unsigned>(counts) == Words(2, 30));
  });
}

TEST_CASE("untouched emulator memory is free") {
  on_each_emulator([](Rig& rig) {
    constexpr std::size_t kBytes = std::size_t{1} << 38;
    const Memory memory = rig.device->allocate(kBytes);
    rig.stream->fill(memory.get() + kBytes - 4, 5, 4);
    CHECK(rig.download<unsigned>({.data = memory.get() + kBytes - 4, .shape = {1}}) == Words{5});
  });
}

}  // namespace
}  // namespace kassay::device
