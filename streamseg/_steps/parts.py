"""The steps that pipes had before they were joined."""

from dataclasses import dataclass
from typing import Any

from streamseg._steps.draws import Occasion
from streamseg._steps.step import NestingStep
from streamseg._structures.sample import Sample


@dataclass(frozen=True)
class Parts(NestingStep):
    """Send a sample through its own pipe's steps, under the key that it has there."""

    needs_pixels = False

    def run(self, sample: Sample, occasion: Occasion) -> Any:
        number, prefix = sample._parts[0]
        result = self.chains[number].run(sample._unjoined(), occasion)
        return result._joined(number, prefix) if isinstance(result, Sample) else result

    def __str__(self) -> str:
        return f"parts({', '.join(map(str, self.chains))})"
