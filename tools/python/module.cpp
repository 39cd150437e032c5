#include <chrono>
#include <utility>

#include "bindings.h"
#include "kassay/compare/diagnosis/advice.h"
#include "kassay/device/discovery.h"
#include "kassay/device/host/memory.h"
#include "kassay/reference/support/input_error.h"
#include "kassay/reference/support/loop_watch.h"

namespace kassay::python {
namespace {

// Python's handlers run only when it has the GIL, and a loop may last minutes.
void hear_signals() {
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point last;
  if (Clock::now() - last < std::chrono::milliseconds(100)) return;
  const nb::gil_scoped_acquire held;
  last = Clock::now();
  if (PyErr_CheckSignals() != 0) throw Raised(nb::python_error());
}

void raise_again(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (Raised& raised) {
    raised.error.restore();
  }
}

}  // namespace

Values to_values(const Texts& texts) {
  Values values;
  for (const auto& [name, text] : texts) values.set(name, text);
  return values;
}

nb::object byte_array(std::shared_ptr<std::byte> memory, std::size_t bytes) {
  using Owner = std::shared_ptr<std::byte>;
  std::byte* data = memory.get();
  const nb::capsule owner(new Owner(std::move(memory)),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  return nb::cast(nb::ndarray<nb::numpy, std::uint8_t>(data, {bytes}, owner));
}

}  // namespace kassay::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace kassay;
  using namespace kassay::python;
#ifdef KASSAY_NEEDS_AVX2
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) {
    throw nb::import_error(
        "this build of kassay needs AVX2 and FMA, which this processor lacks; "
        "install it with -Ccmake.define.KASSAY_CPU_LEVEL=x86-64");
  }
#endif
  module.attr("version") = KASSAY_VERSION;
  const nb::exception<InputError> input_error(module, "InputError", PyExc_ValueError);
  const nb::exception<device::NoSuchDevice> no_such_device(module, "NoSuchDevice", PyExc_RuntimeError);
  const nb::exception<device::OutOfMemory> out_of_memory(module, "OutOfMemory", PyExc_MemoryError);
  nb::register_exception_translator(raise_again);
  speak_to(Caller::Python);
  watch_loops(hear_signals);

  module.def("set_module_directory", [](const std::string& path) { device::set_module_directory(path); });
  module.def("map_pages", [](std::size_t bytes) { return byte_array(device::map_pages(bytes), bytes); });
  bind_catalogue(module);
  bind_judging(module);
  bind_arrays(module);
  bind_own_ops(module);
  bind_running(module);
}
