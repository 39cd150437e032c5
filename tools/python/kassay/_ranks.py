"""The processes of a collective, joined by torch.distributed."""

from __future__ import annotations

import functools
import json
import sys
import threading
from collections.abc import Mapping
from typing import Any

from kassay._core import InputError

MOST_RANKS = 8
# How long a rank whose kernel gave up waits for the others before it says so.
PATIENCE_SECONDS = 10.0


@functools.lru_cache(maxsize=1)
def _own_group(default_group: object) -> Any:
    """Apart from the kernel's, so that their messages cannot be taken for each other's."""
    import torch.distributed as dist

    return dist.new_group(backend="gloo")


class Ranks:
    def __init__(self, rank: int, world: int) -> None:
        import torch.distributed as dist

        if not dist.is_initialized():
            raise InputError(
                "rank= and world= need torch.distributed.init_process_group() to have been called"
            )
        if (rank, world) != (dist.get_rank(), dist.get_world_size()):
            raise InputError(
                f"this is rank {dist.get_rank()} of {dist.get_world_size()} processes, not rank {rank} of {world}"
            )
        self.rank, self.world = rank, world
        self._group = _own_group(dist.group.WORLD)
        self._refusal = ""

    def note_refusal(self, reason: str) -> None:
        self._refusal = reason

    def _explain_wait(self, reason: str) -> None:
        print(
            f"kassay: rank {self.rank} has left its kernel, and the others may be waiting for it in theirs. "
            f"Every rank must fail or decline alike. It left with: {reason}",
            file=sys.stderr,
            flush=True,
        )

    def all_gather(self, data: bytes) -> list[bytes]:
        import torch.distributed as dist

        gathered = [b""] * self.world
        # The others would hide the cause behind their own time-out, which is half an hour away.
        alarm = threading.Timer(PATIENCE_SECONDS, self._explain_wait, [self._refusal])
        if self._refusal:
            self._refusal = ""
            alarm.start()
        try:
            dist.all_gather_object(gathered, data, group=self._group)
        finally:
            alarm.cancel()
        return gathered

    def require_alike(self, settings: Mapping[str, object]) -> None:
        """Each rank makes its own inputs, so ranks that differ would fail a right kernel, or hang."""
        first, *others = map(json.loads, self.all_gather(json.dumps(settings).encode()))
        for rank, theirs in enumerate(others, 1):
            if differing := [name for name in first if first[name] != theirs[name]]:
                raise InputError(
                    f"every process must make the same call, but ranks 0 and {rank} differ in {', '.join(differing)}"
                )


def join_ranks(rank: int | None, world: int | None) -> Ranks | None:
    if rank is None and world is None:
        return None
    if rank is None or world is None or not 2 <= world <= MOST_RANKS:
        raise InputError(f"give both rank= and world=, for 2 to {MOST_RANKS} processes")
    return Ranks(rank, world)
