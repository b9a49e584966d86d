"""The methods that keep samples on disk."""

import os

from streamseg._arguments import positive
from streamseg._loading.program import Program
from streamseg._pipe.building import derived, require_unbatched
from streamseg._pipe.planned import refuse_draws
from streamseg._steps.cached import Cache
from streamseg._steps.step import Chain
from streamseg._storage import absolute, is_url
from streamseg._storage.disk_cache import DiskCache
from streamseg._typing import PathLike


def cache(program: Program, folder: PathLike, *, max_gb: float = 50, version: str = "") -> Program:
    """Keep each sample on disk as the steps so far leave it, so that later epochs and runs skip them.

    An entry is made again if it is damaged, or if its files, its labels or one of those steps has changed.
    Ranks and runs may share the folder.

    Args:
        folder: On a local disk.
        max_gb: Its size, in 10⁹ bytes. Samples that do not fit are computed each time.
        version: Change it when something changes that the cache cannot see, such as a file that your map opens.
    """
    require_unbatched(program, "cache")
    chain, place, capacity = program.chain, absolute(folder), int(positive("max_gb", max_gb) * 1e9)
    if not isinstance(version, str):
        raise TypeError(f"version must be a string, got {version!r}")
    if is_url(place) or os.path.isfile(place):
        raise ValueError(f"cache takes a local folder, got {place}")
    refuse_draws(program, "cache")
    if not chain.steps:
        fix = "do the costly work in a map before it" if program.may_have_pixels else "put .decode() before it"
        fix = "put it before the step that makes this a stream" if chain.earlier else fix
        raise ValueError(f"cache saves the work of steps, and there is none here; {fix}")
    step = Cache.of(chain, DiskCache(place, capacity), version)
    return derived(program, str(step), chain=Chain((step,), chain.earlier))
