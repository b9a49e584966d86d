"""The methods that decide which samples come when."""

from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from streamseg._arguments import function, integer, option
from streamseg._errors import warn
from streamseg._loading.feeds import Buffered, Fed
from streamseg._loading.program import Program
from streamseg._loading.streams import Head, Kept, Planned, Rounds
from streamseg._pipe.building import derived, require_unbatched, streamed
from streamseg._plan.chunked import shuffled
from streamseg._plan.order import Filtered, Grouped, Order, Repeated, Taken, within_rounds
from streamseg._plan.ranks import Place, Sharding, Tail
from streamseg._steps.custom import function_name, passes_filter
from streamseg._steps.draws import Occasion


def seed(program: Program, n: int) -> Program:
    """Seed the order and every random step of the whole pipe. The default is 0. Use one seed on all ranks."""
    return derived(program, f"seed({n})", seed=integer("seed", n))


def at_epoch(program: Program, epoch: int) -> Program:
    """Make every pass epoch `epoch`."""
    return derived(program, f"at_epoch({epoch})", epoch=integer("epoch", epoch, 0))


def shuffle(program: Program, *, buffer: int = 1000) -> Program:
    """Shuffle all samples, anew in each epoch.

    Args:
        buffer: A stream without a listing shuffles only within each run of this many items, which it holds
            in memory. A listing needs no buffer, and ignores this.
    """
    require_unbatched(program, "shuffle")
    buffer, source = integer("buffer", buffer, 1), program.source
    if source.plan is not None:
        order = shuffled(source.plan.order, source.plan.listing.chunks())
        return derived(program, "shuffle()", source=source.reordered(order))
    is_plain = source.fed is not None and source.fed == Fed(source.fed.feed)
    buffered = source.refed(buffer=buffer) if is_plain else Buffered(source, buffer)
    return derived(program, f"shuffle(buffer={buffer})", source=buffered)


def group_by_aspect(program: Program, window: int = 1024) -> Program:
    """Bring images of similar shape together, so that batches need less padding. Write it after `shuffle`.

    Each run of `window` samples is sorted by width over height, whatever the ranks and the batch size.
    Sizes come from the annotations, or else from the files' headers, which are read now.
    """
    require_unbatched(program, "group_by_aspect")
    window, source = integer("window", window, 1), program.source
    if source.plan is None:
        raise ValueError("this stream cannot be grouped; group its source")
    order, ratios = source.plan.order, source.plan.listing.aspect_ratios
    order = within_rounds(order, lambda each: Grouped(each, ratios, window))
    return derived(program, f"group_by_aspect(window={window})", source=source.reordered(order))


def shard(program: Program, rank: int | None = None, world_size: int | None = None, *, tail: Tail = "pad") -> Program:
    """Give each rank its share of every step. It applies last, wherever it is written.

    Args:
        rank, world_size: By default they are found when iteration starts: from the process group,
            or else from the variables RANK and WORLD_SIZE. Workers split the work without this.
        tail: If the last step does not divide among the ranks, "pad" adds fillers that are flagged
            in `is_filler`, and "drop" leaves out fewer than `world_size` samples.
    """
    if program.sharding is not None:
        raise ValueError("the pipe is sharded already; a second shard() would lose samples")
    if (rank is None) != (world_size is None):
        raise ValueError("shard takes both rank and world_size, or neither")
    place = None if rank is None else Place(integer("rank", rank, 0), integer("world_size", world_size, 1))
    if place is not None and place.rank >= place.world_size:
        raise ValueError(f"rank must be below world_size={world_size}, got {rank}")
    sharding = Sharding(place, option("tail", tail, get_args(Tail)))
    shown = ([] if place is None else [f"{rank}, {world_size}"]) + ([] if tail == "pad" else [f"tail={tail!r}"])
    return derived(program, f"shard({', '.join(shown)})", sharding=sharding)


def take(program: Program, n: int) -> Program:
    """The first `n` samples of each epoch, counted over all ranks."""
    require_unbatched(program, "take")
    n, source = integer("n", n, 0), program.source
    if isinstance(source, Planned):
        return derived(program, f"take({n})", source=source.reordered(Taken(source.order, n)))
    if isinstance(source, Fed):
        return derived(
            program, f"take({n})", source=source.refed(length=n if source.length is None else min(n, source.length))
        )
    return streamed(program, f"take({n})", lambda stream: Head(stream, n))


def repeat(program: Program, n: int | None = None) -> Program:
    """Make an epoch of `n` rounds, or one without end. Each round has its own shuffle and its own draws."""
    require_unbatched(program, "repeat")
    times, source = None if n is None else integer("n", n, 1), program.source
    if source.is_endless:
        raise ValueError("the pipe is endless already")
    written = f"repeat({'' if times is None else times})"
    if source.plan is not None:
        return derived(program, written, source=source.reordered(Repeated(source.plan.order, times)))
    if source.fed is not None and source.fed.times == 1 and source.fed.length is None:
        return derived(program, written, source=source.refed(times=times))
    return streamed(program, written, lambda stream: Rounds(stream, times))


def filter(program: Program, fn: Callable[[Any], object]) -> Program:
    """Keep the samples for which `fn(sample)` is true.

    Before `decode`, `fn` runs now, once for each listed sample, and the pipe keeps its length. After
    it, or where the samples differ by epoch, as after `shuffle().take(n)`, the pipe becomes a stream.
    """
    require_unbatched(program, "filter")
    written = f"filter({function_name(function('filter', fn))})"
    source = program.source
    if isinstance(source, Planned) and program.chain.is_maps:
        order = _filtered(
            source, source.order, lambda sample: passes_filter(fn, program.chain.run(sample, Occasion("")))
        )
        if order is not None:
            return derived(program, written, source=source.reordered(order))
    return streamed(program, written, lambda stream: Kept(stream, fn))


def replace_errors(program: Program, limit: int) -> Program:
    """Go on past samples that raise `DataError`, before `batch`. A filter on the listing raises at once.

    Another sample of the epoch stands in, flagged in `is_filler`; a stream just leaves the bad one
    out. Each gives a warning and is listed in `Loader.errors`.

    Args:
        limit: How many different bad samples one rank's loader may meet. The next one raises.
    """
    return derived(program, f"replace_errors(limit={limit})", error_limit=integer("limit", limit, 0))


def _filtered(source: Planned, order: Order, predicate: Callable[[Any], object]) -> Order | None:
    """None if the number kept would differ by epoch."""
    if isinstance(order, Repeated) and order.length is None:
        inner = _filtered(source, order.inner, predicate)
        return inner and Repeated(inner, None)
    if not order.is_stable:
        return None
    keep = np.zeros(len(source.listing), np.bool_)
    for index in np.unique(order.locate(np.arange(order.finite_length), 0)[0]):
        keep[index] = bool(predicate(source.listing.sample(int(index))))
    if not keep.any():
        warn(f"filter kept none of the {order.length} samples")
    return Filtered(order, keep)
