"""Gathering values from the ranks that share a pipe."""

from functools import lru_cache
from typing import Any

import torch.distributed as dist

from streamseg._loading.program import Program
from streamseg._plan.ranks import Place


def group_place(program: Program) -> Place:
    """This process's place among those that share the pipe and can reach each other."""
    place = program.place()
    if place.world_size == 1 or not (dist.is_available() and dist.is_initialized()):
        return Place()
    if place != (dist.get_rank(), dist.get_world_size()):
        raise ValueError(f"predictions are joined over the whole process group, but the pipe has shard{tuple(place)}")
    return place


def gathered(program: Program, value: Any) -> list[Any]:
    """The `value` of each process in `group_place`."""
    everyones = [value] * group_place(program).world_size
    if len(everyones) > 1:
        dist.all_gather_object(everyones, value, cpu_group(dist.group.WORLD))
    return everyones


@lru_cache(maxsize=1)
def cpu_group(world: Any) -> Any:
    return world if dist.get_backend(world) == "gloo" else dist.new_group(backend="gloo")
