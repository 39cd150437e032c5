#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "rig.h"

namespace kassay::device {
namespace {

namespace fs = std::filesystem;

// Points discovery at an empty folder while it lives.
struct EmptyModuleDirectory {
  EmptyModuleDirectory() {
    fs::create_directory(path);
    set_module_directory(path);
  }
  ~EmptyModuleDirectory() {
    set_module_directory(usual);
    fs::remove_all(path);
  }

  fs::path usual = module_directory();
  fs::path path = fs::temp_directory_path() / ("kassay-modules-" + std::to_string(getpid()));
};

TEST_CASE("device names are known by their form") {
  for (const std::string& name : example_device_names()) CHECK(is_device_name(name));
  for (const char* name : {"cuda:12", "gfx1100", "sm_100"}) CHECK(is_device_name(name));
  for (const char* name :
       {"", "gpu", "cuda", "cuda:", "cuda:-1", "cuda:0x", "gfx", "gfxa", "sm90", "emu:gfx950"}) {
    CHECK_FALSE(is_device_name(name));
  }
}

TEST_CASE("every listed device opens by its name, and auto is the first") {
  const std::vector<DeviceInfo> devices = devices_to_test();
  CHECK(devices.back().name == "cpu");
  for (const DeviceInfo& info : devices) {
    CHECK(open_device(info.name)->info().platform == info.platform);
    CHECK(info.emulated == info.name.starts_with("emu:"));
  }
  if (devices.size() > 1) CHECK(open_device("auto")->info().name == devices.front().name);
}

TEST_CASE("an architecture never falls back to its emulator") {
  const std::vector<DeviceInfo> devices = list_devices();
  for (const std::string architecture : {"gfx942", "sm_90"}) {
    const auto is_real = [&](const DeviceInfo& info) {
      return !info.emulated && info.architecture == architecture;
    };
    if (std::any_of(devices.begin(), devices.end(), is_real)) {
      CHECK_FALSE(open_device(architecture)->info().emulated);
    } else {
      check_throws<NoSuchDevice>([&] { open_device(architecture); }, "--device emu:gfx942");
    }
  }
}

TEST_CASE("isa:gfx942 does not open beside the real HIP runtime") {
  const bool built = std::ranges::count(list_devices(), "isa:gfx942", &DeviceInfo::name) > 0;
  check_throws<NoSuchDevice>([&] { open_device("isa:gfx942"); }, built ? "AMD's HIP runtime" : "KASSAY_ISA");
}

TEST_CASE("a missing device says whether its back end is absent, broken or without a card") {
  const bool has_cuda = fs::exists(module_directory() / "libkassay_backend_cuda.so");
  check_throws<std::exception>([&] { open_device("cuda:99"); }, has_cuda ? "found no" : "was not built");

  const EmptyModuleDirectory directory;
  check_throws<std::exception>([&] { open_device("gfx942"); }, "the HIP back end was not built");
  check_throws<std::exception>([&] { open_device("auto"); }, "Devices here: cpu");
  std::ofstream(directory.path / "libkassay_backend_hip.so") << "not a library";
  check_throws<std::exception>([&] { open_device("gfx942"); }, "the HIP back end failed to load");
  CHECK(list_devices().size() == 1);
}

TEST_CASE("RCCL's setting is in place before a runtime starts") {
  unsetenv("HSA_NO_SCRATCH_RECLAIM");
  list_devices();
  CHECK(std::getenv("HSA_NO_SCRATCH_RECLAIM") != nullptr);
}

TEST_CASE("built-in kernels that are absent are named") {
  CHECK_THROWS_AS(builtin_kernels(open_device("cpu")->info()), NoSuchDevice);
  const EmptyModuleDirectory directory;
  check_throws<std::exception>([&] { builtin_kernels({.name = "hip:0", .platform = KASSAY_PLATFORM_HIP}); },
                               "libkassay_kernels_hip.so is missing");
}

}  // namespace
}  // namespace kassay::device
