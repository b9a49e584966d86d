"""Several pipes as one."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from streamseg._arguments import integer, numbers, positive
from streamseg._errors import warn
from streamseg._listings.joined import JoinedListing
from streamseg._loading.program import Program
from streamseg._loading.streams import Planned
from streamseg._pipe.pipe import Pipe
from streamseg._pipe.planned import plan_of
from streamseg._plan.order import Order, Repeated, Shuffled, Taken, one_round
from streamseg._plan.sampling import Concatenated
from streamseg._steps.parts import Parts
from streamseg._steps.step import Chain
from streamseg._structures.classes import Classes

T = TypeVar("T")
Pipes: TypeAlias = Sequence[Pipe[T]] | Mapping[str, Pipe[T]]


def concat(pipes: Pipes[T]) -> Pipe[T]:
    """One pipe after another. Each keeps its own steps, which see its own keys.

    Args:
        pipes: A list, or a dict by name. Keys become "0/key", "1/key", … or "name/key", so they stay unique.
            None may be sharded, batched, endless or a stream.
    """
    programs = _programs("concat", pipes)
    for name, program in programs.items():
        if program.source.is_endless:
            raise ValueError(f"concat would never leave the endless pipe {name}; repeat after it, or use mix")
    return _joined("concat(…)", programs, [plan_of(p, "concat", False).order for p in programs.values()], False)


def mix(pipes: Pipes[T], weights: Sequence[float] | Mapping[str, float], *, num_samples: int) -> Pipe[T]:
    """Shuffle several pipes together in fixed shares, whatever their sizes.

    In each epoch, a pipe gives a new random choice of its samples. None comes twice before all have come once.

    Args:
        pipes: As in `concat`. They may be endless.
        weights: Each pipe's share of the epoch, in any unit: a list, or a dict by name.
        num_samples: The epoch's length, over all ranks.
    """
    programs, count = _programs("mix", pipes), integer("num_samples", num_samples, 1)
    if isinstance(weights, Mapping):
        if weights.keys() != programs.keys():
            raise ValueError(f"weights must name the pipes {list(programs)}, got {list(weights)}")
        weights = [weights[name] for name in programs]
    shares = np.array([positive("weights", weight) for weight in numbers("weights", weights)])
    if len(shares) != len(programs):
        raise ValueError(f"mix takes one weight for each of the {len(programs)} pipes, got {len(shares)}")
    quotas = np.diff(np.floor(shares.cumsum() / shares.sum() * count + 0.5), prepend=0).astype(int).tolist()
    orders: list[Order] = []
    for (name, program), quota in zip(programs.items(), quotas, strict=True):
        order = one_round(plan_of(program, "mix", False).order)
        if not (quota and order.length):
            raise ValueError(f"pipe {name} would never be drawn: it is empty, or its share of {count} rounds to 0")
        orders.append(Taken(Repeated(Shuffled(order), None), quota))
    return _joined(f"mix(…, {shares.tolist()}, num_samples={count})", programs, orders, True)


def _programs(method: str, pipes: Any) -> dict[str, Program]:
    if not isinstance(pipes, Mapping | list | tuple) or not pipes:
        raise TypeError(f"{method} takes a list of pipes, or a dict of them by name, got {pipes!r:.60}")
    named = pipes if isinstance(pipes, Mapping) else {str(number): pipe for number, pipe in enumerate(pipes)}
    for name, pipe in named.items():
        if not isinstance(name, str) or not name or "/" in name:
            raise ValueError(f"a pipe's name must be text without a slash, got {name!r}")
        if not isinstance(pipe, Pipe):
            raise TypeError(f"{method} takes streamseg pipes, but {name} is a {type(pipe).__name__}")
        plan_of(pipe._program, method, False)
        if pipe._program.sharding is not None:
            raise ValueError(f"pipe {name} is sharded already; put shard after {method}")
    return {name: pipe._program for name, pipe in named.items()}


def _joined(written: str, named: dict[str, Program], orders: list[Order], shuffles: bool) -> Pipe[Any]:
    programs = list(named.values())
    for setting, method in (("seed", "seed"), ("epoch", "at_epoch")):
        if len({getattr(program, setting) for program in programs}) > 1:
            raise ValueError(
                f"the pipes differ in {method}(...), which holds for a whole pipe; call it on the joined one"
            )
    listing = JoinedListing([plan_of(p, "", False).listing for p in programs], [f"{name}/" for name in named])
    order = Concatenated(orders, listing.offsets[:-1])
    limits = [program.error_limit for program in programs if program.error_limit is not None]
    inner = "".join(f"\n    {name}: " + "\n      .".join(program.calls) for name, program in named.items())
    chains = tuple(program.chain for program in programs)
    program = Program(
        Planned(listing, Shuffled(order) if shuffles else order),
        (f"{written}  # {order.length} samples{inner}",),
        _common_classes(programs),
        Chain((Parts(chains),) if any(chain.steps for chain in chains) else ()),
        may_have_pixels=all(program.may_have_pixels for program in programs),
        seed=programs[0].seed,
        epoch=programs[0].epoch,
        error_limit=sum(limits) if limits else None,
    )
    return Pipe(program)


def _common_classes(programs: list[Program]) -> Classes:
    known = [program.classes for program in programs if program.classes.number is not None]
    if not known:
        return programs[0].classes
    has_maps = any(program.chain.has_user_code for program in programs)  # which may have given them common ids
    if len(ignored := sorted({classes.ignore_index for classes in known})) > 1 and not has_maps:
        warn(f"the pipes ignore different values, {ignored}, so a loss would count one of them; use one ignore_index")
    names = {classes.names for classes in known} - {None}
    if len({classes.number for classes in known}) == 1 and len(names) <= 1:
        best = max(known, key=lambda classes: (classes.names is not None, classes.palette is not None))
        return best if len({classes.category_ids for classes in known}) == 1 else best._replace(category_ids=None)
    if not has_maps:
        found = "; ".join(f"{classes.number} ({', '.join((classes.names or ())[:3])}…)" for classes in known)
        warn(f"the pipes have different classes, so one id may mean two things: {found}; align them with label_map")
    return Classes(ignore_index=known[0].ignore_index)
