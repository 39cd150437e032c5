#include "target.h"

#include <nanobind/stl/set.h>
#include <nanobind/stl/tuple.h>

#include "device.h"

namespace kassay::python {
namespace {

kassay_status call_python(const nb::object& kernel, const PythonDevice& device, const KernelCall& call) {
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
  try {
    const auto [status, message, omitted] = nb::cast<std::tuple<int, std::string, std::set<std::string>>>(
        kernel(tensors, parameters, call.rank, call.world, reinterpret_cast<std::uintptr_t>(call.stream)));
    *call.omitted = omitted;
    return kassay_refuse(&call, static_cast<kassay_status>(status), message.c_str());
  } catch (const nb::python_error& error) {
    throw Raised(error);
  }
}

Kernel adopt_kernel(const nb::object& caller, const std::shared_ptr<PythonDevice>& device) {
  const nb::object declared = caller.attr("kernel");
  const auto is_set = [&](const char* name) { return nb::cast<bool>(nb::bool_(declared.attr(name))); };
  Kernel kernel{.run = [shared = share(caller),
                        device](const KernelCall& call) { return call_python(*shared, *device, call); },
                .convention = nb::cast<std::string>(declared.attr("convention")),
                .inplace = nb::cast<Texts>(declared.attr("inplace")),
                .takes = nb::cast<std::set<std::string>>(nb::set(caller.attr("takes")))};
  if (!is_set("deterministic")) kernel.flags |= KASSAY_NONDETERMINISTIC;
  if (is_set("may_alias")) kernel.flags |= KASSAY_MAY_ALIAS;
  if (is_set("graph")) kernel.flags |= KASSAY_CAPTURABLE;
  if (is_set("inner_strides")) kernel.flags |= KASSAY_INNER_STRIDES;
  if (is_set("f32_input")) kernel.flags |= KASSAY_F32_INPUT;
  if (is_set("no_weight")) kernel.flags |= KASSAY_NO_WEIGHT;
  if (is_set("gate_and_up")) kernel.flags |= KASSAY_GATE_AND_UP;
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
