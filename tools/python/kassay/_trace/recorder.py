"""Runs the reference, and records each aten op that it comes to."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from kassay._kernel import Unsupported
from kassay._trace import values
from kassay._trace.ops.complex_numbers import in_real_numbers
from kassay._trace.memory import MemoryLimit, foreseen_elements
from kassay._trace.ops.attention import FORWARD as ATTENTIONS
from kassay._trace.ops.moves import converted
from kassay._trace.ops.norms import BATCH_NORMS
from kassay._trace.program import Call, Inside, Kind, Output, Place, Program, Ref
from kassay._trace.storages import fills_storage, key_of, snapshot, whole_storage
from kassay._trace.tracing import MOVES, RECIPES, RULES, STEPWISE_RECIPES, Tracing

aten = torch.ops.aten
_OURS, _TORCH = os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(torch.__file__) + os.sep
# From a call, its op, its arguments, its results in the reference and the position of one among those that are tensors.
Audit = Callable[[Call, Any, Sequence[Any], dict[str, Any], Any, int], tuple[Inside, frozenset[int]]]


def tensors_in(tree: Any) -> list[Tensor]:
    """For the arguments and results of an op. tree_leaves would take longer than a small op does."""
    if isinstance(tree, (list, tuple, dict)):
        return [x for item in (tree.values() if isinstance(tree, dict) else tree) for x in tensors_in(item)]
    return [tree] if isinstance(tree, Tensor) else []


def _listed(results: Any) -> Sequence[Any]:
    return results if isinstance(results, (list, tuple)) and not isinstance(results, Ref) else [results]


def _argument(op: Any, name: str, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
    for i, declared in enumerate(op._schema.arguments):
        if declared.name == name:
            return arguments[i] if i < len(arguments) else named.get(name, declared.default_value)
    return None


class Recorder(TorchDispatchMode):
    def __init__(self, limit: MemoryLimit, audit: Audit | None = None) -> None:
        super().__init__()
        self.tracing = Tracing()
        self.refusal: Unsupported | None = None  # kept, in case the reference catches it
        self._limit, self._audit = limit, audit
        self._own: set[Any] = set()  # the memory that was made during the run
        self._originals: dict[Any, tuple[Tensor, Tensor]] = {}
        self._outside: FrameType | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Spares the import of Dynamo, which takes seconds."""
        return False

    def run(
        self, function: Callable[[], Any], outputs_of: Callable[[Any], list[tuple[str, Tensor]]]
    ) -> Program:
        """Puts back whatever the function wrote to memory that was there before."""
        self._outside = sys._getframe()
        try:
            with self:
                returned = function()
            if self.refusal:
                raise self.refusal
            return self._finished(outputs_of(returned))
        finally:
            self._outside = None
            self._restore()

    def run_one(
        self, op: Any, arguments: Sequence[Any], named: dict[str, Any], out: Any, result: int
    ) -> Program:
        """For one result of an op that has given `out`, on inputs that count as exact."""
        try:
            self.by_arithmetic(op, arguments, named, out)
            wanted = tensors_in(out)[result]
            return self._finished([("0", wanted)] if self.tracing.storages.is_traced(wanted) else [])
        finally:
            self._restore()

    def _restore(self) -> None:
        for memory, original in self._originals.values():
            memory.copy_(original)

    def _finished(self, outputs: list[tuple[str, Tensor]]) -> Program:
        t, program = self.tracing, self.tracing.program
        rounded: dict[Any, torch.dtype] = {}
        for position, (name, returned) in enumerate(outputs):
            tensor = values.as_bytes(returned)
            ref = t.read(tensor)
            node = base = ref.node if ref.pending == tensor.dtype else t.point(ref)
            while base.keeps_order:
                base = base.inputs[0]
            program.returned.setdefault(base, position)
            if ref.pending == tensor.dtype and program.returned[base] == position:
                rounded[base] = tensor.dtype
            if values.is_fp8(tensor.dtype):
                node = t.node(
                    Kind.STEP,
                    node.shape,
                    [node],
                    lambda c, x, dtype=tensor.dtype: values.rounded(x, "stored", dtype, ""),
                )
            program.outputs.append(Output(name, node, snapshot(tensor)))
        t.go_on_from_stored(rounded)
        program.prune()
        return program

    def begin_call(self, name: str) -> None:
        frames, frame = [], sys._getframe(1)
        while frame is not self._outside and frame.f_back is not None:
            if not frame.f_code.co_filename.startswith(_OURS):
                frames.append(frame)
            frame = frame.f_back
        users = [each for each in frames if not each.f_code.co_filename.startswith(_TORCH)]
        modules = [each for each in frames if each.f_code.co_name == "forward"]
        caller = next(iter(users + modules + frames), None)
        place = Place(caller.f_code.co_filename, caller.f_lineno) if caller else Place("the reference", 0)
        self.tracing.call = Call(name, place, (name, *((id(each.f_code), each.f_lasti) for each in frames)))

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
                return self._dispatch(op, args, kwargs or {})
        except Unsupported as refusal:
            self.refusal = self.refusal or refusal
            raise

    def _dispatch(self, op: Any, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        t, name = self.tracing, op.overloadpacket.__name__
        if not t.open_recipes:
            self.begin_call(str(op.overloadpacket))
        known = op.namespace in ("aten", "prims") and any(name in table for table in (MOVES, RULES, RECIPES))
        if (not known or op._overloadname == "other") and op.has_kernel_for_dispatch_key(
            torch._C.DispatchKey.CompositeImplicitAutograd
        ):
            with self:
                return op.decompose(*arguments, **named)
        inputs = tensors_in((arguments, named))
        if name in ("polar", "complex", "view_as_complex") or any(x.is_complex() for x in inputs):
            return self._on_complex(op, arguments, named)
        self._check(op, inputs, arguments, named)
        if torch.Tag.inplace_view in op.tags or op.is_view or name in ("_unsafe_view", "_reshape_alias"):
            return op(*arguments, **named)
        if name == "copy_":
            return self._copy(*arguments[:2])
        if op._schema.is_mutable:
            return self._in_place(op, arguments, named)
        if name in ATTENTIONS:
            self._limit.require(arguments[0][..., 0].numel() * arguments[1].shape[-2], t.call.place)
        self._limit.require(foreseen_elements(op, arguments, inputs), t.call.place)
        # A batch norm does not declare that it changes its statistics. Its recipe changes them.
        spared = (
            [x.clone() if i in (3, 4) and x is not None else x for i, x in enumerate(arguments)]
            if name in BATCH_NORMS
            else arguments
        )
        out = op(*spared, **named)
        self._check(op, tensors_in(out), (), {})
        memory = {key_of(x) for x in inputs}
        fresh = [x for x in tensors_in(out) if key_of(x) not in memory]
        self._own.update(key_of(x) for x in fresh)
        if tensors_in(out) and not fresh and not known:
            return out
        if not t.open_recipes:
            self._limit.require(sum(x.numel() for x in fresh), t.call.place)
            t.call.narrow = next(
                (x.dtype for x in tensors_in(out) + inputs if x.dtype in values.HALVES), None
            )
        self._record(op, arguments, named, out, inputs)
        return out

    def _on_complex(self, op: Any, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        if (op.is_view or op is aten._unsafe_view.default) and op is not aten._conj.default:
            return op(*arguments, **named)
        with self:
            result = None if op._schema.is_mutable else in_real_numbers(op, arguments)
        return self.tracing.refuse("has no error rule for complex numbers") if result is None else result

    def _check(self, op: Any, tensors: list[Tensor], arguments: Sequence[Any], named: dict[str, Any]) -> None:
        t, program = self.tracing, self.tracing.program
        if op.namespace not in ("aten", "prims", "prim", "profiler"):
            t.refuse("is a custom op, whose arithmetic cannot be seen")
        if (
            torch.Tag.nondeterministic_seeded in op.tags
            and arguments
            and _argument(op, "dropout_p", arguments, named) != 0
        ):
            t.refuse("draws random numbers, which a kernel cannot be held to: pass them in as an input")
        for x in tensors:
            if x.layout != torch.strided or x.is_nested or x.is_complex() or x.is_quantized or x.is_meta:
                t.refuse("works on a tensor that is sparse, nested, complex, quantized or without data")
            if type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__:
                t.refuse(f"works on a {type(x).__name__}, whose arithmetic cannot be seen")
            if x.dtype in values.HALVES and program.half != torch.bfloat16:
                program.half = x.dtype

    def _record(
        self, op: Any, arguments: Sequence[Any], named: dict[str, Any], out: Any, inputs: list[Tensor]
    ) -> None:
        t, name, results = self.tracing, op.overloadpacket.__name__, tensors_in(out)
        if op.namespace == "prims" and name != "convert_element_type":
            t.refuse()
        if results and all(x.numel() == 0 for x in results):
            return
        if name in MOVES and self._apply(MOVES[name], op, arguments, named, out, rounds=False):
            return
        if (
            results
            and (coded := next((x for x in inputs if x.dtype in values.HELD_AS_BYTES), None)) is not None
        ):
            t.refuse(f"is given {coded.dtype}, which can only be moved or converted")
        gives_floats = any(x.dtype.is_floating_point for x in results)
        if inputs and all(x.numel() == 0 for x in inputs):
            return
        if results and (
            gives_floats
            or name in ("sort", "topk")
            or any(x.dtype.is_floating_point or t.storages.is_traced(x) for x in inputs)
        ):
            if self._audit and not t.open_recipes:
                if self._audited(self._audit, op, arguments, named, out):
                    return
            elif self.by_arithmetic(op, arguments, named, out):
                return
        if gives_floats and name != "histc":
            t.refuse()
        # A count, or what is no floating-point number, follows exactly from the inputs, if those are known exactly.
        for x in inputs:
            t.concrete(x)

    def _audited(
        self, audit: Audit, op: Any, arguments: Sequence[Any], named: dict[str, Any], out: Any
    ) -> bool:
        """Each gradient has only the inner roundings that it shows itself. The later results of a forward op are
        for its backward pass, and go with the first."""
        t, results = self.tracing, tensors_in(out)
        seen = [
            audit(t.call, op, arguments, named, out, i)
            for i in range(len(results) if "backward" in op.__name__ else 1)
        ]
        refs: dict[int, Ref] = {}
        for inside, rounded in dict.fromkeys(seen):
            t.call = dataclasses.replace(t.call, inside=inside, rounded=rounded, inner_uses=0)
            if not self.by_arithmetic(op, arguments, named, out):
                return False
            if len(set(seen)) > 1:
                refs |= {i: t.read(results[i]) for i, each in enumerate(seen) if each == (inside, rounded)}
        for i, ref in refs.items():
            self._keep(results[i], ref)
        return True

    def by_arithmetic(self, op: Any, arguments: Sequence[Any], named: dict[str, Any], out: Any) -> bool:
        """Records a rule or a recipe for the results of the op. False if it has none."""
        t, name = self.tracing, op.overloadpacket.__name__
        if t.call.inside and name in STEPWISE_RECIPES:
            return self._follow(STEPWISE_RECIPES[name], op, arguments, named, out)
        if name in RULES and self._apply(RULES[name], op, arguments, named, out, rounds=True):
            return True
        gives_floats = any(x.dtype.is_floating_point for x in tensors_in(out))
        recipe = RECIPES.get(name) or (
            decomposition_table.get(op) if gives_floats and name not in RULES else None
        )
        return (
            recipe is not None
            and op not in t.open_recipes
            and self._follow(recipe, op, arguments, named, out)
        )

    def _apply(
        self,
        rule: Callable[..., Any],
        op: Any,
        arguments: Sequence[Any],
        named: dict[str, Any],
        out: Any,
        rounds: bool,
    ) -> bool:
        t = self.tracing
        refs = rule(t, op, out, *arguments, **named)
        if refs is NotImplemented:
            return False
        for tensor, ref in zip(_listed(out), _listed(refs)):
            if ref is not None:
                self._keep(tensor, self._as_result(ref, tensor) if rounds else ref)
        is_step = (
            rounds and torch.Tag.pointwise in op.tags and isinstance(out, Tensor) and out.is_floating_point()
        )
        if is_step and not t.open_recipes and refs.node.call is t.call:
            first = refs.node.inputs[:1]
            for node in filter(None, (refs.node, refs.node.regrouped)):
                node.is_whole_op = all(
                    x.call is not node.call or x.kind in (Kind.POINT, Kind.GIVEN) for x in first
                )
        return True

    def _as_result(self, ref: Ref, tensor: Tensor) -> Ref:
        t = self.tracing
        if (
            t.call.inside is Inside.PARTIAL_SUMS
            and t.call.narrow
            and not t.open_recipes
            and tensor.dtype.is_floating_point
            and not ref.node.counts_roundings
        ):
            ref = Ref(t.blind(t.point(ref), t.call.narrow))
        return t.stored(ref, tensor.dtype)

    def _keep(self, tensor: Tensor, ref: Ref) -> None:
        if ref.node.shape != tuple(tensor.shape):
            raise AssertionError(
                f"the rule of {self.tracing.call.name} gave {ref.node.shape} for {tuple(tensor.shape)}"
            )
        self.tracing.storages.write(tensor, ref, fresh=True)

    def _follow(
        self, recipe: Callable[..., Any], op: Any, arguments: Sequence[Any], named: dict[str, Any], out: Any
    ) -> bool:
        t = self.tracing
        kept = tensors_in(arguments[3:5]) if op.overloadpacket.__name__ in BATCH_NORMS else []

        def widened(x: Any) -> Any:
            if isinstance(x, torch.dtype):
                return torch.float32 if values.is_narrow(x) else x
            if not isinstance(x, Tensor) or not values.is_narrow(x.dtype) or any(x is each for each in kept):
                return x
            return (
                x.float()
                if x.dtype in values.NAMES
                else t.refuse(f"is given {x.dtype}, which has no error rule")
            )

        t.open_recipes.append(op)
        try:
            with self, torch.no_grad():
                traced = recipe(*tree_map(widened, arguments), **tree_map(widened, named))
        finally:
            t.open_recipes.pop()
        if traced is NotImplemented:
            return False
        followed = _listed(traced)
        for i, tensor in enumerate(_listed(out)):
            source = followed[i] if i < len(followed) else None
            if not isinstance(tensor, Tensor) or (
                i > 0 and not tensor.dtype.is_floating_point and source is None
            ):
                continue
            if source is None or source.numel() != tensor.numel():  # scratch for the op's own backward pass
                self._keep(tensor, t.undefined(tensor.shape))
            elif t.storages.is_traced(source) or tensor.dtype.is_floating_point:
                ref = t.reshape(t.read(source), tensor.shape)
                self._keep(tensor, self._as_result(ref, tensor) if tensor.dtype.is_floating_point else ref)
        return True

    def _in_place(self, op: Any, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        """As the same op without effects, and then a copy."""
        name = op.overloadpacket.__name__
        written = [each.name for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]
        plain = {"_index_put_impl_": "index_put"}.get(name, name.removesuffix("_"))
        if (
            name.endswith("_")
            and written == [op._schema.arguments[0].name]
            and isinstance(arguments[0], Tensor)
        ):
            targets, arguments = [arguments[0]], arguments[:4] if plain == "index_put" else arguments
        elif all(isinstance(named.get(each), Tensor) for each in written):
            targets, named = (
                [named[each] for each in written],
                {key: x for key, x in named.items() if key not in written},
            )
        else:
            self.tracing.refuse()
        if not hasattr(aten, plain):
            self.tracing.refuse()
        with self:
            for target, result in zip(targets, _listed(getattr(aten, plain)(*arguments, **named))):
                (target if target.shape == result.shape else target.resize_(result.shape)).copy_(result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _copy(self, target: Tensor, source: Tensor) -> Tensor:
        t, key = self.tracing, key_of(target)
        if key not in self._own and key not in self._originals:
            memory = whole_storage(target, torch.uint8)
            self._originals[key] = memory, memory.clone()
        ref = converted(t, None, target, source) if target.numel() else None
        if ref is None and not fills_storage(target) and t.storages.is_traced(target):
            ref = t.given(snapshot(source.to(target.dtype).expand(target.shape)))
        t.storages.write(target, ref)
        return target.copy_(source)
