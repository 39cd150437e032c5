// The emulator shows mistakes that a chip may hide or hang on.
#include <algorithm>
#include <cmath>

#include "rig.h"

namespace kassay::device {
namespace {

constexpr int kOutputs = 8 * 256;

std::vector<float> run(Rig& rig, const std::string& kernel) {
  const kassay_tensor out = rig.upload(std::vector<float>(kOutputs));
  REQUIRE(rig.call(kernel, {out}) == "");
  return rig.download<float>(out);
}

const std::vector<float> kRight(kOutputs, 2);

TEST_CASE("a missing barrier changes the result") {
  on_each_emulator([](Rig& rig) {
    CHECK(run(rig, "all barriers") == kRight);
    CHECK(run(rig, "no barrier after writing") != kRight);
    CHECK(run(rig, "no barrier after reading") != kRight);
    CHECK(run(rig, "assume lockstep") != kRight);
  });
}

TEST_CASE("a race differs from launch to launch, and repeats on a fresh stream") {
  on_each_emulator([](Rig& rig) {
    const std::vector<float> first = run(rig, "no barrier after reading");
    CHECK(run(rig, "no barrier after reading") != first);
    rig.stream = rig.device->make_stream();
    CHECK(run(rig, "no barrier after reading") == first);
  });
}

TEST_CASE("on sm_90 an asynchronous copy lands only when it is waited for") {
  on_each_emulator([](Rig& rig) {
    CHECK(run(rig, "copy waited for") == kRight);
    CHECK((run(rig, "copy still pending") == kRight) == rig.is_amd());
  });
}

TEST_CASE("each block starts with poisoned shared memory") {
  on_each_emulator([](Rig& rig) {
    for (const char* kernel : {"unwritten static", "unwritten dynamic"}) {
      const std::vector<float> out = run(rig, kernel);
      CHECK(std::all_of(out.begin(), out.end(), [](float x) { return std::isnan(x); }));
    }
  });
}

TEST_CASE("what would hang or fault a chip is an error that names the cause") {
  const std::vector<std::pair<std::string, std::string>> causes{
      {"return before barrier", "only 200 of 256 threads reached __syncthreads() at misbehaving.cu:"},
      {"split barrier", "threads wait at both misbehaving.cu:"},
      {"divergent shuffle", "lanes of wave 0 reached a shuffle"},
      {"mixed instructions", "wait in different instructions"},
      {"misaligned load", "a 16-byte access is 4 bytes off"},
      {"overrun dynamic", "outside its 1024 bytes of dynamic shared memory"},
      {"too much shared", "bytes of shared memory, and the target has"}};
  on_each_emulator([&](Rig& rig) {
    for (const auto& cause : causes) {
      check_throws<DeviceError>([&] { run(rig, cause.first); }, cause.second);
      CHECK(run(rig, "all barriers") == kRight);
    }
  });
}

}  // namespace
}  // namespace kassay::device
