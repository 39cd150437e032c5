// Every instruction that can run, by its name. Each family adds its own.
#pragma once

#include "kassay/device/isa/machine/wave.h"

namespace kassay::isa {

// Turns a statement into what it does. It may add operands that the instruction uses without naming them.
using Binder = std::function<Action(Statement&)>;

void define(const std::string& name, Binder binder);
// Throws Trouble for an instruction that is not defined.
Action bind(Statement& statement);

void define_scalar();
void define_control();
void define_integer();
void define_floating();
void define_division();
void define_conversions();
void define_comparisons();
void define_packed();
void define_cross_lane();
void define_matrix();
void define_scalar_memory();
void define_vector_memory();
void define_shared_memory();

}  // namespace kassay::isa

// Their names, one a line, so that the tests can tell if one has no test.
extern "C" __attribute__((visibility("default"))) const char* kassay_isa_instructions();
