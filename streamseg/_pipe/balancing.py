"""Weights that make rare classes common."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from streamseg._arguments import number
from streamseg._pipe.datapipe import program_of
from streamseg._pipe.pipe import Pipe
from streamseg._pipe.planned import getter, listed_classes, plan_of, refuse_draws
from streamseg._plan.ranks import Place, Sharding
from streamseg._plan.sampling import Picked
from streamseg._rendering.finding import classes_in
from streamseg._structures.sample import Sample


def balanced_weights(
    pipe: Pipe[Sample], by: str | Callable[[Sample], Any] | None = None, *, power: float = 1.0
) -> dict[str, float]:
    """Weights by key for `Pipe.weighted`, as if one drew a class uniformly, and then a sample that has it.

    Samples without any class count as one more class. It reads the whole pipe now, on each rank.

    Args:
        by: The name of an extra, or a function of the sample, that gives its class or a set of them. By default
            it is the sample's `label`, or the classes in its targets; else its listed objects' classes; else it is
            decoded, and they are those in its label map, its objects or its points.
        power: Each class adds 1 / (the samples that have it) ** power. 0.5 balances half-way.
    """
    power = number("power", power, 0, 1)
    return _weights(_classes_by_key(pipe, by, "balanced_weights"), power)


def class_balanced(pipe: Pipe[Sample], by: str | Callable[[Sample], Any] | None = None) -> Pipe[Sample]:
    """The sampling known as CBGS: each class draws equally many of the samples that have it, anew in each epoch.

    An epoch has as many draws as the samples have classes between them, in random order. A sample without any class
    is never drawn. `by` is as in `balanced_weights`.
    """
    found = {key: classes - {None} for key, classes in _classes_by_key(pipe, by, "class_balanced").items()}
    if not (count := sum(map(len, found.values()))):
        raise ValueError("class_balanced found no sample that has a class")
    return pipe.weighted(_weights(found, 1), num_samples=count)


def _weights(found: dict[str, frozenset[Hashable]], power: float) -> dict[str, float]:
    shares = {one: count**-power for one, count in Counter(one for own in found.values() for one in own).items()}
    # Sorted, since a set's order differs between processes, and so would a sum's last bit.
    return {key: sum(sorted(shares[one] for one in classes), 0.0) for key, classes in found.items()}


def _classes_by_key(
    pipe: Pipe[Sample], by: str | Callable[[Sample], Any] | None, caller: str
) -> dict[str, frozenset[Hashable]]:
    if not isinstance(pipe, Pipe):
        raise TypeError(f"{caller} takes a pipe, got a {type(pipe).__name__}")
    source = plan_of(program_of(pipe), caller)
    refuse_draws(program_of(pipe), caller)
    members = source.order.members()
    alone: dict[str, Any] = {"source": source.reordered(Picked(members)), "sharding": Sharding(Place(), "pad")}
    each: Pipe[Sample] = Pipe(dataclasses.replace(program_of(pipe), **alone))
    is_quick = program_of(pipe).chain.is_maps and (by or not len(each) or _is_listed(each[0]))
    classes_of = _own_classes if by is None else partial(_given_classes, getter("by", by))
    with each.map(partial(_unless_replaced, classes_of)).loader(0 if is_quick else None) as loader:
        return dict(zip(map(source.listing.key, members.tolist()), loader, strict=True))


def _unless_replaced(classes_of: Callable[[Sample], frozenset[Hashable]], sample: Sample) -> frozenset[Hashable]:
    return frozenset() if sample.is_filler else classes_of(sample) or frozenset([None])


def _is_listed(sample: Sample) -> bool:
    is_of_objects = sample.label is None and "instances" in sample.fields  # once decoded, a label map goes first
    return not is_of_objects and listed_classes(sample) is not None


def _own_classes(sample: Sample) -> frozenset[Hashable]:
    if sample.decoder is not None and not _is_listed(sample):
        sample = sample.decoded()
    if _is_listed(sample):
        return listed_classes(sample) or frozenset()
    if "semantic" in sample.fields:
        return frozenset(classes_in(sample.fields["semantic"].raster))
    if (objects := sample.instances) is not None or (objects := sample.instances3d) is not None:
        return frozenset(objects.labels.tolist())
    if sample.point_labels is not None:
        return frozenset(np.unique(sample.point_labels).tolist()) - {sample.ignore_index}
    raise ValueError(f"sample {sample.key!r} has no label, label map or objects; say what its class is with by=")


def _given_classes(by: Callable[[Sample], Any], sample: Sample) -> frozenset[Hashable]:
    given = by(sample)
    given = given.tolist() if hasattr(given, "tolist") else given
    classes = given if isinstance(given, set | frozenset | list) else [given]
    return frozenset(one for one in classes if one == one)  # NaN, an empty cell, is no class
