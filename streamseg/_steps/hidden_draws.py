"""Telling whether users' functions draw by themselves, since a cache would keep one draw for all epochs."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from streamseg._steps.fingerprint import fingerprint
from streamseg._steps.generators import random_sources
from streamseg._steps.step import Chain
from streamseg._structures.sample import Sample

_MOST_FALSE_ALARMS = 128


class DrawWatch:
    """A generator that moves during a run is only a hint, since another thread may have drawn. A second run decides."""

    def __init__(self, chain: Chain) -> None:
        self._chain, self._alarms_left = chain, _MOST_FALSE_ALARMS
        self._sources: tuple[list[Any], bool] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return DrawWatch, (self._chain,)

    def checked(self, run: Callable[[], Sample]) -> Sample:
        if self._alarms_left <= 0:
            return run()
        generators, makes_its_own = self._sources = self._sources or random_sources(self._chain.steps)
        before, result = _states(generators), run()
        if makes_its_own or _states(generators) != before:
            if fingerprint(run()) != fingerprint(result):
                raise ValueError(
                    f"{self._chain} gave two different results for {result.key!r}, so it draws at random, and cache "
                    "would keep one draw for all epochs; put cache before the map that draws, or seed it by the key"
                )
            self._alarms_left -= 1
        return result


def _states(generators: list[Any]) -> list[Any]:
    numpys = fingerprint(np.random.get_state())  # noqa: NPY002
    return [numpys, *map(_state, (random, torch.default_generator, *generators))]


def _state(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes()
    if isinstance(generator, np.random.BitGenerator):
        return fingerprint(generator.state)
    return object() if isinstance(generator, random.SystemRandom) else generator.getstate()
