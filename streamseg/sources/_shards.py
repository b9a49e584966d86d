"""WebDataset tar files."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_args

import numpy as np

from streamseg._arguments import option
from streamseg._errors import DataError
from streamseg._formats.points import PointOptions
from streamseg._kernels.permutation import permute
from streamseg._listings.pairing import Orphans
from streamseg._listings.shards.foreign import Options
from streamseg._listings.shards.grouping import Wanted
from streamseg._listings.shards.listing import ShardListing, are_in_several_folders
from streamseg._listings.shards.streamed import ShardStream, first_labels, joined_packs, opened
from streamseg._listings.strings import Strings
from streamseg._loading.feeds import Fed, Feed
from streamseg._loading.program import Program
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import overlapped
from streamseg._storage.patterns import find_shards
from streamseg._storage.tars import is_compressed
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._coding import Palette, checked_coding
from streamseg.sources._point_clouds import column_names

Suffixes = str | Sequence[str] | None


def shards(
    url: PathLike | Sequence[PathLike],
    *,
    image: Suffixes = None,
    semantic: Suffixes = None,
    points: Suffixes = None,
    point_labels: Suffixes = None,
    extras: Suffixes = None,
    columns: Sequence[str] | int | None = None,
    num_classes: int | None = None,
    reduce_zero_label: bool = False,
    label_map: Mapping[int, int] | None = None,
    palette: Palette | None = None,
    ignore_index: int | None = None,
    class_names: Sequence[str] | None = None,
    orphans: Orphans = "warn",
) -> Pipe[Sample]:
    """The samples of WebDataset tar files, in their order. Those from `pack` take no other argument than `url`.

    Plain tar files get an index, and act like a folder. If any is compressed, the pipe is a stream.

    Args:
        url: A tar file, a folder of them, a glob, a brace range such as "train-{000..127}.tar", or a list of these.
        image, semantic, points, point_labels: What follows the key in those files' names, such as "jpg" or
            "seg.png", or several such suffixes. If none is given, they are told from the names. "cls" is `label`.
        extras: The suffixes of the other files to put in `extras` at `decode`; by default all. JSON, text and
            .npy are parsed, and the rest stays bytes.
        columns: As in `point_clouds`.
        num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names: As in `segmentation`.
        orphans: What to do about a sample that lacks a file which others in its shard have, as in `segmentation`.
    """
    given = tuple(name for name, value in locals().items() if name not in ("url", "orphans") and _is_given(value))
    named = {"image": image, "semantic": semantic, "points": points, "point_labels": point_labels}
    roles = tuple((role, suffix) for role, value in named.items() for suffix in _suffixes(role, value) or ())
    if (kinds := {role for role, _ in roles}) and not (
        {"image"} <= kinds <= {"image", "semantic"} or {"points"} <= kinds <= {"points", "point_labels"}
    ):
        raise ValueError("give image=, perhaps with semantic=, or else points=, perhaps with point_labels=")
    if len({suffix for _, suffix in roles}) < len(roles):
        raise ValueError(f"a suffix can name only one thing, got {', '.join(map('='.join, roles))}")
    classes, coding = checked_coding(num_classes, reduce_zero_label, label_map, palette, ignore_index, class_names)
    wanted, point_options = Wanted(roles, _suffixes("extras", extras)), PointOptions(column_names(columns))
    options = Options(wanted, classes, coding, point_options, option("orphans", orphans, get_args(Orphans)), given)
    call, archives = _archives(url)
    if not any(overlapped(is_compressed, archives, archives[0])):
        listing = ShardListing(archives, options)
        return listed_pipe(listing, call, listing.classes)
    feed = _ShardFeed(archives, options)
    return Pipe(Program(Fed(feed), (f"{call}  # a stream",), feed.like[0].classes))


def _is_given(value: object) -> bool:
    return value is not None and value is not False


def _suffixes(name: str, given: Suffixes) -> tuple[str, ...] | None:
    if given is None:
        return None
    suffixes = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(suffix, str) and suffix.strip(".") for suffix in suffixes):
        raise TypeError(f"{name} must be a suffix such as 'jpg' or 'seg.png', or several, got {given!r}")
    return tuple(suffix.lower().removeprefix(".") for suffix in suffixes)


def _archives(url: Any) -> tuple[str, list[str]]:
    """The call as it is shown, and the files."""
    patterns = list(url) if isinstance(url, Iterable) and not isinstance(url, str | bytes) else [url]
    if not patterns:
        raise ValueError("shards got an empty list")
    if not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise TypeError(f"shards takes a path or a URL, or a list of them, got a {type(url).__name__}")
    if isinstance(url, set | frozenset):  # else each rank would list the shards in an order of its own
        patterns.sort(key=os.fspath)
    found = list(map(find_shards, patterns))
    archives = [archive for _, own in found for archive in own]
    if (most := Counter(archives).most_common(1)[0])[1] > 1:
        raise ValueError(f"{most[0]} is named {most[1]} times; to see samples more often, use repeat or weighted")
    return f"shards({found[0][0]!r}{', …' * (len(found) > 1)})", archives


class _ShardFeed(Feed):
    def __init__(self, archives: list[str], options: Options) -> None:
        super().__init__(archives, is_endless=False, is_repeatable=True)
        self._archives, self._options = archives, options
        self.digest = Strings(map(os.path.basename, archives)).digest()
        kinds = ((kind, archive) for archive in archives if (kind := opened(archive, options)[0]))
        if (like := next(kinds, None)) is None:
            problem = "expected files such as 0001.jpg and 0001.cls, found none"
            raise DataError(archives[0], problem, kind="invalid", fix="check the shards")
        self.like = like
        self._joined = joined_packs(archives) if like[0].roles is None and are_in_several_folders(archives) else {}
        if "semantic" in (like[0].roles or ()):
            options.coding.learn(first_labels(like[1], options))

    def made(self, shuffle_key: int | None) -> ShardStream:
        order = np.arange(len(self._archives))
        order = order if shuffle_key is None else permute(order, len(order), shuffle_key)
        return ShardStream([self._archives[number] for number in order], self._options, self.like, self._joined)
