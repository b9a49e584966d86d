"""What can be known of a chain's result without reading a sample's files."""

from itertools import takewhile

from streamseg._rendering.geometry import Geometry
from streamseg._steps.custom import Map
from streamseg._steps.draws import Occasion
from streamseg._steps.parts import Parts
from streamseg._steps.step import Chain, Step
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


def is_map(step: Step) -> bool:
    return all(isinstance(inner, Map | Parts) for inner in Chain((step,)).all_steps())


def leading_maps(chain: Chain) -> Chain:
    """The maps that come before any step of ours, and so work on the listing."""
    steps = tuple(takewhile(is_map, chain.steps))
    following = chain.steps[len(steps)] if len(steps) < len(chain.steps) else None
    if isinstance(following, Parts):
        return Chain((*steps, Parts(tuple(map(leading_maps, following.chains)))))
    inner = following.chains if following and not following.is_random else ()
    return Chain(steps + leading_maps(inner[0]).steps if len(inner) == 1 else steps)


def size_after(chain: Chain, shape: Shape, parts: tuple[tuple[int, str], ...]) -> Shape:
    """For steps that draw nothing. Users' maps are taken to keep the size."""
    for step in chain.steps:
        if isinstance(step, Parts):
            shape = size_after(step.chains[parts[0][0]], shape, parts[1:])
        elif step.changes_size:
            shape = step.run(Sample._of(_geometry=Geometry.of(shape)), Occasion(""))._canvas().shape
        else:
            for inner in step.chains:
                shape = size_after(inner, shape, parts)
    return shape
