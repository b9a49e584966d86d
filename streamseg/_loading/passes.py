"""One pass over a program: from a position to the end of the epoch."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamseg._errors import warn
from streamseg._loading.error_log import ErrorLog
from streamseg._loading.executors import Executor, map_in_order
from streamseg._loading.fetching import Fetch, fetched_ahead
from streamseg._loading.jobs import Entry, Failures, Finisher, Item, Job, JobRunner, Mark
from streamseg._loading.program import Program
from streamseg._loading.streams import Mapped, Planned, Reading
from streamseg._plan.keys import derive
from streamseg._plan.order import one_round
from streamseg._plan.ranks import Place
from streamseg._plan.schedule import Share

_MOST_STAND_INS = 200
_SAMPLES_PLANNED_AT_ONCE = 128


class Cursor(NamedTuple):
    """A point in the global sequence. It is the same on every rank."""

    epoch: int
    position: int
    mark: Mark = Mark()


class Delivery(NamedTuple):
    value: Any
    end: int
    is_last: bool
    mark: Mark = Mark()


class Route(NamedTuple):
    """Which steps this process makes: those of `place`, and of them `first`, `first + every`, …"""

    place: Place
    first: int = 0
    every: int = 1


def epoch_name(program: Program, epoch: int) -> str:
    return f"{program.seed}/{epoch}"


def job_runner(program: Program, source: Planned, renders: bool) -> JobRunner:
    finish = Finisher(program.batching, program.after, renders)
    return JobRunner(source.listing.reader, program.chain, finish, program.error_limit is not None)


def planned_pass(
    source: Planned, name: str, shares: Iterator[Share], executor: Executor, errors: ErrorLog, fetch: Fetch | None
) -> Generator[Delivery, None, None]:
    with closing(fetched_ahead(_steps(source, name, shares), fetch)) as steps:
        jobs = (((share, job), job) for share, entries in steps for job in [Job(name, share.end, entries)])
        for (share, job), result in map_in_order(executor, jobs):
            attempts = [0] * len(job.entries)
            while isinstance(result, Failures):
                for slot, error in result.items():
                    errors.add(source.listing.origin(job.entries[slot].listed_at), error)
                    attempts[slot] += 1
                    if attempts[slot] > _MOST_STAND_INS:
                        error.add_note(f"{_MOST_STAND_INS} stand-ins in a row were bad too")
                        raise error
                    position = _stand_in(source, name, int(share.positions[slot]), attempts[slot])
                    (job.entries[slot],) = source.entries(np.array([position]), name, [True])
                result = executor.submit(job)()
            yield Delivery(result, share.end, share.is_last)
            del result  # so that its memory can be used again while the next one is awaited


def _steps(source: Planned, name: str, shares: Iterator[Share]) -> Iterator[tuple[Share, list[Entry]]]:
    for block in _growing_blocks(shares):
        positions = np.concatenate([share.positions for share in block])
        fillers = [slot >= share.real for share in block for slot in range(len(share.positions))]
        entries, start = source.entries(positions, name, fillers), 0
        for share in block:
            yield share, entries[start : (start := start + len(share.positions))]


def _growing_blocks(shares: Iterator[Share]) -> Iterator[list[Share]]:
    """Steps are planned several at a time, which holds the GIL for less. The first comes alone, for a quick start."""
    count = 1
    while block := list(islice(shares, count)):
        yield block
        count = max(min(2 * count, _SAMPLES_PLANNED_AT_ONCE // len(block[0].positions)), 1)


def _stand_in(source: Planned, name: str, position: int, attempt: int) -> int:
    """Another position in the same epoch, so that a stand-in never comes from outside a filter."""
    return derive(name, "stand-in", position, attempt) % one_round(source.order).finite_length


def stream_pass(
    program: Program, cursor: Cursor, route: Route, threads: Executor, errors: ErrorLog
) -> Generator[Delivery, None, None]:
    reading = Reading(epoch_name(program, cursor.epoch), route.place, cursor.position, threads, errors, cursor.mark)
    return stream_steps(program, reading, route)


def stream_steps(program: Program, reading: Reading, route: Route) -> Generator[Delivery, None, None]:
    threads, quota = reading.threads, _quota(program, route.place, reading.start)
    items = Mapped(program.source, program.chain).open(reading)
    steps = _in_groups(items if quota is None else _exactly(items, quota), program.size, program.drop_last)
    finish = Finisher(program.batching, program.after, renders=threads.depth > 0)
    own = islice(steps, route.first, None, route.every)
    marked = ((step, False) for step in own) if program.source.is_endless else _marking_the_last(own)
    jobs = (((step[-1].end, is_last, step[-1].mark), partial(finish, step)) for step, is_last in marked)
    for place, result in map_in_order(threads, jobs):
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


def _quota(program: Program, place: Place, start: int) -> int | None:
    if place.world_size == 1 or program.source.is_endless:
        return None
    quota = program.source.quota(place.world_size, program.tail, start)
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
            warn(
                f"this rank's stream ended {count - number} samples short of its share; other ranks may leave some out"
            )
        item = fresh or (item and item._replace(is_filler=True))
        if item is None:
            raise ValueError("this rank's share of the stream is empty, so it cannot keep step; use fewer ranks")
        yield item


def _in_groups(items: Iterator[Item], size: int, drop_last: bool) -> Iterator[list[Item]]:
    while len(group := list(islice(items, size))) >= (size if drop_last else 1):
        yield group
