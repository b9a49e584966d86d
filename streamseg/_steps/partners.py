"""How a step gets other samples: from the job's supply, and through the steps above it."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from msgspec.structs import replace

from streamseg._arguments import probability
from streamseg._errors import DataError, printable
from streamseg._steps.custom import call_for_value, function_name
from streamseg._steps.draws import Above, Draws, Occasion, Supply
from streamseg._steps.step import Chain, Step
from streamseg._structures.sample import Sample

_BLANK = Sample()


class Combining(Step):
    """With probability `p`, it makes one sample of the leading one and its partners."""

    p: float
    partner_count: ClassVar[int] = 1
    is_random = redraws_partners = True

    def __post_init__(self) -> None:
        self._set(p=probability("p", self.p))

    def partners_needed(self, before: int) -> int:
        return self.partner_count * (1 + before) if self.p else 0

    @abstractmethod
    def combine(self, sample: Sample, partners: list[Sample], draws: Draws) -> Any: ...

    def run(self, sample: Sample, occasion: Occasion) -> Any:
        if not (draws := Draws(occasion.sample)).chance(self.p):
            return sample
        partners = [self._partner(sample, occasion) for _ in range(self.partner_count)]
        return sample if occasion.supply and occasion.supply.is_rehearsal else self.combine(sample, partners, draws)

    def _partner(self, sample: Sample, occasion: Occasion) -> Sample:
        if (supply := occasion.supply) is None or occasion.above is None:
            return sample  # `check` looks at each sample alone
        number = supply.take()
        try:
            value, name = supply.start(number % supply.count)
            tag, leader = f"\0partner{number}", _first_name(occasion.above)
            renamed = (
                (lambda own: own + tag) if self.redraws_partners else (lambda own: name + own.removeprefix(leader))
            )
            partner = _through(occasion.above, value, renamed)
        except DataError as error:
            supply.blame(number % supply.count)
            error.add_note(printable(f"in a partner of {sample.key!r}"))
            raise
        if not isinstance(partner, Sample):
            raise TypeError(f"{self.kind} takes ss.Samples, but a map returned a {type(partner).__name__}")
        if partner.views and not supply.is_rehearsal:
            raise ValueError(f"{self.kind} cannot combine views; put it before views(), or inside each view")
        return partner


def _first_name(above: Above) -> str:
    return above.occasion.sample if above.occasion.above is None else _first_name(above.occasion.above)


def _through(above: Above, value: Any, renamed: Callable[[str], str]) -> Any:
    chain, steps, occasion = above
    value = value if occasion.above is None else _through(occasion.above, value, renamed)
    if not chain.steps[steps]:
        return value
    return chain.run_all([value], [replace(occasion, sample=renamed(occasion.sample), is_partner=True)], None, steps)[0]


def partners_taken(chain: Chain, name: str, epoch: int) -> int:
    """How many the sample of this name will take, by its draws alone. Views above a step can make that too few."""
    supply = Supply(lambda _: (_BLANK, name), 1, is_rehearsal=True)
    chain.run(_BLANK, Occasion(name, epoch=epoch, supply=supply))
    return supply.taken


@dataclass(frozen=True)
class Combine(Combining):
    function: Callable[[Any, list[Any], np.random.Generator], Any]
    partners: int
    p: float

    calls_user_code = True
    needs_pixels = False

    @property
    def partner_count(self) -> int:  # type: ignore[override]
        return self.partners

    def combine(self, sample: Sample, partners: list[Sample], draws: Draws) -> Any:
        return call_for_value(self.function, sample, partners, draws.generator())

    def __str__(self) -> str:
        return f"combine({function_name(self.function)}, partners={self.partners}{f', p={self.p}' * (self.p != 1)})"
