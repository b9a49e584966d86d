"""The steps that pipes had before they were joined."""

from dataclasses import dataclass
from typing import Any

from streamseg._steps.draws import Occasion
from streamseg._steps.step import NestingStep, Step
from streamseg._structures.identity import Identity
from streamseg._structures.sample import Sample
from streamseg._typing import Shape


@dataclass(frozen=True)
class Parts(NestingStep):
    """Send a sample through its own pipe's steps, under the key that it has there."""

    needs_pixels = False
    is_map = splits_by_part = True

    def run(self, sample: Sample, occasion: Occasion) -> Any:
        number, prefix = sample.identity.parts[0]
        result = self.chains[number].run(sample.reidentified(Identity.out_of_part), occasion)
        return result.reidentified(lambda own: own.in_part(number, prefix)) if isinstance(result, Sample) else result

    def is_stored(self, sample: Sample) -> bool:
        return self.chains[sample.identity.parts[0][0]].is_stored(sample.reidentified(Identity.out_of_part))

    def on_listing(self) -> tuple[Step, ...]:
        return (Parts(tuple(chain.leading_maps() for chain in self.chains)),)

    def cut_after_decode(self) -> tuple[tuple[Step, ...], tuple[Step, ...]] | None:
        if not any(step.reads_files for chain in self.chains for step in chain.all_steps()):
            return None
        heads, tails = zip(*(chain.cut_after_decode() for chain in self.chains), strict=True)
        return (Parts(heads),), (Parts(tails),)

    def size_after(self, shape: Shape, parts: tuple[tuple[int, str], ...]) -> Shape:
        return self.chains[parts[0][0]].size_after(shape, parts[1:])

    def __str__(self) -> str:
        return f"parts({', '.join(map(str, self.chains))})"
