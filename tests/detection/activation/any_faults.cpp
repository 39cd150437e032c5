// Faults that a kernel of any op can have, planted in activations.
#include <chrono>
#include <csignal>
#include <thread>

#include "activation/kernel.h"

namespace kassay::detection::activation {
namespace {

void store_plainly(const Operands& o, Index i, Index j, float value) { o.y.store(o.y.offset(i, j), value); }

void store_one_past_each_row(const Operands& o) {
  for (Index i = 0; i < o.m; ++i) {
    if (i + 1 == o.m || o.y.strides[0] > o.n) store_plainly(o, i, o.n, 0);
  }
}

float load_at_32_bit_byte_offset(const Operands& o, Index i, Index j) {
  const int width = bytes_of(o.x.dtype);
  return o.x.load(static_cast<std::uint32_t>(o.x.offset(i, j) * width) / width);
}

// Each result is legal, as after atomics in a changing order.
float silu_that_changes_with_each_run(float x, int run) {
  return x / (1 + Intrinsics{run % 3 == 0   ? Nudge::Larger
                             : run % 3 == 1 ? Nudge::Smaller
                                            : Nudge::None}
                      .exp(-x));
}

void run_differently_each_time(const kassay_call* call) {
  static int runs = 0;
  Kernel{{.silu = [run = runs++](float x) { return silu_that_changes_with_each_run(x, run); }}}(call);
}

void loop_for_ever_on_a_tail(Operands& o) {
  while (o.n % 8 != 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

void read_through_aligned_pointer(Operands& o) {
  o.x.data = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(o.x.data) / 16 * 16);
}

// Right unless y is x.
float load_after_clearing_the_output(const Operands& o, Index i, Index j) {
  store_plainly(o, i, j, 0);
  return o.x(i, j);
}

const Specimens kFaults({
    {"the store truncates", Kind::Round, "silu", Kernel{.round = Round::Truncate}, "--allow truncate"},
    {"the last partial vector is skipped", Kind::Tail, "gelu",
     Kernel{.prepare = [](Operands& o) { o.n -= o.n % 8; }}, "Never written: in y, the last 3 columns",
     "n=515"},
    {"the tail is copied, not activated", Kind::Tail, "gelu_quick",
     Kernel{.store = [](const Operands& o, Index i, Index j,
                        float value) { store_plainly(o, i, j, j < o.n / 16 * 16 ? value : o.x(i, j)); }},
     "are a copy of x.\nWhere: in y, the last 7 columns", "n=1031"},
    {"one element is written past each row", Kind::Tail, "silu_and_mul",
     Kernel{.finish = store_one_past_each_row}, "past the end of y"},
    {"a block covers 8192 columns and does not loop", Kind::Variant, "silu",
     Kernel{.prepare = [](Operands& o) { o.n = std::min<Index>(o.n, 8192); }}, "columns from 8192 on",
     "n=16391"},
    {"the input's row stride is ignored", Kind::Stride, "gelu_tanh",
     Kernel{.prepare = [](Operands& o) { o.x.strides[0] = o.n; }}, "the failure needs strides", "pad="},
    {"the input takes the output's stride", Kind::Stride, "silu",
     Kernel{.prepare = [](Operands& o) { o.x.strides[0] = o.y.strides[0]; }}, "the failure needs strides",
     "pad="},
    {.name = "the input's byte offset has 32 bits",
     .kind = Kind::Ovf32,
     .op = "silu_and_mul",
     .run = Kernel{.load = load_at_32_bit_byte_offset},
     .says = "only large offsets go wrong",
     .first = "stride.x=1073741832",
     .huge = true},
    {.name = "rows lie on a grid axis that ends at 65,535",
     .kind = Kind::Grid,
     .op = "gelu",
     .run = Kernel{.prepare = [](Operands& o) { o.m = std::min<Index>(o.m, 65535); }},
     .says = "rows from 65,535 on",
     .first = "m=65537",
     .huge = true},
    {"the input is used as scratch", Kind::Poison, "gelu_and_mul",
     Kernel{.finish = [](const Operands& o) { o.x.store(0, o.y(0, 0) + 1); }}, "overwrote its input x[0, 0]"},
    {"nothing is launched", Kind::Variant, "gelu_new", [](const kassay_call*) {}, "Never written: all of y"},
    {"the old output is scaled by 0 and added", Kind::Poison, "silu",
     Kernel{.store = [](const Operands& o, Index i, Index j,
                        float value) { store_plainly(o, i, j, 0 * o.y(i, j) + value); }},
     "poison: "},
    {"the bits differ from run to run", Kind::Race, "silu", run_differently_each_time, "repeat: ", "/f32/"},
    {"an unaligned pointer crashes the kernel", Kind::Align, "gelu_fast",
     Kernel{.prepare =
                [](Operands& o) {
                  if (reinterpret_cast<std::uintptr_t>(o.y.data) % 16 != 0) std::raise(SIGBUS);
                }},
     "the failure needs unaligned addresses", "offset.y"},
    {.name = "a tail makes the loop endless",
     .kind = Kind::Tail,
     .op = "gelu",
     .run = Kernel{.prepare = loop_for_ever_on_a_tail},
     .says = "had not finished",
     .first = "n=7/",
     .timeout = 0.3},
    {"the input pointer is rounded down to 16 bytes", Kind::Align, "silu",
     Kernel{.prepare = read_through_aligned_pointer}, "hold the right values of 1 element earlier",
     "offset.x=1"},
    {.name = "the output is cleared first, though declared to work in place",
     .kind = Kind::State,
     .op = "gelu",
     .run = Kernel{.load = load_after_clearing_the_output},
     .says = "the failure needs an output in place",
     .first = "inplace",
     .declaration = {.flags = KASSAY_MAY_ALIAS}},
    {.name = "it keeps another convention than it declares",
     .kind = Kind::Round,
     .op = "silu_and_mul",
     .run = Kernel{.rounds_gate = true},
     .says = "Matches the convention round-then-gate",
     .declaration = {.convention = "round-once"}},
});

}  // namespace
}  // namespace kassay::detection::activation
