#include "kassay/device/isa/runtime/modules.h"

#include <fstream>
#include <iterator>
#include <sstream>

#include "kassay/device/isa/runtime/streams.h"

using namespace kassay::isa;

struct ihipModule_t {
  std::shared_ptr<CodeObject> object;
  const void* image = nullptr;  // Of a program's own code, which is loaded on first use.
};

namespace kassay::isa {
namespace {

struct Symbol {
  ihipModule_t* module;
  std::string name;
};

std::mutex modules_mutex;
// By the address of the host's stub or variable. Never destroyed: programs unregister while they exit.
auto& symbols = *new std::map<const void*, Symbol>;

// HIP is not told an image's size. A damaged one must not lead past the memory that can be read.
std::span<const std::byte> readable_from(const void* image) {
  const auto start = reinterpret_cast<U64>(image);
  U64 end = start;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    U64 from = 0, to = 0;
    char dash = 0, readable = 0;
    std::istringstream(line) >> std::hex >> from >> dash >> to >> readable;
    if (from <= end && end < to && readable == 'r') end = to;
  }
  return {static_cast<const std::byte*>(image), end - start};
}

Symbol find(const void* host_address, hipError_t otherwise) {
  const std::lock_guard lock(modules_mutex);
  const auto found = symbols.find(host_address);
  require(found != symbols.end(), otherwise);
  ihipModule_t& module = *found->second.module;
  if (!module.object) module.object = std::make_shared<CodeObject>(readable_from(module.image));
  return found->second;
}

void* variable_of(const void* host_address, std::size_t offset, std::size_t bytes) {
  const Symbol symbol = find(host_address, hipErrorInvalidSymbol);
  const std::span<std::byte> variable = symbol.module->object->variable(symbol.name);
  require(!variable.empty(), hipErrorInvalidSymbol);
  require(offset <= variable.size() && bytes <= variable.size() - offset);
  return variable.data() + offset;
}

void add_symbol(void* module, const void* host_address, const char* name) {
  const std::lock_guard lock(modules_mutex);
  symbols[host_address] = {static_cast<ihipModule_t*>(module), name};
}

}  // namespace

const Kernel& kernel_of(const void* stub) {
  const Symbol symbol = find(stub, hipErrorInvalidDeviceFunction);
  const Kernel* kernel = symbol.module->object->kernel(symbol.name);
  if (kernel == nullptr) damaged("the code object is damaged: it lacks kernel " + symbol.name);
  return *kernel;
}

const Kernel& kernel_of(hipFunction_t function) {
  require(function != nullptr, hipErrorInvalidHandle);
  return *reinterpret_cast<const Kernel*>(function);
}

}  // namespace kassay::isa

// What clang's generated code calls.
#pragma GCC visibility push(default)
extern "C" {

void* __hipRegisterFatBinary(const void* const* wrapper) { return new ihipModule_t{.image = wrapper[1]}; }

void __hipUnregisterFatBinary(void* module) {
  const std::unique_ptr<ihipModule_t> owned(static_cast<ihipModule_t*>(module));
  const std::lock_guard lock(modules_mutex);
  std::erase_if(symbols, [&](const auto& entry) { return entry.second.module == module; });
}

// Both have more parameters, which are of no use here.
void __hipRegisterFunction(void* module, const void* stub, const char* name) {
  add_symbol(module, stub, name);
}
void __hipRegisterVar(void* module, const void* variable, const char* name) {
  add_symbol(module, variable, name);
}
}
#pragma GCC visibility pop

hipError_t hipModuleLoad(hipModule_t* module, const char* fname) {
  return serve([&] {
    std::ifstream file(fname, std::ios::binary);
    require(file.is_open(), hipErrorFileNotFound);
    const std::string bytes = (std::ostringstream() << file.rdbuf()).str();
    try {
      *module = new ihipModule_t{std::make_shared<CodeObject>(std::as_bytes(std::span(bytes)))};
    } catch (const Trouble& trouble) {
      throw Trouble(trouble.kind, std::string(fname) + ": " + trouble.what());
    }
  });
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  return serve([&] { *module = new ihipModule_t{std::make_shared<CodeObject>(readable_from(image))}; });
}

hipError_t hipModuleLoadDataEx(hipModule_t* module, const void* image, unsigned int /*count*/,
                               hipJitOption* /*options*/, void** /*values*/) {
  return hipModuleLoadData(module, image);
}

hipError_t hipModuleUnload(hipModule_t module) {
  return serve([&] { delete module; });
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* kname) {
  return serve([&] {
    require(module != nullptr, hipErrorInvalidHandle);
    *function = reinterpret_cast<hipFunction_t>(module->object->kernel(kname));
    require(*function != nullptr, hipErrorNotFound);
  });
}

hipError_t hipModuleGetGlobal(hipDeviceptr_t* dptr, size_t* bytes, hipModule_t hmod, const char* name) {
  return serve([&] {
    require(hmod != nullptr, hipErrorInvalidHandle);
    const std::span<std::byte> variable = hmod->object->variable(name);
    require(!variable.empty(), hipErrorNotFound);
    if (dptr != nullptr) *dptr = variable.data();
    if (bytes != nullptr) *bytes = variable.size();
  });
}

hipError_t hipGetSymbolAddress(void** devPtr, const void* symbol) {
  return serve([&] { *devPtr = variable_of(symbol, 0, 0); });
}

hipError_t hipMemcpyToSymbolAsync(const void* symbol, const void* src, size_t sizeBytes, size_t offset,
                                  hipMemcpyKind kind, hipStream_t stream) {
  void* to = nullptr;
  const hipError_t found = serve([&] { to = variable_of(symbol, offset, sizeBytes); });
  return found != hipSuccess ? found : hipMemcpyAsync(to, src, sizeBytes, kind, stream);
}

hipError_t hipMemcpyToSymbol(const void* symbol, const void* src, size_t sizeBytes, size_t offset,
                             hipMemcpyKind kind) {
  const hipError_t copied = hipMemcpyToSymbolAsync(symbol, src, sizeBytes, offset, kind, nullptr);
  return copied != hipSuccess ? copied : hipStreamSynchronize(nullptr);
}

hipError_t hipMemcpyFromSymbol(void* dst, const void* symbol, size_t sizeBytes, size_t offset,
                               hipMemcpyKind kind) {
  void* from = nullptr;
  const hipError_t found = serve([&] { from = variable_of(symbol, offset, sizeBytes); });
  return found != hipSuccess ? found : hipMemcpy(dst, from, sizeBytes, kind);
}
