"""FlashMLA's dense decoder, where it is installed, as the peer of mla_decode."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

from torch.nn.utils.rnn import pad_sequence

import kassay


def mla_peers(case: kassay.Case, given: dict[str, Any]) -> dict[str, Callable[[], object]]:
    """Its first call makes a schedule that the others reuse. So its time leaves scheduling out, and ours does not."""
    if case.op != "mla_decode" or importlib.util.find_spec("flash_mla") is None:
        return {}
    import flash_mla

    pages = given["kv_indptr"].diff()
    lengths = (pages - 1) * given["kv"].shape[1] + given["kv_last_page_lens"]
    table = pad_sequence(list(given["kv_page_indices"].split(pages.tolist())), batch_first=True)
    arguments = given["q"].unflatten(0, (len(pages), -1)), given["kv"], table, lengths, given["v_dim"]
    schedule = flash_mla.get_mla_metadata()
    options = {"softmax_scale": given["softmax_scale"], "causal": bool(given["causal"])}
    return {"FlashMLA": partial(flash_mla.flash_mla_with_kvcache, *arguments, *schedule, **options)}
