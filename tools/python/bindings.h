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

#include "kassay/compare/traced/arrays.h"
#include "kassay/harness/mishap.h"
#include "kassay/reference/formats/tensor.h"
#include "kassay/reference/op/knob.h"

namespace kassay::python {

namespace nb = nanobind;

using Texts = std::map<std::string, std::string>;

// Carries a Python exception that ends the run, such as KeyboardInterrupt, through the harness.
struct Raised : Interrupted {
  // Needs the GIL.
  explicit Raised(const nb::python_error& raised) : Interrupted(raised.what()), error(raised) {}
  nb::python_error error;
};

// By name: a dtype, and the bits as unsigned integers of its width.
using Arrays = std::map<std::string, std::pair<std::string, nb::ndarray<nb::ro, nb::device::cpu>>>;

// By output: f64, with the fields of the error rules' values on the first axis.
using NamedFields = std::vector<std::pair<std::string, nb::ndarray<const double, nb::device::cpu>>>;

TensorMap to_tensors(const Arrays& arrays);
// They borrow the memory.
std::vector<ExpectedArray> expected_arrays(const NamedFields& fields);
// By name: a dtype, a shape and the bytes.
nb::dict dense_copies(const TensorMap& tensors);
Values to_values(const Texts& texts);
// A NumPy array of bytes that keeps `memory` alive.
nb::object byte_array(std::shared_ptr<std::byte> memory, std::size_t bytes);

void bind_arrays(nb::module_& module);
void bind_catalogue(nb::module_& module);
void bind_judging(nb::module_& module);
void bind_own_ops(nb::module_& module);
void bind_running(nb::module_& module);

}  // namespace kassay::python
