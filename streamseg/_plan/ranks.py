"""Which rank this process is."""

import os
from typing import Literal, NamedTuple

import torch.distributed

Tail = Literal["pad", "drop"]


class Place(NamedTuple):
    rank: int = 0
    world_size: int = 1


class Sharding(NamedTuple):
    """What `shard` asked for. Without a `place`, it is found when iteration starts."""

    place: Place | None
    tail: Tail


def find_place() -> Place:
    """From the process group, or else from the variables that torchrun sets."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Place(torch.distributed.get_rank(), torch.distributed.get_world_size())
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if not (rank and world_size):
        return Place()
    if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
        raise ValueError(f"RANK={rank!r} and WORLD_SIZE={world_size!r} name no rank; correct or unset them")
    return Place(int(rank), int(world_size))
