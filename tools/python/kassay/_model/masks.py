"""Each way to do attention has its own form of mask, or none."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from kassay._model.snapshots import is_dense

# An additive mask hides a key with at most this.
_HIDDEN = -9000


def is_activation(x: Tensor) -> bool:
    """It is no mask and has no indices."""
    if not x.is_floating_point() or not is_dense(x) or x.dim() < 2 or x.element_size() == 1:
        return x.is_floating_point()
    return not ((x == 0) | (x <= _HIDDEN)).all()


def in_form_of(theirs: Any, own: Any) -> Any:
    """Between a boolean mask and an additive one: `theirs`, but hiding what `own` does. Otherwise `theirs`."""
    if not (isinstance(theirs, Tensor) and isinstance(own, Tensor)) or own.shape != theirs.shape:
        return theirs
    boolean, additive = (own, theirs) if own.dtype == torch.bool else (theirs, own)
    if boolean.dtype != torch.bool or not additive.is_floating_point() or is_activation(additive):
        return theirs
    differs = boolean != (additive == 0)
    if differs.sum() > differs.numel() / 2:  # Here true means hidden.
        differs = ~differs
    if theirs is boolean:
        return theirs ^ differs
    return theirs.masked_fill(differs, 0).masked_fill(differs & (theirs == 0), torch.finfo(theirs.dtype).min)
