"""Several pipes as one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from streamseg._arguments import flag, integer, numbers, positive
from streamseg._batching.collate import Batching
from streamseg._batching.shares import Share, SharedBatching
from streamseg._errors import printable
from streamseg._listings.joined import JoinedListing
from streamseg._loading.program import Program
from streamseg._loading.streams import Planned
from streamseg._pipe.datapipe import program_of
from streamseg._pipe.joined_classes import joined_classes
from streamseg._pipe.pipe import Pipe
from streamseg._pipe.planned import plan_of
from streamseg._plan.chunked import shuffled
from streamseg._plan.order import Order, Repeated, Taken, one_round
from streamseg._plan.sampling import Alternating, Concatenated
from streamseg._steps.parts import Parts
from streamseg._steps.step import Chain
from streamseg._structures.batch import Batch
from streamseg._structures.classes import Classes

T = TypeVar("T")
_DEEPEST = 100
"""Each join inside another makes every key longer, so a loop of them costs the square of their number."""
Pipes: TypeAlias = Sequence[Pipe[T]] | Mapping[str, Pipe[T]]


class _Part(NamedTuple):
    program: Program
    plan: Planned


def concat(pipes: Pipes[T], *, class_names: Sequence[str] | None = None) -> Pipe[T]:
    """One pipe after another. Each keeps its own steps, which see its own keys.

    Labels are not translated, so the pipes must agree on what each class id means, and on `ignore_index`.
    One may have further named classes at the end.

    Args:
        pipes: A list, or a dict by name. Keys become "0/key", "1/key", … or "name/key", so they stay unique.
            None may be sharded, batched, endless or a stream.
        class_names: The joined pipe's classes. Give them where your maps have brought the pipes to common ids, or
            where the sources have different numbers of unnamed classes.
    """
    parts = _parts("concat", pipes)
    for name, part in parts.items():
        if part.plan.is_endless:
            raise ValueError(
                f"concat would never leave the endless pipe {printable(name)}; repeat after it, or use mix"
            )
    classes = _classes(parts, class_names)
    listing = _listing(parts, classes)
    order = Concatenated([part.plan.order for part in parts.values()], listing.offsets[:-1])
    return Pipe(_joined("concat(…)", parts, Planned(listing, order), classes))


def mix(
    pipes: Pipes[T],
    weights: Sequence[float] | Mapping[str, float],
    *,
    num_samples: int,
    class_names: Sequence[str] | None = None,
) -> Pipe[T]:
    """Shuffle several pipes together in fixed shares, whatever their sizes.

    In each epoch, a pipe gives a new random choice of its samples. None comes twice before all have come once.

    Args:
        pipes, class_names: As in `concat`. The pipes may be endless.
        weights: Each pipe's share of the epoch, in any unit: a list, or a dict by name.
        num_samples: The epoch's length, over all ranks.
    """
    parts, count = _parts("mix", pipes), integer("num_samples", num_samples, 1)
    if isinstance(weights, Mapping):
        if weights.keys() != parts.keys():
            raise ValueError(f"weights must name the pipes {list(parts)}, got {list(weights)}")
        weights = [weights[name] for name in parts]
    shares = np.array([positive("weights", weight) for weight in numbers("weights", weights)])
    if len(shares) != len(parts):
        raise ValueError(f"mix takes one weight for each of the {len(parts)} pipes, got {len(shares)}")
    quotas = np.diff(np.floor(shares.cumsum() / shares.sum() * count + 0.5), prepend=0).astype(int).tolist()
    orders: list[Order] = []
    for (name, part), quota in zip(parts.items(), quotas, strict=True):
        order = one_round(part.plan.order)
        if not (quota and order.length):
            raise ValueError(
                f"pipe {printable(name)} would never be drawn: it is empty, or its share of {count} rounds to 0"
            )
        orders.append(Taken(Repeated(shuffled(order, part.plan.listing.chunks()), None), quota))
    classes = _classes(parts, class_names)
    listing, written = _listing(parts, classes), f"mix(…, {shares.tolist()}, num_samples={count})"
    plan = Planned(listing, shuffled(Concatenated(orders, listing.offsets[:-1]), listing.chunks()))
    return Pipe(_joined(written, parts, plan, classes))


def mix_batches(
    pipes: Pipes[Batch],
    *,
    num_batches: int | None = None,
    merge: bool = False,
    class_names: Sequence[str] | None = None,
) -> Pipe[Any]:
    """Give every step one full batch from each pipe, such as a labelled and an unlabelled one. It shards and resumes.

    Each pipe is shuffled, and starts a new round when it runs out. Put `seed`, `shard` and maps of batches after it.

    Args:
        pipes: Each ends in `batch`, whose size is its share on each rank. A dict by name yields dicts of batches, and
            a list yields tuples. Keys are as in `concat`.
        num_batches: The epoch's steps, added up over all ranks; what the ranks cannot share evenly is left out. By
            default the epoch ends when every pipe has had a whole round, or never if they are all endless.
        merge: Yield one `Batch`, with the pipes' samples in their order. They must then agree as in `concat`, and in
            the options of `batch`.
        class_names: With `merge`, as in `concat`.
    """
    parts, batchings = _batched_parts(pipes)
    if not flag("merge", merge) and class_names is not None:
        raise ValueError("class_names= needs merge=True; otherwise each batch has its own pipe's classes")
    sizes, rounds = [own.size for own in batchings], [one_round(part.plan.order) for part in parts.values()]
    if not all(order.length for order in rounds):
        raise ValueError("mix_batches cannot fill a batch from an empty pipe")
    longest = max(-(-order.finite_length // size) for order, size in zip(rounds, sizes, strict=True))
    count = longest if num_batches is None else integer("num_batches", num_batches, 1)
    classes = _classes(parts, class_names) if merge else None
    listing = _listing(parts, classes)
    orders = [
        Taken(Repeated(order if order.shuffles else shuffled(order, part.plan.listing.chunks()), None), count * size)
        for order, part, size in zip(rounds, parts.values(), sizes, strict=True)
    ]
    order: Order = Alternating(orders, listing.offsets[:-1], sizes)
    if num_batches is None and all(part.plan.is_endless for part in parts.values()):
        order = Repeated(order, None)
    if classes is not None:
        if len(alike := {replace(own, size=sum(sizes), drop_last=True, num_classes=None) for own in batchings}) > 1:
            raise ValueError("to be merged, the pipes must give batch the same options, but for the size")
        widths = (classes.number or 0, *(own.num_classes or 0 for own in batchings))
        batching = replace(alike.pop(), num_classes=max(widths) or None)
    else:
        each = [part.program.classes for part in parts.values()]
        classes = next((own for own in each if own.number), each[0])
        shares = tuple(map(Share, parts, batchings, each))
        batching = SharedBatching(sum(sizes), drop_last=True, shares=shares, is_named=isinstance(pipes, Mapping))
    program = _joined(f"mix_batches(…, num_batches={count})", parts, Planned(listing, order), classes)
    return Pipe(replace(program, batching=batching))


def _batched_parts(pipes: Any) -> tuple[dict[str, _Part], list[Batching]]:
    """The pipes up to their `batch`, and its arguments."""
    unbatched, batchings = dict[str, Pipe[Any]](), []
    for name, pipe in _named("mix_batches", pipes).items():
        program = program_of(pipe)
        if type(program.batching) is not Batching or program.after.steps:
            raise ValueError(f"pipe {printable(name)} must end in batch(); put maps of batches after mix_batches")
        unbatched[name] = Pipe(replace(program, batching=None))
        batchings.append(program.batching)
    return _parts("mix_batches", unbatched), batchings


def _named(method: str, pipes: Any) -> Mapping[str, Pipe[Any]]:
    if not isinstance(pipes, Mapping | list | tuple) or not pipes:
        raise TypeError(f"{method} takes a list of pipes, or a dict of them by name, got {pipes!r:.60}")
    named = pipes if isinstance(pipes, Mapping) else {str(number): pipe for number, pipe in enumerate(pipes)}
    for name, pipe in named.items():
        if not isinstance(name, str) or not name or "/" in name:
            raise ValueError(f"a pipe's name must be text without a slash, got {name!r}")
        if not isinstance(pipe, Pipe):
            raise TypeError(f"{method} takes streamseg pipes, but {printable(name)} is a {type(pipe).__name__}")
    return named


def _parts(method: str, pipes: Any) -> dict[str, _Part]:
    parts = {}
    for name, pipe in _named(method, pipes).items():
        program = program_of(pipe)
        parts[name] = _Part(program, plan_of(program, method, must_be_stable=False))
        if getattr(parts[name].plan.listing, "joins", 0) >= _DEEPEST:
            raise ValueError(
                f"{method} is past the limit of {_DEEPEST} joins inside one another; "
                f"collect the pipes in a list, and give it to one {method}"
            )
        if program.chain.partners_needed():
            fix = "mix_batches cannot do that" if method == "mix_batches" else f"put that step after {method}"
            raise ValueError(f"pipe {printable(name)} combines samples; {fix}")
        if program.sharding is not None:
            raise ValueError(f"pipe {printable(name)} is sharded already; put shard after {method}")
    return parts


def _listing(parts: dict[str, _Part], common: Classes | None) -> JoinedListing:
    """Without `common` classes, each pipe keeps its own."""
    listings, prefixes = [part.plan.listing for part in parts.values()], [f"{name}/" for name in parts]
    return JoinedListing(listings, prefixes, common is None or common.category_ids is not None)


def _classes(parts: dict[str, _Part], class_names: Sequence[str] | None) -> Classes:
    return joined_classes({name: part.program for name, part in parts.items()}, class_names)


def _joined(written: str, parts: dict[str, _Part], plan: Planned, classes: Classes) -> Program:
    named = {name: part.program for name, part in parts.items()}
    programs = list(named.values())
    for setting, method in (("seed", "seed"), ("epoch", "at_epoch")):
        if len({getattr(program, setting) for program in programs}) > 1:
            raise ValueError(
                f"the pipes differ in {method}(...), which holds for a whole pipe; call it on the joined one"
            )
    limits = [program.error_limit for program in programs if program.error_limit is not None]
    inner = "".join(f"\n    {printable(name)}: " + "\n      .".join(program.calls) for name, program in named.items())
    chains = tuple(program.chain for program in programs)
    return Program(
        plan,
        (f"{written}  # {one_round(plan.order).length} samples{inner}",),
        classes,
        Chain((Parts(chains),) if any(chain.steps for chain in chains) else ()),
        may_have_pixels=all(program.may_have_pixels for program in programs),
        seed=programs[0].seed,
        epoch=programs[0].epoch,
        error_limit=sum(limits) if limits else None,
    )
