"""Timing each stage of a running pipe, and noticing where pending pixel work gets rendered."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from streamseg._rendering.smooth import SmoothRaster
from streamseg._steps.draws import Occasion
from streamseg._steps.step import Step
from streamseg._structures.batch import Batch
from streamseg._structures.sample import Sample
from streamseg._watching.profile import Stage
from streamseg._watching.watching import Run


@dataclass(eq=False)
class _Row:
    name: str
    kind: str
    depth: int = 0
    seconds: float = 0.0
    unconfirmed_seconds: float = 0.0
    calls: int = 0
    is_deferred: bool = False
    renderings: int = 0
    rendered: set["_Row"] = field(default_factory=set)


class Stopwatch:
    """A `Watcher`. A stage's time leaves out that of the stages that it calls."""

    def __init__(self) -> None:
        self.steps = self.samples = 0
        self._rest = _Row("plan, read and hand over", "")
        self._rows: list[_Row] = []
        self._output: _Row | None = None
        self._inner_seconds = [0.0]
        self._pending: dict[int, frozenset[_Row]] = {}  # by a raster's id, the steps whose work it holds
        self._on_the_way: dict[int, SmoothRaster] = {}  # between steps, where a filter or a `through` may render them
        self._unconfirmed_samples = 0
        self._finished: list[Any] = []
        self._pixels = Counter[str]()

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in (*self._rows, self._rest))

    @property
    def has_batches(self) -> bool:
        return self._output is not None and self._output.kind == "batch"

    def step(self, step: Step, within: tuple[Step, ...], run: Run) -> Run:
        has_steps = bool(step.chains)
        self._rows.append(row := _Row(f"{step.kind}(...)" if has_steps else str(step), step.kind, len(within)))

        def timed(step: Step, value: Any, occasion: Occasion) -> Any:
            waiting = self._taken([value])
            result = self._timed(row, run, step, value, occasion)
            made = _unrendered(result)
            if not has_steps:
                self._note_rendering(row, waiting)
                self._note_deferring(row, waiting, made)
            self._on_the_way.update((id(image), image) for image in made)
            return result

        return timed

    def stage(self, name: str, run: Run) -> Run:
        self._rows.append(row := _Row(name, name))
        if is_output := name in ("batch", "render"):
            self._output = row  # the last, if a `through` takes batches apart again

        def finish(given: Any, *arguments: Any) -> Any:
            values = given if name == "batch" else [given]
            row.rendered.update(*(self._pending.get(id(image), ()) for image in self._taken(values)))
            result = self._timed(row, run, given, *arguments)
            if row is self._output:
                self._unconfirmed_samples += len(values)
                self._finished.append(result)
            return result

        def pull(*arguments: Any) -> Any:
            result = self._timed(row, run, *arguments)
            looked_at = [image for image in self._on_the_way.values() if image.is_rendered]
            self._note_rendering(row, [self._on_the_way.pop(id(image)) for image in looked_at])
            return result

        return finish if is_output else pull

    def measure(self, run: Callable[[], Any]) -> None:
        """One step of the whole pipe. What no stage accounts for is the source's."""
        self._timed(self._rest, run)

    def end_step(self, counts: bool) -> None:
        for row in (*self._rows, self._rest):
            row.seconds, row.unconfirmed_seconds = row.seconds + counts * row.unconfirmed_seconds, 0.0
        # A stream looks ahead, so a step may hand over what was finished during the one before it.
        self.steps += counts * len(self._finished)
        self.samples += counts * self._unconfirmed_samples
        for value in self._finished:
            self._count_padding(value)
        self._unconfirmed_samples, self._finished, self._on_the_way = 0, [], {}

    def stages(self) -> tuple[Stage, ...]:
        def stage(row: _Row) -> Stage:
            rendered = tuple(other.kind for other in self._rows if other in row.rendered)
            breaks = row.renderings / max(row.calls, 1)
            return Stage(row.name, row.depth, 1000 * row.seconds / self.samples, row.is_deferred, rendered, breaks)

        return tuple(map(stage, (self._rest, *self._rows)))

    def padding(self) -> float | None:
        return self._pixels["padding"] / self._pixels["all"] if self._pixels["all"] else None

    def _timed(self, row: _Row, run: Run, *arguments: Any) -> Any:
        self._inner_seconds.append(0.0)
        start = perf_counter()
        try:
            return run(*arguments)
        finally:
            seconds = perf_counter() - start
            row.unconfirmed_seconds += seconds - self._inner_seconds.pop()
            self._inner_seconds[-1] += seconds

    def _taken(self, values: Iterable[Any]) -> list[SmoothRaster]:
        """The images with pending work that a stage is about to get."""
        waiting = [image for value in values for image in _unrendered(value)]
        for image in waiting:
            self._on_the_way.pop(id(image), None)
        return waiting

    def _note_rendering(self, row: _Row, waiting: list[SmoothRaster]) -> None:
        rendered = [image for image in waiting if image.is_rendered]
        row.calls, row.renderings = row.calls + 1, row.renderings + bool(rendered)
        row.rendered.update(*(self._pending.get(id(image), ()) for image in rendered))

    def _note_deferring(self, row: _Row, waiting: list[SmoothRaster], made: list[SmoothRaster]) -> None:
        carried = frozenset[_Row]().union(*(self._pending.get(id(i), ()) for i in waiting if not i.is_rendered))
        for image in made:
            if not any(image is old for old in waiting):
                row.is_deferred, self._pending[id(image)] = True, carried | {row}

    def _count_padding(self, value: Any) -> None:
        if isinstance(value, Sample):
            geometries = [leaf.geometry for leaf in value.views or (value,)]
        elif isinstance(value, Batch):
            geometries = [one.geometry for view in value.fields.get("views", [value]) for one in view.histories]
        else:
            return
        for geometry in filter(None, geometries):
            area, box = geometry.shape[0] * geometry.shape[1], geometry.real
            real = area - int(geometry.padding().sum()) if box is None else (box[2] - box[0]) * (box[3] - box[1])
            self._pixels.update(all=area, padding=area - real)


def _unrendered(value: Any) -> list[SmoothRaster]:
    leaves = (value.views or (value,)) if isinstance(value, Sample) else ()
    return [image.raster for leaf in leaves for image in leaf.images() if not image.raster.is_rendered]
