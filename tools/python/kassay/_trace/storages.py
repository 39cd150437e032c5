"""What the memory of the reference's tensors holds. A view is then only a way to read it, and needs no rule.

Memory that has no entry is *concrete*: it holds inputs, or what follows from them with no arithmetic.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from kassay._trace import values
from kassay._trace.builder import Builder
from kassay._trace.program import Context, Kind, Ref
from kassay._trace.values import as_bytes


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(tensor: Tensor) -> Layout:
        strides = tuple(0 if n == 1 else stride for n, stride in zip(tensor.shape, tensor.stride()))
        return Layout(tuple(tensor.shape), strides, int(tensor.storage_offset()))

    def order(self) -> list[int]:
        return sorted(range(len(self.shape)), key=lambda axis: -self.strides[axis])

    def is_dense(self, order: list[int]) -> bool:
        step = 1
        for axis in reversed(order):
            if self.shape[axis] != 1 and self.strides[axis] != step:
                return False
            step *= self.shape[axis]
        return self.offset == 0

    def is_row_major(self) -> bool:
        return self.is_dense(list(range(len(self.shape))))

    def within(self, flat: Tensor) -> Tensor:
        strides = (flat.stride(0), *(stride * flat.stride(1) for stride in self.strides))
        return flat.as_strided(
            (len(flat), *self.shape), strides, flat.storage_offset() + self.offset * flat.stride(1)
        )


@dataclass
class _Content:
    ref: Ref
    layout: Layout | None  # None: `ref` is flat, and only for the next write to take over.
    dtype: torch.dtype
    length: int
    flat: Ref | None = None


def key_of(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def whole_storage(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(tensor.untyped_storage())


def _length(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def fills_storage(tensor: Tensor) -> bool:
    layout = Layout.of(tensor)
    return tensor.numel() == _length(tensor) and layout.is_dense(layout.order())


def snapshot(tensor: Tensor) -> Tensor:
    """A copy on the CPU, in which a broadcast stays one."""
    tensor = as_bytes(tensor)
    stored = tensor.detach()[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in tensor.stride())]
    return stored.to("cpu", copy=True).expand(tensor.shape)


class Storages:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._contents: dict[StorageWeakRef, _Content] = {}
        self._snapshots: dict[StorageWeakRef, dict[tuple[Layout, torch.dtype], Ref]] = {}

    def is_traced(self, tensor: Tensor) -> bool:
        tensor, content = as_bytes(tensor), self._contents.get(key_of(tensor))
        if content is None or tensor.numel() == 0:
            return False
        if content.dtype != tensor.dtype:  # Its bits are read as another type.
            own = whole_storage(tensor, content.dtype)[: content.length]
            self._builder.decide(self._flat(content), snapshot(own))
        return content.dtype == tensor.dtype

    def read(self, tensor: Tensor) -> Ref:
        tensor, layout, key = as_bytes(tensor), Layout.of(tensor), key_of(tensor)
        if not self.is_traced(tensor):
            known = self._snapshots.setdefault(key, {})
            if (layout, tensor.dtype) not in known:
                known[layout, tensor.dtype] = self._builder.given(snapshot(tensor))
            return known[layout, tensor.dtype]
        content = self._contents[key]
        if tensor.is_neg() or _length(tensor) != content.length:
            self._builder.refuse("is given a tensor that was resized or is negated lazily")
        if content.layout == layout:
            return content.ref
        if (
            content.layout
            and content.layout.is_row_major()
            and layout.is_row_major()
            and tensor.numel() == content.length
        ):
            return self._builder.reshape(content.ref, layout.shape)
        repeats = tensor.numel() > content.length or any(
            n > 1 and s == 0 for n, s in zip(layout.shape, layout.strides)
        )
        copies = content.layout is None

        def view(flat: Tensor) -> Tensor:
            part = layout.within(flat)
            return (
                values.shared(part)
                if repeats and len(flat) > values.BOUND_FIELDS
                else part.clone()
                if copies
                else part
            )

        return self._builder.move(self._flat(content), layout.shape, view)

    def _flat(self, content: _Content) -> Ref:
        if content.layout is None:
            return content.ref
        if content.flat is None:
            order = [0, *(axis + 1 for axis in content.layout.order())]
            content.flat = self._builder.move(
                content.ref, [content.length], lambda x: x.permute(order).reshape(len(x), -1)
            )
        return content.flat

    def write(self, tensor: Tensor, ref: Ref | None, fresh: bool = False) -> None:
        """Call it before the memory changes, unless that is `fresh`. None: it is all concrete then."""
        tensor, key, layout, length = as_bytes(tensor), key_of(tensor), Layout.of(tensor), _length(tensor)
        if tensor.numel() == 0:
            return
        if ref is None:
            self._contents.pop(key, None)
        elif fills_storage(tensor):
            self._contents[key] = _Content(ref, layout, tensor.dtype, length)
        else:
            if fresh:
                before = self._builder.undefined([length])
            elif self.is_traced(tensor):
                before = self._flat(self._contents[key])
            else:
                before = self._builder.given(snapshot(whole_storage(tensor, tensor.dtype)))
            if math.prod(before.node.shape) != length:
                self._builder.refuse("writes to a tensor that was resized")
            self._contents[key] = _Content(
                self._overwritten(before, layout, ref, tensor.dtype), None, tensor.dtype, length
            )
        self._snapshots.pop(key, None)

    def _overwritten(self, before: Ref, layout: Layout, ref: Ref, dtype: torch.dtype) -> Ref:
        def overwrite(context: Context, old: Tensor, new: Tensor) -> Tensor:
            flat, new = values.alike([old, new])
            if flat is old and not context.may_overwrite:
                flat = old.clone(memory_format=torch.contiguous_format)
            layout.within(flat).copy_(new)
            return flat

        inputs, pending = self._builder.carried([before, ref], dtype)
        return Ref(self._builder.node(Kind.WRITE, before.node.shape, inputs, overwrite), pending)
