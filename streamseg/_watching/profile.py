"""What `Pipe.profile` returns."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from streamseg._errors import printable

_LONGEST_NAME = 44


@dataclass(frozen=True)
class Stage:
    """One line of a profile.

    Attributes:
        name: The call, as the pipe's `repr` has it.
        depth: How many sub-pipes, such as `views`, lie around it.
        milliseconds: For each sample that the pipe yields, on one thread, without the stages inside it.
        is_fused: Whether it only records its work on the image. A later stage does that work, and has its time.
        renders: The steps whose recorded work it does.
        breaks_fusion: The share of its samples for which it does so before the pipe's end, from 0 to 1.
    """

    name: str
    depth: int
    milliseconds: float
    is_fused: bool
    renders: tuple[str, ...]
    breaks_fusion: float


@dataclass(frozen=True, repr=False)
class Profile:
    """Print it, or read its fields.

    Attributes:
        stages: In the pipe's order. Each has `name`, `depth`, `milliseconds`, `is_fused`, `renders` and
            `breaks_fusion`.
        throughput: Samples per second on this rank, by worker count.
        executor: What the workers were.
        padding: The share of all pixels that are padding, or None without pixels.
        samples: How many the stages were timed on.
    """

    stages: tuple[Stage, ...]
    throughput: Mapping[int, float]
    executor: str
    padding: float | None
    samples: int

    def to_dict(self) -> dict[str, Any]:
        """For JSON."""
        return {"version": 1, **asdict(self)}

    def __repr__(self) -> str:
        total = sum(stage.milliseconds for stage in self.stages)
        names = [_shortened("  " * stage.depth + printable(stage.name)) for stage in self.stages]
        width = max(map(len, names))
        lines = [f"{'Stage':<{width}}  ms/sample  share"]
        for name, stage in zip(names, self.stages, strict=True):
            row = f"{name:<{width}}  {stage.milliseconds:9.3f}  {stage.milliseconds / total:5.0%}  {_fusion(stage)}"
            lines.append(row.rstrip())
        lines.append(f"{'Total':<{width}}  {total:9.3f}         on one thread, over {self.samples:,} samples")
        if self.throughput:
            lines += ["", f"{self.executor.capitalize():<9}  samples/s"]
            lines += [f"{workers:9}  {speed:9,.0f}" for workers, speed in self.throughput.items()]
        if self.padding is not None:
            lines += ["", f"Padding: {self.padding:.1%} of the pixels"]
        return "\n".join(lines)


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 4]}...)"


def _fusion(stage: Stage) -> str:
    rendered = " + ".join(dict.fromkeys(stage.renders)) or "earlier steps"
    if stage.breaks_fusion:
        when = "" if stage.breaks_fusion == 1 else f", for {max(stage.breaks_fusion, 0.01):.0%} of its samples"
        return f"BREAKS THE FUSION: renders {rendered}{when}"
    return f"renders {rendered}" if stage.renders else "fused" if stage.is_fused else ""
