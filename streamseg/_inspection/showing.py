"""What `show` draws."""

import dataclasses
import io
from collections.abc import Sequence
from typing import Any

from PIL.Image import Image

from streamseg._arguments import integer
from streamseg._inspection.pictures.cards import batch_card, sample_card
from streamseg._inspection.pictures.colors import Legend
from streamseg._inspection.pictures.sheet import Card, sheet
from streamseg._inspection.replaying import history, one_pass
from streamseg._loading.program import Program
from streamseg._steps.decode import Decode
from streamseg._steps.step import Chain
from streamseg._structures.batch import Batch
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample

_MOST_IN_A_NOTEBOOK = 16
_LEAST_SIZE = 16


def show_value(value: Any, size: int, class_names: Sequence[str] | None, most: int | None = None) -> Image:
    legend, size = _legend(value._classes, class_names), integer("size", size, _LEAST_SIZE)
    cards = _cards(value, most, size, legend)
    return sheet(cards, legend, size, _heading(value, len(cards)))


def notebook_png(value: Any) -> bytes | None:
    """None leaves Jupyter with the text, for what has nothing to draw without reading a file."""
    if isinstance(value, Sample):
        parts = [value._geometry, value._cloud, value._instances, value._views or None]
        is_drawn = value._decoder is None and any(part is not None for part in parts)
    else:
        is_drawn = bool(value._fields.keys() & {"images", "semantic", "instances", "points", "views"})
    if not is_drawn:
        return None
    file = io.BytesIO()
    show_value(value, 256, None, _MOST_IN_A_NOTEBOOK).save(file, "PNG")
    return file.getvalue()


def show_pipe(program: Program, n: int, epoch: int | None, size: int, class_names: Sequence[str] | None) -> Image:
    n, size, legend = integer("n", n, 1), integer("size", size, _LEAST_SIZE), _legend(program.classes, class_names)
    if not program.may_have_pixels:
        program = dataclasses.replace(program, chain=program.chain.then(Decode()))
    cards: list[Card] = []
    with one_pass(program, epoch) as values:
        for value in values:
            if program.after.steps and not isinstance(value, Batch):  # it is in a model's own format by now
                return show_pipe(dataclasses.replace(program, after=Chain()), n, epoch, size, class_names)
            cards += _cards(value, n - len(cards), size, legend)
            if len(cards) == n:
                break
    if not cards:
        raise ValueError("the pipe is empty, so there is nothing to show")
    return sheet(cards, legend, size)


def show_steps(
    program: Program, key: str | None, epoch: int | None, occurrence: int, size: int, class_names: Sequence[str] | None
) -> Image:
    size, legend = integer("size", size, _LEAST_SIZE), _legend(program.classes, class_names)
    stages = history(program, key, epoch, occurrence)
    # An undecoded sample looks just as it will after decode.
    shown = [stage for stage in stages if not (isinstance(stage[1], Sample) and stage[1]._decoder)] or stages[-1:]
    cards = [
        _cards(value, 1, size, legend)[0]._replace(caption=name)
        if isinstance(value, Sample)
        else Card(name, f"a {type(value).__name__}", [])
        for name, value in shown
    ]
    keys = [value.key for _, value in shown if isinstance(value, Sample)]
    return sheet(cards, legend, size, key or "".join(keys[-1:]))


def _legend(classes: Classes, class_names: Sequence[str] | None) -> Legend:
    if isinstance(class_names, str):
        raise TypeError(f"class_names must be a list of names, got {class_names!r}")
    return Legend(classes if class_names is None else classes._replace(names=tuple(map(str, class_names))))


def _cards(value: Any, most: int | None, size: int, legend: Legend) -> list[Card]:
    if isinstance(value, Batch):
        return [batch_card(value, row, size, legend) for row in range(len(value))[:most]]
    if not isinstance(value, Sample):
        raise TypeError(
            f"show draws samples and batches, but got a {type(value).__name__}; call it earlier in the pipe"
        )
    return [sample_card(Decode().apply(value), size, legend)]


def _heading(value: Any, shown: int) -> str:
    if not isinstance(value, Batch):
        return ""
    heading = f"A batch of {len(value)}" + (f", of which the first {shown} are shown" if shown < len(value) else "")
    if "images" not in value._fields or (mask := value.images.mask) is None:
        return heading
    return f"{heading}: {tuple(value.images.tensors.shape)}, {float(mask.float().mean()):.0%} padding"
