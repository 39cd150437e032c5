"""The processes of a collective, joined by torch.distributed."""

from __future__ import annotations

import functools
from typing import Any

from kassay._core import InputError

MOST_RANKS = 8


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

    def all_gather(self, data: bytes) -> list[bytes]:
        import torch.distributed as dist

        gathered = [b""] * self.world
        dist.all_gather_object(gathered, data, group=self._group)
        return gathered


def join_ranks(rank: int | None, world: int | None) -> Ranks | None:
    if rank is None and world is None:
        return None
    if rank is None or world is None or not 2 <= world <= MOST_RANKS:
        raise InputError(f"give both rank= and world=, for 2 to {MOST_RANKS} processes")
    return Ranks(rank, world)
