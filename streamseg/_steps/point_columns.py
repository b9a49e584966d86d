"""Steps that name, choose, add and scale a cloud's columns. x, y and z always stay the first three."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from streamseg._arguments import number, numbers, ordered_names
from streamseg._formats.points import XYZ
from streamseg._steps.step import FixedStep, Need
from streamseg._structures.sample import Sample


def _places(sample: Sample, names: Iterable[str]) -> list[int]:
    known = sample.movable_cloud().provenance.columns
    if missing := [name for name in names if name not in known]:
        raise ValueError(f"{sample.key!r} has no column {missing[0]!r}, only {', '.join(known)}")
    return list(map(known.index, names))


def _further_names(argument: str, given: Any) -> tuple[str, ...]:
    names = ordered_names(argument, given)
    if len(set(names)) < len(names) or set(names) & set(XYZ):
        raise ValueError(f"{argument} must name other columns than x, y and z, and none twice, got {given!r}")
    return names


def _mapping(argument: str, given: Any, example: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{argument} must be a mapping such as {example}, got {given!r:.60}")
    return {name: given[name] for name in _further_names(argument, list(given))}


@dataclass(frozen=True)
class SelectColumns(FixedStep):
    """Keep these columns, in this order. They begin with x, y and z, whether or not you list those."""

    names: Sequence[str]

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        names = ordered_names("names", self.names)
        further = names[3:] if names[:3] == XYZ else names
        self._set(names=(*XYZ, *(further and _further_names("names", further))))

    def apply(self, sample: Sample) -> Sample:
        cloud = sample.movable_cloud().chosen_columns(_places(sample, self.names), tuple(self.names))
        return sample.with_field("cloud", cloud)


@dataclass(frozen=True)
class RenameColumns(FixedStep):
    """Give columns other names, as in `{"column_3": "red"}`. Steps know normals and colours by their names."""

    names: Mapping[str, str]

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(names=_mapping("names", self.names, "{'column_3': 'red'}"))
        _further_names("names", list(self.names.values()))

    def apply(self, sample: Sample) -> Sample:
        _places(sample, self.names)
        cloud = sample.movable_cloud()
        names = tuple(self.names.get(name, name) for name in cloud.provenance.columns)
        if len(set(names)) < len(names):
            raise ValueError(f"{sample.key!r} would have two columns of one name: {', '.join(names)}")
        cloud = cloud.rendered() if cloud.work.matrices else cloud  # else a new normal would follow earlier moves too
        return sample.with_field("cloud", cloud.chosen_columns(range(len(names)), names))


@dataclass(frozen=True)
class AddColumns(FixedStep):
    """Give all points these values, as in `{"time": 0}`. For values that differ, map `Sample.with_columns`."""

    values: Mapping[str, float]

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        given = _mapping("values", self.values, "{'time': 0}")
        self._set(values={name: number(name, value, -1e38, 1e38) for name, value in given.items()})

    def apply(self, sample: Sample) -> Sample:
        if known := self.values.keys() & set(sample.movable_cloud().provenance.columns):
            raise ValueError(f"{sample.key!r} has a column {min(known)!r} already; drop it first with select_columns")
        return sample.with_columns(**self.values)


@dataclass(frozen=True)
class NormalizeColumns(FixedStep):
    """Turn these columns into (value − `mean`) / `std`. Each is one number, or one for each name."""

    names: Sequence[str]
    _: KW_ONLY
    mean: float | Sequence[float] = 0.0
    std: float | Sequence[float] = 1.0

    needs = Need.MOVABLE_CLOUD

    def __post_init__(self) -> None:
        self._set(names=_further_names("names", self.names))
        means, stds = numbers("mean", self.mean), numbers("std", self.std)
        if not {len(means), len(stds)} <= {1, len(self.names)} or min(stds) <= 0:
            raise ValueError(f"mean and std must each be one number or {len(self.names)}, and std above 0")

    def apply(self, sample: Sample) -> Sample:
        places, cloud = _places(sample, self.names), sample.movable_cloud()
        points = cloud.work.rendered()
        for place, mean, std in np.broadcast(places, self.mean, self.std):
            points[:, place] = (points[:, place] - np.float32(mean)) / np.float32(std)
        return sample.with_field("cloud", replace(cloud, points=points))
