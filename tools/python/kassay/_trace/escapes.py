"""Catches the ways in which a tensor's values leave PyTorch without an aten op, or stay behind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes

from kassay._kernel import Unsupported
from kassay._trace.recorder import Recorder, tensors_in

_TO_OTHER_CODE = ("numpy", "__array__", "__dlpack__", "data_ptr")


class Escapes(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._gradients: dict[int, tuple[Tensor, Tensor | None]] = {}

    def _note_gradients(self, outputs: Any) -> None:
        """Of the leaves that a backward pass from these is about to reach."""
        steps, seen = [x.grad_fn for x in tensors_in(outputs)], set()
        while steps:
            step: Any = steps.pop()
            if step is not None and step not in seen:
                seen.add(step)
                steps += [earlier for earlier, _ in step.next_functions]
                if hasattr(step, "variable"):
                    self._gradients.setdefault(id(step.variable), (step.variable, step.variable.grad))

    def restore_gradients(self) -> None:
        for leaf, gradient in self._gradients.values():
            leaf.grad = gradient

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if name == "backward":
            self._note_gradients(args[:1])
        if name == "tolist" or name in _TO_OTHER_CODE:
            self._recorder.begin_call(f"Tensor.{name}")
            tracing = self._recorder.tracing
            try:
                if name != "tolist" and args[0].is_floating_point():
                    tracing.refuse("hands a tensor to code whose arithmetic cannot be seen")
            except Unsupported as refusal:
                self._recorder.refusal = refusal
                raise
            with _disable_current_modes():
                tracing.concrete(args[0])
        return function(*args, **(kwargs or {}))
