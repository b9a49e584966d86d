"""Several pipes as one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from streamseg._arguments import integer, numbers, positive
from streamseg._errors import printable
from streamseg._listings.joined import JoinedListing
from streamseg._loading.program import Program
from streamseg._loading.streams import Planned
from streamseg._pipe.datapipe import program_of
from streamseg._pipe.joined_classes import joined_classes
from streamseg._pipe.pipe import Pipe
from streamseg._pipe.planned import plan_of
from streamseg._plan.order import Order, Repeated, Shuffled, Taken, one_round
from streamseg._plan.sampling import Concatenated
from streamseg._steps.parts import Parts
from streamseg._steps.step import Chain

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
    return _joined("concat(…)", parts, [part.plan.order for part in parts.values()], class_names, shuffles=False)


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
        orders.append(Taken(Repeated(Shuffled(order), None), quota))
    return _joined(f"mix(…, {shares.tolist()}, num_samples={count})", parts, orders, class_names, shuffles=True)


def _parts(method: str, pipes: Any) -> dict[str, _Part]:
    if not isinstance(pipes, Mapping | list | tuple) or not pipes:
        raise TypeError(f"{method} takes a list of pipes, or a dict of them by name, got {pipes!r:.60}")
    named = pipes if isinstance(pipes, Mapping) else {str(number): pipe for number, pipe in enumerate(pipes)}
    parts = {}
    for name, pipe in named.items():
        if not isinstance(name, str) or not name or "/" in name:
            raise ValueError(f"a pipe's name must be text without a slash, got {name!r}")
        if not isinstance(pipe, Pipe):
            raise TypeError(f"{method} takes streamseg pipes, but {printable(name)} is a {type(pipe).__name__}")
        program = program_of(pipe)
        parts[name] = _Part(program, plan_of(program, method, must_be_stable=False))
        if getattr(parts[name].plan.listing, "joins", 0) >= _DEEPEST:
            raise ValueError(
                f"{method} is past the limit of {_DEEPEST} joins inside one another; "
                f"collect the pipes in a list, and give it to one {method}"
            )
        if program.chain.partners_needed():
            raise ValueError(f"pipe {printable(name)} combines samples; put that step after {method}")
        if program.sharding is not None:
            raise ValueError(f"pipe {printable(name)} is sharded already; put shard after {method}")
    return parts


def _joined(
    written: str, parts: dict[str, _Part], orders: list[Order], class_names: Sequence[str] | None, shuffles: bool
) -> Pipe[Any]:
    named = {name: part.program for name, part in parts.items()}
    programs = list(named.values())
    for setting, method in (("seed", "seed"), ("epoch", "at_epoch")):
        if len({getattr(program, setting) for program in programs}) > 1:
            raise ValueError(
                f"the pipes differ in {method}(...), which holds for a whole pipe; call it on the joined one"
            )
    listing = JoinedListing([part.plan.listing for part in parts.values()], [f"{name}/" for name in parts])
    order = Concatenated(orders, listing.offsets[:-1])
    limits = [program.error_limit for program in programs if program.error_limit is not None]
    inner = "".join(f"\n    {printable(name)}: " + "\n      .".join(program.calls) for name, program in named.items())
    chains = tuple(program.chain for program in programs)
    program = Program(
        Planned(listing, Shuffled(order) if shuffles else order),
        (f"{written}  # {order.length} samples{inner}",),
        joined_classes(named, class_names),
        Chain((Parts(chains),) if any(chain.steps for chain in chains) else ()),
        may_have_pixels=all(program.may_have_pixels for program in programs),
        seed=programs[0].seed,
        epoch=programs[0].epoch,
        error_limit=sum(limits) if limits else None,
    )
    return Pipe(program)
