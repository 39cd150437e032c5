#include "target.h"

#include "device.h"
#include "kassay/harness/omitted_output.h"

namespace kassay::python {
namespace {

// An answer besides those of kassay_status. Its message is the output.
constexpr int kOmitted = 3;

kassay_status call_python(const nb::object& kernel, const PythonDevice& device, const kassay_call& call) {
  const nb::gil_scoped_acquire held;
  const nb::dict tensors, parameters;
  for (const kassay_tensor& tensor : std::span(call.tensors, call.input_count + call.output_count)) {
    const auto [block, offset] = device.locate(tensor.data);
    tensors[tensor.name] = nb::make_tuple(block, offset, name_of(static_cast<DType>(tensor.dtype)),
                                          Shape(tensor.shape, tensor.shape + tensor.ndim),
                                          Shape(tensor.strides, tensor.strides + tensor.ndim));
  }
  for (const kassay_parameter& parameter : std::span(call.parameters, call.parameter_count))
    parameters[parameter.name] = parameter.text;
  const auto [status, message] = nb::cast<std::pair<int, std::string>>(
      kernel(tensors, parameters, call.rank, call.world, reinterpret_cast<std::uintptr_t>(call.stream)));
  if (status == kOmitted) throw OmittedOutput(message);
  return kassay_refuse(&call, static_cast<kassay_status>(status), message.c_str());
}

Kernel adopt_kernel(const nb::object& caller, const std::shared_ptr<PythonDevice>& device) {
  const nb::object declared = caller.attr("kernel");
  const auto is_set = [&](const char* name) { return nb::cast<bool>(nb::bool_(declared.attr(name))); };
  Kernel kernel{.run = [shared = share(caller),
                        device](const kassay_call& call) { return call_python(*shared, *device, call); },
                .convention = nb::cast<std::string>(declared.attr("convention")),
                .inplace = nb::cast<Texts>(declared.attr("inplace"))};
  if (!is_set("deterministic")) kernel.flags |= KASSAY_NONDETERMINISTIC;
  if (is_set("may_alias")) kernel.flags |= KASSAY_MAY_ALIAS;
  if (is_set("graph")) kernel.flags |= KASSAY_CAPTURABLE;
  return kernel;
}

}  // namespace

Target adopt_target(const nb::object& target) {
  const auto device = std::make_shared<PythonDevice>(target.attr("device"));
  KernelSet kernels{nb::cast<std::string>(target.attr("name")), device->info().platform};
  for (const auto& [op, caller] : nb::cast<std::map<std::string, nb::object>>(target.attr("callers"))) {
    kernels.by_op[op] = adopt_kernel(caller, device);
    check_declaration(op, kernels.by_op[op]);
  }
  return {device, std::move(kernels)};
}

}  // namespace kassay::python
