// The parts of kassay._core. kassay/_core.pyi describes them as Python sees them.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <memory>
#include <string>

#include "kassay/reference/op/knob.h"

namespace kassay::python {

namespace nb = nanobind;

using Texts = std::map<std::string, std::string>;

Values to_values(const Texts& texts);
// A NumPy array of bytes that keeps `memory` alive.
nb::object byte_array(std::shared_ptr<std::byte> memory, std::size_t bytes);

void bind_catalogue(nb::module_& module);
void bind_judging(nb::module_& module);
void bind_running(nb::module_& module);

}  // namespace kassay::python
