"""The method that makes every tile a sample."""

from functools import partial
from typing import Any

import numpy as np

from streamseg._arguments import integer
from streamseg._listings.tiled import Preparation, TiledListing
from streamseg._loading.program import Program
from streamseg._loading.streams import Planned
from streamseg._pipe.building import derived
from streamseg._pipe.planned import plan_of, refuse_draws
from streamseg._plan.order import within_rounds
from streamseg._plan.sampling import Expanded
from streamseg._steps.decode import Decode
from streamseg._steps.draws import Occasion
from streamseg._steps.step import Chain
from streamseg._storage import Reads
from streamseg._structures.sample import Sample
from streamseg._structures.tile import TileGrid
from streamseg._typing import Array


def tiles(program: Program, *, height: int, width: int, stride: int | tuple[int, int] | None = None) -> Program:
    """Make every window of a sliding grid a sample, with the key "key@top,left". `ss.Stitcher` joins them again.

    The last tile of a row or a column moves back to end at the edge. It never pads: a smaller image is one
    smaller tile. Sizes come from the files' headers, which are read now, and from the steps so far, which must
    draw nothing. Those steps run once for each image while its tiles follow one another.

    Args:
        height, width: A tile's size, in pixels.
        stride: From one tile to the next, in pixels: one number, or (down, across). By default none overlap.
    """
    source, chain = plan_of(program, "tiles"), program.chain
    refuse_draws(program, "tiles")
    size = integer("height", height, 1), integer("width", width, 1)
    strides = size if stride is None else stride if isinstance(stride, tuple | list) else (stride, stride)
    if len(strides) != 2:
        raise TypeError(f"stride must be one number or (down, across), got {stride!r}")
    grid = TileGrid(size, (integer("stride", strides[0], 1), integer("stride", strides[1], 1)))
    if grid.stride[0] > size[0] or grid.stride[1] > size[1]:
        raise ValueError(f"stride={stride} is larger than the tile {size}, which would leave pixels out")

    is_listed = chain.is_maps
    label, finish = (partial(_prepared, steps) for steps in (chain.leading_maps(), chain))
    preparation = Preparation(label, None if is_listed else finish, chain.has_user_code)
    listing = TiledListing(source.listing, _prepared_shapes(source, chain), grid, preparation)
    return derived(
        program,
        f"tiles(height={height}, width={width}, stride={grid.stride})  # {len(listing)} tiles",
        source=Planned(listing, within_rounds(source.order, lambda order: Expanded(order, listing.firsts))),
        chain=Chain(() if is_listed else (Decode(),)),
    )


def _prepared(chain: Chain, sample: Sample, reads: Reads) -> Any:
    return chain.run(sample, Occasion("", reads=reads))


def _prepared_shapes(source: Planned, chain: Chain) -> Array:
    """(N, 2), with −1 outside the order. An unreadable file is one tile, whose error comes when it is decoded."""
    members, has_parts = source.order.members(), any(step.splits_by_part for step in chain.all_steps())
    shapes, known = np.full((len(source.listing), 2), -1), {}
    for index, (height, width) in zip(members.tolist(), source.listing.shapes(members).tolist(), strict=True):
        case = (height, width), source.listing.sample(index).identity.parts if has_parts else ()
        if case not in known:
            known[case] = chain.size_after(*case) if height else (0, 0)
        shapes[index] = known[case]
    return shapes
