"""What `show` draws."""

import dataclasses
from collections.abc import Sequence
from itertools import islice
from typing import Any

from PIL.Image import Image

from streamseg._arguments import integer
from streamseg._drawing.colors import Legend
from streamseg._drawing.sheet import Card, sheet
from streamseg._loading.program import Program
from streamseg._steps.decode import Decode
from streamseg._steps.step import Chain
from streamseg._structures.batch import Batch
from streamseg._structures.pictures import LEAST_SIZE, card, legend_for
from streamseg._structures.sample import Sample
from streamseg._structures.unbatching import samples_of
from streamseg._watching.replaying import history, yielded


def show(
    program: Program, n: int = 8, *, epoch: int | None = None, size: int = 256, class_names: Sequence[str] | None = None
) -> Image:
    """A picture of the first `n` samples, with a legend. Jupyter displays it, and `.save(file)` writes it.

    Those of a batched pipe are drawn as they lie in their batches. An undecoded pipe is decoded.

    Args:
        epoch: By default 0, or the pinned one.
        size: The longer side of each panel, in pixels.
        class_names: By class id. The default is the source's.
    """
    n, size, legend = integer("n", n, 1), integer("size", size, LEAST_SIZE), legend_for(program.classes, class_names)
    if not program.may_have_pixels:
        program = dataclasses.replace(program, chain=program.chain.then(Decode()))
    cards: list[Card] = []
    with yielded(program, epoch) as values:
        for value in values:
            if program.after.steps and not isinstance(value, Batch):  # it is in a model's own format by now
                return show(
                    dataclasses.replace(program, after=Chain()), n, epoch=epoch, size=size, class_names=class_names
                )
            cards += _cards(value, n - len(cards), size, legend)
            if len(cards) == n:
                break
    if not cards:
        raise ValueError("the pipe is empty, so there is nothing to show")
    return sheet(cards, legend, size)


def show_steps(
    program: Program,
    key: str | None = None,
    *,
    epoch: int | None = None,
    occurrence: int = 0,
    size: int = 256,
    class_names: Sequence[str] | None = None,
) -> Image:
    """A picture of one sample after each step: by default the epoch's first. See `replay` and `show`."""
    size, legend = integer("size", size, LEAST_SIZE), legend_for(program.classes, class_names)
    stages = history(program, key, epoch, occurrence)
    # An undecoded sample looks just as it will after decode.
    shown = [stage for stage in stages if not (isinstance(stage[1], Sample) and stage[1].decoder)] or stages[-1:]
    cards = [
        _cards(value, 1, size, legend)[0]._replace(caption=name)
        if isinstance(value, Sample)
        else Card(name, f"a {type(value).__name__}", [])
        for name, value in shown
    ]
    keys = [value.key for _, value in shown if isinstance(value, Sample)]
    return sheet(cards, legend, size, key or "".join(keys[-1:]))


def _cards(value: Any, most: int, size: int, legend: Legend) -> list[Card]:
    batches = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else [value]
    if batches and all(isinstance(batch, Batch) for batch in batches):  # `mix_batches` yields several
        samples = (sample for batch in batches for sample in samples_of(batch, most))
        return [card(sample, size, legend) for sample in islice(samples, most)]
    if not isinstance(value, Sample):
        raise TypeError(
            f"show draws samples and batches, but got a {type(value).__name__}; call it earlier in the pipe"
        )
    return [card(Decode().apply(value), size, legend)]
