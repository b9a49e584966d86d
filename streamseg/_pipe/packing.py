"""Writing a source as shards."""

import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Any

from streamseg._arguments import positive
from streamseg._listings.joined import split_keys
from streamseg._listings.listing import Listing
from streamseg._listings.shards.listing import ShardListing
from streamseg._listings.shards.notes import NOTES_NAME, Notes, stem_of
from streamseg._listings.shards.packing import Packed, packed
from streamseg._loading.program import Program
from streamseg._pipe.datapipe import program_of
from streamseg._pipe.pipe import Pipe
from streamseg._pipe.progress import progress_bar
from streamseg._steps.step import Chain
from streamseg._storage import absolute
from streamseg._storage.tar_writer import TarWriter
from streamseg._storage.tars import INDEX_SUFFIX
from streamseg._storage.writing import Staging, require_empty
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike

_READERS, _REMOTE_READERS = 4, 32


def pack(pipe: Pipe[Sample], destination: PathLike, *, shard_mb: float = 256, progress: bool = True) -> list[str]:
    """Write the samples of epoch 0 as WebDataset shards with their indexes, and return the shards' paths.

    Files are copied as they are, with notes on how their labels are read, so `sources.shards(destination)` gives
    the same batches, splits and folds as `pipe`. Samples that no file stands for are stored as arrays. No shard
    appears until all are whole.

    Args:
        pipe: Before `decode`. It may be filtered, shuffled, split or joined, and maps may set keys, labels or extras.
        destination: A new or empty folder, local or in an object store.
        shard_mb: A shard ends with the sample that takes it past this many 10⁶ bytes.
        progress: Draw a bar, if there is a terminal or a notebook.
    """
    if not isinstance(pipe, Pipe):
        raise TypeError(f"pack takes a pipe from ss.sources, got a {type(pipe).__name__}")
    program, folder, limit = program_of(pipe), absolute(destination), positive("shard_mb", shard_mb) * 1e6
    _require_packable(program)
    staging = Staging(folder)
    require_empty(folder)
    is_remote = program.source.plan is not None and program.source.plan.listing.is_remote
    group_of = _grouping(program)
    each = pipe.map(_packed).shard(0, 1)
    with each.loader(_REMOTE_READERS if is_remote else _READERS) as loader, staging, progress_bar(progress) as bar:
        samples = _counted(loader, bar, None if program.is_stream else len(each))
        whole, count = _each_once(sample for sample in samples if sample), 0
        try:
            for first in whole:
                _write_shard(staging, chain([first], whole), program.classes, group_of, limit)
                count += 1
            if not count:
                raise ValueError("there is nothing to pack: the pipe is empty")
            names = [f"shard-{number:06}-of-{count:06}.tar" for number in range(count)]
            staging.commit([name + ending for name in names for ending in ("", INDEX_SUFFIX)])
        except OSError as error:
            if error.errno is None or error.filename:
                raise
            raise OSError(error.errno, error.strerror, folder) from error
    return [os.path.join(folder, name) for name in names]


def _require_packable(program: Program) -> None:
    if program.batching is not None or program.sharding is not None or program.source.is_endless:
        raise ValueError("pack takes each sample once; give it the source without batch, shard or repeat")
    for step in Chain(program.chain.earlier + program.chain.steps).all_steps():
        if not step.is_map:
            raise ValueError(f"pack copies files as they are; give it the source before {step.kind}")


def _grouping(program: Program) -> Callable[[Packed], str] | None:
    """Without the source's groups, a split of the shards would part one scan's slices or one image's tiles."""
    if (plan := program.source.plan) is None:
        return None
    listing = plan.listing
    if type(listing).group is Listing.group or (isinstance(listing, ShardListing) and not listing.has_groups):
        return None
    indices = plan.order.members().tolist()
    groups = dict(zip(indices, split_keys(listing, indices), strict=True))

    @cache
    def by_key() -> dict[str, str]:
        """For a sample that a map has made anew, and that so has no index."""
        return {listing.key(index): group for index, group in groups.items()}

    return lambda one: groups[one.listed_at] if one.listed_at in groups else by_key().get(one.key, one.key)


def _counted(items: Iterable[Any], bar: Any, total: int | None) -> Iterator[Any]:
    """rich's `track` has a thread that outlives an error, and in rich 13.0 keeps the program from ending."""
    task = bar.add_task("Packing", total=total)
    for item in items:
        yield item
        bar.advance(task)


def _packed(sample: Sample) -> Packed | tuple[()]:
    """Nothing for a sample that stands in for a bad one."""
    return () if getattr(sample, "is_filler", False) else packed(sample)


def _each_once(samples: Iterable[Packed]) -> Iterator[Packed]:
    keys = set()
    for sample in samples:
        if sample.key in keys or not sample.key:
            raise ValueError(
                f"each sample needs a key of its own, but {sample.key!r} is none; "
                "pack before repeat or weighted, or set keys in a map"
            )
        keys.add(sample.key)
        yield sample


def _write_shard(
    staging: Staging,
    samples: Iterator[Packed],
    classes: Classes,
    group_of: Callable[[Packed], str] | None,
    limit: float,
) -> None:
    """And its index."""
    readings: dict[str, int] = {}
    keys, rows, groups = [], [], list[str]()
    with tempfile.TemporaryFile(dir=staging.scratch) as body:
        tar = TarWriter(body)
        for sample in samples:
            keys.append(sample.key)
            groups += [group_of(sample)] if group_of else []
            row = {"reading": readings.setdefault(sample.reading, len(readings)), **sample.row}
            rows.append(json.dumps(row, separators=(",", ":")))
            for suffix, data in sample.contents.items():
                tar.add(f"{stem_of(sample.key)}.{suffix}", data)
            if tar.size >= limit:
                break
        with staging.created() as file:
            notes = Notes(classes, tuple(readings), keys, rows, groups or None)
            index = tar.finish(file, NOTES_NAME, notes.encoded(tar.digest()))
    with staging.created() as file:
        file.write(index.encoded())
