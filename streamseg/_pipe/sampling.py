"""The methods that choose among a pipe's samples."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamseg._arguments import integer, number, numbers, positive
from streamseg._errors import warn
from streamseg._listings.joined import split_keys
from streamseg._loading.program import Program
from streamseg._loading.streams import Planned
from streamseg._pipe.building import derived
from streamseg._pipe.planned import getter, on_listing, plan_of
from streamseg._plan.keys import derive
from streamseg._plan.order import Filtered, one_round, within_rounds
from streamseg._plan.sampling import Weighted
from streamseg._structures.sample import Sample
from streamseg._typing import Array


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
            instead of the key. A patient or a scene then lies on one side. Tiles go by their image.
    """
    source, seed = plan_of(program, "split"), integer("seed", seed)
    shares = [positive("fractions", share) for share in numbers("fractions", fractions)]
    if len(shares) < 2 or abs(sum(shares) - 1) > 1e-6:
        raise ValueError(f"fractions must be two or more that add up to 1, such as (0.8, 0.2), got {fractions!r}")
    indices = source.order.members().tolist()
    if group is None:
        names = split_keys(source.listing, indices)
    else:
        group_of = on_listing(program, getter("group", group))
        names = [_group_name(group_of(sample), sample) for sample in map(source.listing.sample, indices)]
    ends, sides = list(accumulate(shares[:-1])), np.full(len(source.listing), -1)
    for index, name in zip(indices, names, strict=True):
        sides[index] = bisect_right(ends, derive("split", seed, name.encode(errors="surrogatepass").hex()) / 2**63)
    written = f"split({tuple(shares)}{f', seed={seed}' * bool(seed)}{', group=…' * (group is not None)})"
    return tuple(_side(program, source, sides == side, f"{written}[{side}]") for side in range(len(shares)))


def _side(program: Program, source: Planned, keep: Array, written: str) -> Program:
    if not keep.any():
        warn(f"{written} is empty, since there are so few samples or groups", fix="try another seed")
    order = within_rounds(source.order, lambda order: Filtered(order, keep))
    return derived(program, f"{written}  # {keep.sum()} samples", source=source.reordered(order))


def weighted(
    program: Program,
    weights: Mapping[str, float] | Sequence[float] | Array | Callable[[Sample], float],
    *,
    num_samples: int | None = None,
) -> Program:
    """Draw each epoch's samples by weight, with replacement and in random order. Each draw is augmented anew.

    A sample comes about num_samples × its share of the weights times, with less noise than in independent draws.

    Args:
        weights: By key, as `ss.balanced_weights` gives them; or a function of the listed sample; or one for
            each sample in this pipe's order, which must not be shuffled. A weight of 0 leaves a sample out.
        num_samples: The epoch's length, over all ranks. By default it stays as it is.
    """
    source = plan_of(program, "weighted")
    order, listing = one_round(source.order), source.listing
    count = order.finite_length if num_samples is None else integer("num_samples", num_samples, 1)
    if callable(weights):
        indices, weight_of = order.members(), on_listing(program, weights)
        given: Any = [weight_of(listing.sample(index)) for index in indices.tolist()]
    elif hasattr(weights, "keys"):  # a pandas Series too, whose order need not be the pipe's
        indices = order.members()
        given = [_by_key(weights, listing.key(index)) for index in indices.tolist()]
    elif order.shuffles:
        raise ValueError("a list of weights would not match shuffled samples; leave shuffle out, as weighted shuffles")
    else:
        indices, given = order.locate(np.arange(order.finite_length), 0)[0], weights
    values = _checked_weights(given, len(indices), lambda place: listing.key(int(indices[place])))
    drawn = Weighted(indices[values > 0], values[values > 0], count)
    return derived(
        program,
        f"weighted(…, num_samples={count})",
        source=source.reordered(within_rounds(source.order, lambda _: drawn)),
    )


def _group_name(value: Any, sample: Sample) -> str:
    """7, 7.0 and "7" are one group, since tables read a column as any of them."""
    if isinstance(value, tuple):
        return "\0".join(_group_name(part, sample) for part in value)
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


def _by_key(weights: Any, key: str) -> Any:
    if key not in weights:
        raise ValueError(f"weights has no entry for the source's key {key!r}; to go by order, give a list")
    return weights[key]


def _checked_weights(given: Any, count: int, key_at: Callable[[int], str]) -> Array:
    values = np.asarray(given.cpu() if hasattr(given, "cpu") else given)
    if values.dtype.kind not in "buif":
        raise TypeError(f"weights must be numbers, got {given!r:.60}")
    if values.shape != (count,):
        raise ValueError(f"weights must be one number for each of the {count} samples, got shape {values.shape}")
    for place in np.flatnonzero(~(np.isfinite(values) & (values >= 0)))[:1].tolist():
        number(f"the weight of {key_at(place)!r}", values[place].item(), 0)
    if not values.any():
        raise ValueError("at least one weight must be above 0")
    return values.astype(np.float64)
