"""One pass over a program: the jobs from a position to the end of the epoch, and their results."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamseg._errors import warn
from streamseg._loading.error_log import ErrorLog
from streamseg._loading.fetching import fetch_for, fetched_ahead
from streamseg._loading.jobs import Entry, Epoch, Failures, Item, Job, Mark, Mode, Task, without_partner
from streamseg._loading.program import Program
from streamseg._loading.runner import Runner, Sweep
from streamseg._loading.streams import Planned
from streamseg._plan.keys import derive
from streamseg._plan.order import one_round
from streamseg._plan.schedule import Share
from streamseg._structures.shown import with_classes

_MOST_STAND_INS = 200
_LARGEST_STEP = 1 << 22
_SAMPLES_PLANNED_AT_ONCE = 128


class Delivery(NamedTuple):
    value: Any
    end: int
    is_last: bool
    mark: Mark = Mark()
    rounds: int = 0


def deliveries(
    program: Program, sweep: Sweep, first: int = 0, every: int = 1, renders: bool = False
) -> Generator[Delivery, None, None]:
    """This rank's steps `first`, `first + every`, … See `Mode` for `renders`."""
    length = program.source.plan and program.source.plan.order.length
    if program.size > _LARGEST_STEP and (program.source.is_endless or (length or 0) > _LARGEST_STEP):
        raise ValueError(f"batch({program.size}) is past the limit of {_LARGEST_STEP:,} samples in one step")
    if isinstance(program.source, Planned):
        shares = program.schedule(sweep.place).shares(sweep.start, first, every)
        return _planned(program.source, program.last.task, sweep, shares, renders)
    return _streamed(program, sweep, first, every, renders)


def one_pass(
    program: Program, epoch: int | None = None, first: int = 0, runner: Runner | None = None
) -> Generator[Any, None, None]:
    """What the pipe yields in an epoch, from step `first` on. It runs in this thread, and moves no loader."""
    sweep = Sweep(runner or Runner(ErrorLog(program.error_limit)), program.epoch_at(epoch), program.place())
    for delivery in deliveries(program, sweep, first):
        yield with_classes(delivery.value, program.classes)
        del delivery


def _planned(
    source: Planned, task: Task, sweep: Sweep, shares: Iterator[Share], renders: bool
) -> Generator[Delivery, None, None]:
    runner, epoch, ranks = sweep.runner, sweep.epoch, sweep.place.world_size
    mode = Mode(renders=renders, collects_errors=runner.collects_errors)
    fetch = fetch_for(source.listing, task.chain, epoch, runner.in_processes)
    planned = _steps(source, epoch, shares, task.partners)
    with closing(fetched_ahead(planned, fetch, source.listing, runner.awaited, runner.depth + 1)) as steps:
        jobs = (((share, entries), Job(task, mode, epoch, entries, share.end, ranks)) for share, entries in steps)
        for (share, entries), result in runner.map(jobs):
            attempts = [0] * len(entries)
            while isinstance(result, Failures):
                for (slot, partner), error in result.items():
                    bad = entries[slot] if partner is None else entries[slot].partners[partner]
                    runner.errors.add(source.listing.origin(bad.listed_at), error)
                    if partner is not None:
                        entries[slot] = without_partner(entries[slot], partner)
                        continue
                    attempts[slot] += 1
                    if attempts[slot] > _MOST_STAND_INS:
                        error.add_note(f"{_MOST_STAND_INS} stand-ins in a row were bad too")
                        raise error
                    position = _stand_in(source, epoch, int(share.positions[slot]), attempts[slot])
                    (stand_in,) = source.entries(np.array([position]), epoch, [True], task.partners)
                    entries[slot] = stand_in._replace(rounds=bad.rounds)
                result = runner.submit(Job(task, mode, epoch, entries, share.end))()
            yield Delivery(result, share.end, share.is_last, rounds=entries[-1].rounds)
            del result  # so that its memory can be used again while the next one is awaited


def _steps(
    source: Planned, epoch: Epoch, shares: Iterator[Share], partners: int
) -> Iterator[tuple[Share, list[Entry]]]:
    for block in _growing_blocks(shares):
        positions = np.concatenate([share.positions for share in block])
        fillers = [slot >= share.real for share in block for slot in range(len(share.positions))]
        entries, start = source.entries(positions, epoch, fillers, partners), 0
        for share in block:
            yield share, entries[start : (start := start + len(share.positions))]


def _growing_blocks(shares: Iterator[Share]) -> Iterator[list[Share]]:
    """Steps are planned several at a time, which holds the GIL for less. The first comes alone, for a quick start."""
    count = 1
    while block := list(islice(shares, count)):
        yield block
        count = max(min(2 * count, _SAMPLES_PLANNED_AT_ONCE // len(block[0].positions)), 1)


def _stand_in(source: Planned, epoch: Epoch, position: int, attempt: int) -> int:
    """Another position in the same epoch, so that a stand-in never comes from outside a filter."""
    order = one_round(source.order)
    drawn = derive(epoch.name, "stand-in", position, attempt) % order.finite_length
    return drawn - drawn % order.period + position % order.period


def _streamed(program: Program, sweep: Sweep, first: int, every: int, renders: bool) -> Generator[Delivery, None, None]:
    # For workers, a whole step is one job, unless bad samples must first be left out or a filler may copy an item.
    # Without workers, an item goes through its steps before the next is read, which might close its file.
    runner, quota = sweep.runner, _quota(program, sweep)
    mode = Mode(runs_chain=runner.depth > 0 and not runner.collects_errors and quota is None, renders=renders)
    items = program.last.open_upstream(sweep) if mode.runs_chain else program.last.open(sweep)
    steps = _in_groups(items if quota is None else _exactly(items, quota), program.size, program.drop_last)
    own = islice(steps, first, None, every)
    marked = ((step, False) for step in own) if program.source.is_endless else _marking_the_last(own)
    jobs = (
        ((step[-1].end, is_last, step[-1].mark, step[-1].rounds), Job(program.last.task, mode, sweep.epoch, step))
        for step, is_last in marked
    )
    for place, result in runner.map(jobs):
        yield Delivery(result, *place)


def _marking_the_last(steps: Iterator[list[Item]]) -> Iterator[tuple[list[Item], bool]]:
    step = next(steps, None)
    while step is not None:
        try:
            following = next(steps, None)
        except Exception:
            yield step, False  # the error comes at its own turn
            raise
        yield step, following is None
        step = following


def _quota(program: Program, sweep: Sweep) -> int | None:
    place = sweep.place
    if place.world_size == 1 or program.source.is_endless:
        return None
    quota = program.source.quota(place.world_size, program.tail, sweep.start)
    if quota is None:
        raise ValueError(
            f"a stream cannot promise {place.world_size} ranks the same number of steps; "
            "filter before decode(), make it endless with repeat(), or give it a length with take(n)"
        )
    return quota


def _exactly(items: Iterator[Item], count: int) -> Iterator[Item]:
    """`count` items. If they run out, the last comes again as a filler, so that no other rank waits forever."""
    item = None
    for number in range(count):
        if (fresh := next(items, None)) is None and item and not item.is_filler and number < count - 1:
            warn(f"this rank's stream ended {count - number} samples short of its share, which fillers make up")
        item = fresh or (item and item._replace(is_filler=True))
        if item is None:
            raise ValueError("this rank's share of the stream is empty, so it cannot keep step; use fewer ranks")
        yield item


def _in_groups(items: Iterator[Item], size: int, drop_last: bool) -> Iterator[list[Item]]:
    while len(group := list(islice(items, size))) >= (size if drop_last else 1):
        yield group
