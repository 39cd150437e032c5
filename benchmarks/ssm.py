"""mamba_ssm's Triton kernels on a case's inputs: the whole batch in one call, in mamba_ssm's own layout.

It takes a ragged batch as one row with `seq_idx`, and its chunks run on through that row. So there a stage gets as many
of the case's chunks as it would have made itself: the work is its own, and the answer is not the case's.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import kassay

import mamba
from chunking import sequence_slices

Call = Callable[[], object]
Given = dict[str, Any]


class Rows:
    """A case's tensors as rows of one length."""

    def __init__(self, given: Given) -> None:
        self.given = given
        self.chunk: int = given["decay"].shape[-1] if "decay" in given else given["chunk"]
        whole = "cu_seqlens" in given
        self.ends: Tensor = given["cu_seqlens"][1:] if whole else given["last_token_ids"]
        self.packed: int = whole or given["packed"]
        lengths = self.ends.diff(prepend=self.ends.new_zeros(1)) if self.packed else self.ends
        ragged = bool((lengths != lengths[0]).any())
        self.count = 1 if ragged else len(lengths)
        self.chunks_each = -(-int(lengths.sum()) // (self.count * self.chunk))
        self.seq_idx = torch.repeat_interleave(lengths).int()[None] if ragged else None

    def _owned(self, tensor: Tensor, by_chunk: bool) -> Tensor:
        spans = sequence_slices(self.ends, self.packed, self.chunk, len(tensor), len(tensor))
        return torch.cat([tensor[span[by_chunk]] for span in spans])

    def tokens(self, name: str) -> Tensor | None:
        return (
            self._owned(self.given[name], False).unflatten(0, (self.count, -1))
            if name in self.given
            else None
        )

    def chunks(self, name: str) -> Tensor:
        return self._owned(self.given[name], True)[: self.count * self.chunks_each].unflatten(
            0, (self.count, -1)
        )

    def steps(self, name: str) -> Tensor:
        return self.chunks(name).transpose(1, 2).contiguous()

    def initial_state(self) -> Tensor | None:
        """A row has one, however many sequences are in it."""
        return self.given["initial_state"][: self.count] if "initial_state" in self.given else None


def dense_pn(states: Tensor, given: Given) -> Tensor:
    return mamba.as_pn(states, given["state_layout"]).contiguous()


def step_options(given: Given) -> Given:
    limits = given["dt_min"], given["dt_max"]
    return {"dt_bias": given.get("dt_bias"), "dt_softplus": bool(given["softplus"]), "dt_limit": limits}


def scan(given: Given) -> Call:
    rows = Rows(given)
    x, dt, b, c, z = map(rows.tokens, ("x", "dt", "B", "C", "z"))
    initial = rows.initial_state()
    return partial(
        mamba.mamba_chunk_scan_combined,
        *(x, dt, given["A"], b, c, rows.chunk, given.get("D"), z),
        initial_states=None if initial is None else dense_pn(initial, given),
        seq_idx=rows.seq_idx,
        cu_seqlens=given["cu_seqlens"],
        return_final_states=True,
        return_varlen_states=rows.seq_idx is not None,
        **step_options(given),
    )


def chunk_cumsum(given: Given) -> Call:
    rows = Rows(given)
    function = mamba.ssd_chunk_state._chunk_cumsum_fwd
    return partial(function, rows.tokens("dt"), given["A"], rows.chunk, **step_options(given))


def chunk_state(given: Given) -> Call:
    rows = Rows(given)
    tensors = rows.tokens("B"), rows.tokens("x"), rows.steps("delta"), rows.steps("decay")
    return partial(mamba.ssd_chunk_state._chunk_state_fwd, *tensors, rows.seq_idx)


def state_passing(given: Given) -> Call:
    rows = Rows(given)
    initial = rows.initial_state()
    return partial(
        mamba.ssd_state_passing._state_passing_fwd,
        rows.chunks("chunk_states").flatten(-2),
        rows.steps("decay")[..., -1].contiguous(),
        None if initial is None else initial.flatten(-2),
        rows.seq_idx,
        rows.chunk,
        out_dtype=torch.bfloat16,
    )


def chunk_bmm(given: Given) -> Call:
    """With no `seq_idx`: it would only add a mask, which the op does not have."""
    rows = Rows(given)
    return partial(mamba.ssd_bmm._bmm_chunk_fwd, rows.tokens("C"), rows.tokens("B"), rows.chunk)


def chunk_scan(given: Given) -> Call:
    rows = Rows(given)
    return partial(
        mamba.ssd_chunk_scan._chunk_scan_fwd,
        *(rows.chunks("CB"), rows.tokens("x"), rows.steps("delta"), rows.steps("decay"), rows.tokens("C")),
        dense_pn(rows.chunks("entry_states"), given),
        *(given.get("D"), rows.tokens("z"), rows.seq_idx),
    )


def state_update(given: Given) -> Call:
    """It works in place, so on a copy of the states."""
    absent = dict.fromkeys(("D", "dt_bias", "z", "slot_mapping"))
    own = {"state": dense_pn(given["state"], given).clone(), "state_layout": "pn"}
    return partial(mamba.state_update.function, **(absent | given | own))


CALLS = {
    f"ssm_{f.__name__}": f
    for f in (scan, chunk_cumsum, chunk_state, state_passing, chunk_bmm, chunk_scan, state_update)
}


def peers(case: kassay.Case, given: Given) -> dict[str, Call]:
    """`given` is the case's inputs and parameters."""
    return {"mamba_ssm": CALLS[case.op](given)}
