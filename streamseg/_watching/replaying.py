"""Making one sample again, by its key."""

import dataclasses
from contextlib import closing
from difflib import get_close_matches
from itertools import count, islice
from typing import Any

import numpy as np

from streamseg._arguments import integer
from streamseg._listings.listing import Listing
from streamseg._loading.jobs import Job, Mode
from streamseg._loading.passes import one_pass
from streamseg._loading.program import Program
from streamseg._loading.runner import Sweep
from streamseg._loading.streams import Planned
from streamseg._plan.keys import derive
from streamseg._plan.ranks import Place
from streamseg._steps.draws import Occasion
from streamseg._steps.step import Chain, Step
from streamseg._structures.sample import Sample
from streamseg._structures.shown import with_classes
from streamseg._watching.watching import Run, WatchedRunner

_POSITIONS_AT_ONCE = 1 << 16
_ENDLESS_POSITIONS, _ENDLESS_ITEMS = 1 << 24, 10_000
"""How far an endless plan, and an endless stream, are searched for each turn of a sample."""
_KEYS_TO_SUGGEST = 2000


def _unbatched(program: Program) -> Program:
    return dataclasses.replace(program, batching=None, after=Chain())


def yielded(program: Program, epoch: int | None) -> closing[Any]:
    """What the pipe yields in `epoch`, in this thread."""
    return closing(one_pass(program, _epoch(program, epoch)))


def replay(program: Program, key: str, *, epoch: int | None = None, occurrence: int = 0) -> Any:
    """The sample that the source calls `key`, just as it enters its batch in `epoch`, with the same draws.

    Only that sample is decoded, whichever rank it belongs to. A stream without a listing, or with
    `through`, is read from its start on this rank until the key comes.

    Args:
        epoch: By default 0, or the pinned one. An endless pipe has only epoch 0.
        occurrence: Which of its turns in the epoch, counted from 0, if it has several, as under `repeat`.

    Raises:
        KeyError: The epoch does not hold it.
    """
    return with_classes(_replayed(program, _Recorder(_checked(key)), epoch, occurrence), program.classes)


def history(program: Program, key: str | None, epoch: int | None, occurrence: int) -> list[tuple[str, Any]]:
    """Each stage's name, and what the sample was after it. Without a key, it is the epoch's first."""
    recorder = _Recorder(_first_key(program, epoch) if key is None else _checked(key))
    result = _replayed(program, recorder, epoch, occurrence)
    return [stage for _, stage in sorted(recorder.seen.items())] or [("source", result)]


def _checked(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f"key must be a string, as in sample.key and batch.keys, got {key!r:.60}")
    return key


def _first_key(program: Program, epoch: int | None) -> str | None:
    """None if samples go through the stream one by one, so that the first to come out is the last that went in."""
    source = program.source
    if isinstance(source, Planned) and source.order.length != 0:
        indices, _ = source.order.locate(np.zeros(1, np.int64), derive(program.epoch_at(_epoch(program, epoch)).name))
        return source.listing.key(int(indices[0]))
    if source.plan or source.fed:
        return None
    with yielded(_unbatched(program), epoch) as values:
        if isinstance(first := next(values, None), Sample):
            return first.key
    raise ValueError(f"the pipe yields no ss.Sample to follow, but {first!r:.60}; call this earlier in the pipe")


class _Recorder:
    """Keeps what each stage last made of the sample, or of any sample if `key` is None."""

    def __init__(self, key: str | None) -> None:
        self.key, self._numbers = key, count(1)
        self.seen: dict[int, tuple[str, Any]] = {}
        self._inner: dict[int, list[int]] = {}  # by a step's id, the numbers of the steps inside it
        self._is_following = False

    def follows(self, value: Any) -> bool:
        is_named = self.key is None or (isinstance(value, Sample) and value.key == self.key)
        return is_named or any(value is seen for _, seen in self.seen.values())

    def step(self, step: Step, within: tuple[Step, ...], run: Run) -> Run:
        """`one_of`, `cache` and joined pipes give way to those of their steps that ran. `views` stays one stage."""
        if any(outer.makes_views for outer in within):
            return run
        number = next(self._numbers)
        own = self._inner[id(step)] = []
        for outer in within:
            self._inner[id(outer)].append(number)

        def recorded(step: Step, value: Any, occasion: Occasion) -> Any:
            if occasion.is_partner:
                return run(step, value, occasion)
            if not within:  # further in, a joined pipe's sample has another key
                self._is_following = self.follows(value)
            if self._is_following:
                self.seen = {place: stage for place, stage in self.seen.items() if place not in (number, *own)}
            result = run(step, value, occasion)
            if self._is_following or (not within and self.follows(result)):
                if number == 1:
                    self.seen[0] = "source", value
                if not self.seen.keys() & own:
                    self.seen[number] = str(step), result
            return result

        return recorded

    def stage(self, name: str, run: Run) -> Run:
        number = next(self._numbers)

        def recorded(*arguments: Any) -> Any:
            result = run(*arguments)
            if isinstance(result, Sample) and self.follows(result):
                self.seen[number] = name, result
            return result

        return recorded


def _epoch(program: Program, epoch: int | None) -> int:
    if epoch is None:
        return program.epoch or 0
    if integer("epoch", epoch, 0) != (program.epoch or 0) and program.source.is_endless:
        raise ValueError("an endless pipe stays in one epoch; replay a sample's later turns with occurrence=")
    return int(epoch)


def _replayed(program: Program, recorder: _Recorder, epoch: int | None, occurrence: int) -> Any:
    at, occurrence = program.epoch_at(_epoch(program, epoch)), integer("occurrence", occurrence, 0)
    single, plan, key = _unbatched(program), program.source.plan, recorder.key
    if plan is None or key is None:
        return _from_stream(single, recorder, Sweep(WatchedRunner(single, recorder), at, program.place()), occurrence)
    position, single = _position(plan, at.name, key, occurrence), dataclasses.replace(single, error_limit=None)
    runner = WatchedRunner(single, recorder)
    if isinstance(single.source, Planned):
        # A step that draws for the whole batch is named by where the global step ends.
        schedule = dataclasses.replace(program.schedule(program.place()), drop_last=False)
        end = schedule.share(0, position // (schedule.size * schedule.place.world_size)).end
        entries = plan.entries(np.array([position]), at, [False], single.last.task.partners)
        return runner.submit(Job(single.last.task, Mode(), at, entries, end))()
    # As the only share of this many ranks, no other sample is read.
    for item in islice(single.last.open(Sweep(runner, at, Place(0, _ENDLESS_POSITIONS << 16), position)), 1):
        if item.end == position + 1:
            return item.value
    raise KeyError(f"a filter drops {key!r}")


def _from_stream(program: Program, recorder: _Recorder, sweep: Sweep, occurrence: int) -> Any:
    most = _ENDLESS_ITEMS * (occurrence + 1) if program.source.is_endless else None
    items = islice(program.last.open(sweep), most)
    for item in islice((item for item in items if recorder.follows(item.value)), occurrence, None):
        return item.value
    if recorder.key is None:
        raise ValueError("the pipe yields too few samples to follow one")
    where = "this rank's stream" if most is None else f"the first {most:,} items of this rank's stream"
    raise KeyError(f"{recorder.key!r} has no turn number {occurrence} in {where}; batches are not searched")


def _position(plan: Planned, name: str, key: str, occurrence: int) -> int:
    index, length, turns = _index(plan.listing, key), plan.order.length, 0
    end = max(_ENDLESS_POSITIONS, 2 * len(plan.listing) * (occurrence + 1)) if length is None else length
    end = 0 if length is None and index not in plan.order.members() else end
    start, size = 0, min(len(plan.listing), _POSITIONS_AT_ONCE)
    while start < end:
        positions = np.arange(start, min(start + size, end))
        found = positions[plan.order.locate(positions, derive(name))[0] == index]
        if occurrence < turns + len(found):
            return int(found[occurrence - turns])
        turns, start, size = turns + len(found), start + size, min(2 * size, _POSITIONS_AT_ONCE)
    if turns:
        raise KeyError(f"{key!r} comes {turns} time(s) in this epoch, so occurrence must be below that")
    raise KeyError(f"{key!r} is in the source, but this epoch leaves it out")


def _index(listing: Listing, key: str) -> int:
    if key.isascii() and key.isdecimal() and int(key) < len(listing) and listing.key(int(key)) == key:
        return int(key)  # a sequence that loads lazily names its samples so
    first: list[str] = []
    for index in range(len(listing)):
        if (own := listing.key(index)) == key:
            return index
        first += [own] if index < _KEYS_TO_SUGGEST else []
    close = get_close_matches(key, first, 1)
    advice = f"did you mean {close[0]!r}?" if close else f"its keys look like {first[0]!r}"
    raise KeyError(f"the source has no sample {key!r}; {advice}")
