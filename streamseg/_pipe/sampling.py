"""The methods that choose among a pipe's samples."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from streamseg._arguments import integer, number
from streamseg._loading.program import Program
from streamseg._pipe.building import derived
from streamseg._pipe.planned import on_listing, plan_of
from streamseg._plan.chunked import ShuffledNearby
from streamseg._plan.order import Order, one_round, within_rounds
from streamseg._plan.sampling import Weighted
from streamseg._structures.sample import Sample
from streamseg._typing import Array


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
    drawn: Order = Weighted(indices[values > 0], values[values > 0], count)
    drawn = ShuffledNearby(drawn, chunks) if (chunks := listing.chunks()) else drawn
    return derived(
        program,
        f"weighted(…, num_samples={count})",
        source=source.reordered(within_rounds(source.order, lambda _: drawn)),
    )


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
