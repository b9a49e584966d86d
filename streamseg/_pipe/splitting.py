"""The methods that divide a pipe's samples into sides."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamseg._arguments import integer, numbers, positive
from streamseg._errors import warn
from streamseg._fields.targets import Targets
from streamseg._listings.joined import split_keys
from streamseg._loading.program import Program
from streamseg._loading.streams import Planned
from streamseg._pipe.building import derived
from streamseg._pipe.planned import getter, listed_classes, on_listing, plan_of
from streamseg._plan.folds import balanced_folds
from streamseg._plan.keys import derive
from streamseg._plan.order import Filtered, within_rounds
from streamseg._structures.sample import Sample
from streamseg._typing import Array

_MOST_QUANTILES = 10


def split(
    program: Program, fractions: Sequence[float], *, seed: int = 0, group: str | Callable[[Sample], Any] | None = None
) -> tuple[Program, ...]:
    """One pipe for each fraction. A sample's side depends on its key and `seed` alone, in every release.

    So adding or removing files moves no other sample, and the sizes are only near the fractions. Where joined pipes
    share an image, its copies go with the first.

    Args:
        fractions: They add up to 1.
        seed: The split's own. The pipe's `seed` never changes it.
        group: The name of an extra, or a function of the listed sample, that gives text or a number to use
            instead of the key. A patient or a scene then lies on one side. By default a source's own groups
            do: tiles go by their image.
    """
    source, seed = plan_of(program, "split"), integer("seed", seed)
    shares = [positive("fractions", share) for share in numbers("fractions", fractions)]
    if len(shares) < 2 or abs(sum(shares) - 1) > 1e-6:
        raise ValueError(f"fractions must be two or more that add up to 1, such as (0.8, 0.2), got {fractions!r}")
    indices = source.order.members().tolist()
    names = _group_names(program, source, indices, group)
    ends, sides = list(accumulate(shares[:-1])), np.full(len(source.listing), -1)
    for index, name in zip(indices, names, strict=True):
        sides[index] = bisect_right(ends, _hashed("split", seed, name) / 2**63)
    written = f"split({tuple(shares)}{f', seed={seed}' * bool(seed)}{', group=…' * (group is not None)})"
    return tuple(_side(program, source, sides == side, f"{written}[{side}]") for side in range(len(shares)))


def folds(
    program: Program,
    k: int,
    *,
    group: str | Callable[[Sample], Any] | None = None,
    stratify: bool | str | Callable[[Sample], Any] = False,
    seed: int = 0,
) -> list[tuple[Program, Program]]:
    """`k` (train, validation) pairs for cross-validation. Each sample is validated in exactly one of them.

    The folds are as equal as their groups allow. They depend on the whole set, so unlike in `split`, a new file can
    move others. They do not depend on the samples' order.

    Args:
        group, seed: As in `split`.
        stratify: Also spread the classes evenly. True takes the listed sample's own: its label, targets or objects.
            The name of an extra, or a function of the listed sample, may give a class, a set of classes, or
            a measure such as an age, whose quantiles are spread if it is not always a whole number.
    """
    source, k, seed = plan_of(program, "folds"), integer("k", k, 2), integer("seed", seed)
    indices = source.order.members().tolist()
    names = _group_names(program, source, indices, group)
    numbers_of = {name: n for n, name in enumerate(sorted(set(names), key=lambda own: _hashed("folds", seed, own)))}
    if len(numbers_of) < k:
        raise ValueError(f"folds({k}) needs at least {k} groups or samples, but there are {len(numbers_of)}")
    contents: list[list[frozenset[str]]] = [[] for _ in numbers_of]
    for name, strata in zip(names, _strata(program, source, indices, stratify, k), strict=True):
        contents[numbers_of[name]].append(strata)
    sides = np.full(len(source.listing), -1)
    sides[indices] = balanced_folds(contents, k)[[numbers_of[name] for name in names]]
    given = f"{', group=…' * (group is not None)}{', stratify=…' * bool(stratify)}{f', seed={seed}' * bool(seed)}"
    return [
        (
            _side(program, source, (sides >= 0) & (sides != fold), f"folds({k}{given})[{fold}][0]"),
            _side(program, source, sides == fold, f"folds({k}{given})[{fold}][1]"),
        )
        for fold in range(k)
    ]


def _group_names(
    program: Program, source: Planned, indices: list[int], group: str | Callable[[Sample], Any] | None
) -> list[str]:
    if group is None:
        return split_keys(source.listing, indices)
    group_of = on_listing(program, getter("group", group))
    return [group_name(group_of(sample), sample) for sample in map(source.listing.sample, indices)]


def _hashed(purpose: str, seed: int, name: str) -> int:
    return derive(purpose, seed, name.encode(errors="surrogatepass").hex())


def _strata(
    program: Program, source: Planned, indices: list[int], stratify: bool | str | Callable[[Sample], Any], k: int
) -> list[frozenset[str]]:
    """Each sample's classes, as text, which sorts alike in every process."""
    if stratify is False or stratify is None:
        return [frozenset()] * len(indices)
    lacks_extra = on_listing(program, lambda one: "label" not in one.extras)
    if stratify == "label" and lacks_extra(source.listing.sample(indices[0])):
        stratify = True  # a table's label column is no extra
    ask = on_listing(program, _own_strata if isinstance(stratify, bool) else getter("stratify", stratify))
    values = [_plain(ask(source.listing.sample(index))) for index in indices]
    measures = [value for value in values if isinstance(value, Real) and math.isfinite(value)]
    if not all(float(value).is_integer() for value in measures):
        count = max(min(_MOST_QUANTILES, len(measures) // k), 1)
        edges = sorted(map(float, measures))[len(measures) // count :: len(measures) // count][: count - 1]
        values = [bisect_right(edges, float(v)) if isinstance(v, Real) and math.isfinite(v) else None for v in values]
    several = (value if isinstance(value, set | frozenset | list) else [value] for value in values)
    return [frozenset(_stratum(_plain(one)) for one in own) or frozenset(["None"]) for own in several]


def _own_strata(sample: Sample) -> Any:
    if (classes := listed_classes(sample)) is None and isinstance(sample.extras.get("targets"), Targets):
        return sample.extras["targets"]
    if classes is None:
        raise ValueError(
            f"sample {sample.key!r} has no class before decode; give stratify= an extra's name, or a function"
        )
    return classes


def _plain(value: Any) -> Any:
    if isinstance(value, Targets):
        if not value.are_classes and value.array.size > 1:
            raise ValueError("the targets are several numbers; give stratify= a function that chooses one")
        value = np.flatnonzero(value.array) if value.are_classes else value.array.item()
    return value.tolist() if hasattr(value, "tolist") else value


def _stratum(value: Any) -> str:
    if isinstance(value, tuple):
        return "\0".join(_stratum(_plain(part)) for part in value)
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"stratify must give text, a number, or a tuple or a set of them, got {value!r:.60}")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _side(program: Program, source: Planned, keep: Array, written: str) -> Program:
    if not keep.any():
        warn(f"{written} is empty, since there are so few samples or groups", fix="try another seed")
    order = within_rounds(source.order, lambda order: Filtered(order, keep))
    return derived(program, f"{written}  # {keep.sum()} samples", source=source.reordered(order))


def group_name(value: Any, sample: Sample) -> str:
    """7, 7.0 and "7" are one group, since tables read a column as any of them."""
    if isinstance(value, tuple):
        return "\0".join(group_name(part, sample) for part in value)
    if (
        value is None
        or (isinstance(value, str) and not value)
        or (isinstance(value, Real) and not math.isfinite(value))
    ):
        raise sample.error(f"its group is {value!r}, so it could be anyone's", "give it one, or filter it out")
    if isinstance(value, Integral | np.bool_) or (isinstance(value, Real) and float(value).is_integer()):
        return str(int(value))  # type: ignore[arg-type]
    if not isinstance(value, str | Real):
        raise TypeError(f"group must give text, a number or a tuple of them, got {value!r:.60} for {sample.key!r}")
    return str(value)
