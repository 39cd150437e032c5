#include "kassay/device/discovery.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "kassay/device/host/cpu.h"
#include "kassay/device/isa/stand_in.h"
#include "kassay/device/module.h"

namespace kassay::device {
namespace {

namespace fs = std::filesystem;

// In the order that "auto" tries them.
enum class Backend : std::uint8_t { kCuda, kHip, kEmulator, kIsa, kCpu };
constexpr std::array kBackends{Backend::kCuda, Backend::kHip, Backend::kEmulator, Backend::kIsa,
                               Backend::kCpu};

struct Loaded {
  const BackendModule* module = nullptr;
  std::vector<DeviceInfo> devices;
  std::string problem;  // Why there are none.
};

fs::path& chosen_directory() {
  static fs::path directory;
  return directory;
}

// Ranks that share a GPU spin on each other's flags, so their kernels must run at the same time. Loading a
// kernel on first use waits for the running ones, and so do streams that share a hardware queue.
void prepare_gpu_runtimes() {
  setenv("CUDA_MODULE_LOADING", "EAGER", 0);
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  setenv("GPU_MAX_HW_QUEUES", "16", 0);
  setenv("HSA_NO_SCRATCH_RECLAIM", "1", 0);  // RCCL demands it on gfx942 with HIP before 6.4.
}

Loaded load_module(const std::string& title, const std::string& file, const std::string& option) {
  const std::string subject = "the " + title + " back end";
  const fs::path path = module_directory() / file;
  if (!fs::exists(path)) {
    return {.problem =
                subject + " was not built (configure with -D" + option + "=ON, and build kassay_program)"};
  }
  // Never closed: devices, memory and exceptions all point into it.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "kassay_get_backend") : nullptr;
  if (entry == nullptr) return {.problem = subject + " failed to load (" + dlerror() + ")"};
  const BackendModule* module = reinterpret_cast<decltype(&kassay_get_backend)>(entry)();
  try {
    return {module, module->list(), subject + " found no such card"};
  } catch (const NoSuchDevice& error) {
    return {.problem = subject + " found no card (" + error.what() + ")"};
  }
}

Loaded load_hip() { return load_module("HIP", "libkassay_backend_hip.so", "KASSAY_HIP"); }

std::shared_ptr<Device> open_isa(int index) {
  prepare_runtime(isa::kDeviceName);
  const Loaded hip = load_hip();
  if (hip.devices.empty()) throw NoSuchDevice("no device isa:gfx942: " + hip.problem);
  return std::make_shared<isa::RenamedDevice>(hip.module->open(index));
}

// Listing it loads nothing, because it shuts real AMD GPUs out of the process.
Loaded load_isa() {
  static constexpr BackendModule kModule{nullptr, open_isa};
  if (fs::exists(module_directory() / isa::kRuntimeFile)) return {&kModule, {isa::device_info()}, ""};
  return {.problem =
              "it was not built. In a checkout, ./verify builds it; plain CMake needs -DKASSAY_ISA=ON"};
}

Loaded load(Backend backend) {
  switch (backend) {
    case Backend::kCuda:
      prepare_gpu_runtimes();
      return load_module("CUDA", "libkassay_backend_cuda.so", "KASSAY_CUDA");
    case Backend::kHip:
      if (isa::trouble_source != nullptr) return {.problem = "isa:gfx942 has taken the HIP runtime's place"};
      prepare_gpu_runtimes();
      return load_hip();
    case Backend::kIsa:
      return load_isa();
    case Backend::kEmulator:
      return load_module("emulator", "libkassay_backend_emu.so", "KASSAY_EMULATOR");
    case Backend::kCpu:
      break;
  }
  return {&cpu_backend(), cpu_backend().list(), ""};
}

// A list, so that a mistyped name is bad usage and not a missing card. Any other GPU is cuda:N or hip:N.
constexpr std::array<std::string_view, 23> kArchitectures{
    "gfx942",  "gfx950",  "gfx90a",  "gfx908",  "gfx906", "gfx940", "gfx941", "gfx1030",
    "gfx1100", "gfx1101", "gfx1200", "gfx1201", "sm_90",  "sm_70",  "sm_75",  "sm_80",
    "sm_86",   "sm_87",   "sm_89",   "sm_100",  "sm_103", "sm_120", "sm_121"};

bool is_numbered(std::string_view name, std::string_view prefix) {
  return name.starts_with(prefix) && name.size() > prefix.size() &&
         name.find_first_not_of("0123456789", prefix.size()) == std::string_view::npos;
}

// The back ends that could have a device of this name: none if it is no device name.
std::vector<Backend> backends_for(const std::string& name) {
  if (name == "auto") return {Backend::kCuda, Backend::kHip, Backend::kEmulator};
  if (name == "cpu") return {Backend::kCpu};
  if (name == "emu:gfx942" || name == "emu:sm_90") return {Backend::kEmulator};
  if (name == isa::kDeviceName) return {Backend::kIsa};
  if (is_numbered(name, "cuda:")) return {Backend::kCuda};
  if (is_numbered(name, "hip:")) return {Backend::kHip};
  if (std::ranges::find(kArchitectures, name) == kArchitectures.end()) return {};
  return {name.starts_with("sm_") ? Backend::kCuda : Backend::kHip};
}

std::string describe_what_is_here() {
  std::string text;
  bool has_emulator = false;
  for (const DeviceInfo& device : list_devices()) {
    text += (text.empty() ? "Devices here: " : ", ") + device.name;
    if (!device.emulated && device.platform != KASSAY_PLATFORM_HOST) {
      text += " (" + device.architecture + ", " + device.model + ")";
    }
    has_emulator = has_emulator || device.platform == KASSAY_PLATFORM_EMU_GFX942;
  }
  return text + (has_emulator ? ". To run the kernels on the CPU emulator, use --device emu:gfx942"
                              : ". With the emulator built, --device emu:gfx942 needs no GPU");
}

}  // namespace

fs::path module_directory() {
  if (!chosen_directory().empty()) return chosen_directory();
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" / "kassay";
}

void set_module_directory(const fs::path& directory) { chosen_directory() = directory; }

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (const Backend backend : kBackends) {
    const Loaded loaded = load(backend);
    devices.insert(devices.end(), loaded.devices.begin(), loaded.devices.end());
  }
  return devices;
}

bool is_device_name(const std::string& name) { return !backends_for(name).empty(); }

std::vector<std::string> example_device_names() {
  return {"auto",  "gfx942",     "gfx950",    "gfx90a",     "sm_90", "cuda:0",
          "hip:0", "emu:gfx942", "emu:sm_90", "isa:gfx942", "cpu"};
}

void prepare_runtime(const std::string& name) {
  if (name != isa::kDeviceName) return;
  std::string problem = load_isa().problem;
  if (problem.empty()) problem = isa::load_stand_in(module_directory());
  if (!problem.empty()) throw NoSuchDevice("no device " + name + ": " + problem);
}

std::optional<isa::Trouble> take_isa_trouble() {
  std::optional<isa::Trouble> trouble;
  if (isa::trouble_source != nullptr) isa::trouble_source(&trouble);
  return trouble;
}

std::shared_ptr<Device> open_device(const std::string& name) {
  std::string problems;
  for (const Backend backend : backends_for(name)) {
    const Loaded loaded = load(backend);
    const auto found =
        std::find_if(loaded.devices.begin(), loaded.devices.end(), [&](const DeviceInfo& device) {
          return name == "auto" || name == device.name || name == device.architecture;
        });
    if (found != loaded.devices.end()) {
      return loaded.module->open(static_cast<int>(found - loaded.devices.begin()));
    }
    problems += (problems.empty() ? "" : "; ") + loaded.problem;
  }
  if (problems.empty()) problems = "that is not a device name";
  throw NoSuchDevice("no device " + name + ": " + problems + ". " + describe_what_is_here());
}

fs::path builtin_kernels(const DeviceInfo& device) {
  if (device.platform == KASSAY_PLATFORM_HOST) {
    throw NoSuchDevice("cpu has no built-in kernels: give it a plugin of yours, or use --device emu:gfx942");
  }
  const std::string flavour = device.platform == KASSAY_PLATFORM_HIP ? "hip"
                              : device.emulated                      ? "emu_" + device.architecture
                                                                     : "cuda";
  fs::path path = module_directory() / ("libkassay_kernels_" + flavour + ".so");
  if (!fs::exists(path)) {
    throw NoSuchDevice("the built-in kernels for " + device.name + " were not built: " + path.string() +
                       " is missing. In a checkout, ./verify builds them");
  }
  return path;
}

}  // namespace kassay::device
