"""Joining tiles' predictions, also across ranks."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from streamseg._arguments import flag
from streamseg._errors import some_of
from streamseg._loading.device import checked_device
from streamseg._pipe.datapipe import program_of
from streamseg._pipe.pipe import Pipe
from streamseg._plan.ranks import Place
from streamseg._structures.batch import Batch
from streamseg._structures.restore import dense_pairs
from streamseg._structures.stitching import Stitched, Stitching, on_tile
from streamseg._structures.tile import Tile

Prediction = Tensor | Sequence[Tensor]


class Stitcher:
    """Puts the predictions for a pipe's `tiles` together, and hands out each image as soon as it is whole.

    If the pipe is sharded over a process group, every rank must `add` each of its batches, and each image comes out
    on exactly one rank. Without a process group, give one stitcher the batches of all ranks.

    Args:
        pipe: The one that makes the batches.
        align_corners: As in `torch.nn.functional.interpolate`, wherever a prediction is resized.
        device: Where whole images are kept. By default, where the predictions are.
    """

    def __init__(
        self, pipe: Pipe[Any], *, align_corners: bool = False, device: torch.device | str | int | None = None
    ) -> None:
        if not isinstance(pipe, Pipe):
            raise TypeError(f"Stitcher takes the pipe that makes the tiles, got a {type(pipe).__name__}")
        self._program, self._align_corners = program_of(pipe), flag("align_corners", align_corners)
        if self._program.drop_last or self._program.tail == "drop":
            raise ValueError("drop_last and tail='drop' lose tiles, so the last image could never be whole")
        self._device = None if device is None else checked_device(device)
        self._stitchings: dict[str, Stitching] = {}
        self._open: dict[str, tuple[int, set[int]]] = {}
        """For each image that any rank has begun: that rank, and the numbers of its missing tiles."""

    def add(self, batch: Batch, prediction: Prediction | Sequence[Prediction]) -> list[Stitched]:
        """Take one step's predictions, and return the images that they complete. Fillers are left out.

        Args:
            prediction: As for `Batch.restore_dense`: (B, K, h, w) or (B, h, w), spanning the padded batch at any
                output stride. Floats are averaged in float32 where tiles overlap; class ids and booleans come from
                the tile in which a pixel lies deepest. For a batch with views, a list with one for each, to average.
        """
        if not isinstance(batch, Batch):
            raise TypeError(f"add takes the ss.Batch and its prediction, got a {type(batch).__name__}")
        own, place = self._tiles(batch, prediction), self._place()
        notes = [(tile, values.shape, values.dtype) for tile, values in own.values()]
        everyones: list[Any] = [notes] * place.world_size
        if place.world_size > 1:
            dist.all_gather_object(everyones, notes, _cpu_group(dist.group.WORLD))
        owners = [[self._note(tile, rank) for tile, _, _ in listed] for rank, listed in enumerate(everyones)]
        for (slot, (tile, _)), owner in zip(own.items(), owners[place.rank], strict=True):
            if owner == place.rank and tile.whole_key not in self._stitchings:
                label = batch.originals[slot] if batch.originals else None
                self._stitchings[tile.whole_key] = Stitching(tile, batch.histories[slot], label, batch.ignore_index)
        device = self._device or _device_of(prediction)
        for tile, values in _exchanged([values for _, values in own.values()], everyones, owners, place.rank):
            self._stitchings[tile.whole_key].add(tile.number, values.to(device))
        complete = [key for key, (_, missing) in self._open.items() if not missing]
        for key in complete:
            del self._open[key]
        return [self._stitchings.pop(key).finished(self._align_corners) for key in complete if key in self._stitchings]

    def finish(self) -> None:
        """Call it after the last batch. It raises a ValueError if an image still lacks tiles, and forgets them."""
        lacking = [f"{key!r} lacks {len(missing)}" for key, (_, missing) in self._open.items()]
        self._open, self._stitchings = {}, {}
        if lacking:
            raise ValueError(
                f"some tiles never came: {some_of(lacking)}; add every batch of every rank, put take and filter "
                "before tiles, and look in Loader.errors for tiles that were replaced"
            )

    def _place(self) -> Place:
        place = self._program.place()
        if place.world_size == 1 or not (dist.is_available() and dist.is_initialized()):
            return Place()
        if place != (dist.get_rank(), dist.get_world_size()):
            raise ValueError(f"tiles are stitched over the whole process group, but the pipe has shard{tuple(place)}")
        return place

    def _tiles(self, batch: Batch, prediction: Any) -> dict[int, tuple[Tile, Tensor]]:
        """By place in the batch."""
        views, predictions = (batch.views, prediction) if hasattr(batch, "views") else ([batch], [prediction])
        if isinstance(predictions, Tensor) or len(predictions) != len(views):
            raise ValueError(f"the batch has {len(views)} views, so give a list with a prediction for each")
        each: list[list[tuple[Tile, Tensor]]] = []
        for view, values in zip(views, predictions, strict=True):
            pairs = zip(dense_pairs(view, values), view.histories, strict=True)
            each.append([on_tile(one.detach(), history, self._align_corners) for (one, _), history in pairs])
        tiles = {}
        for slot in (~batch.is_filler).nonzero().flatten().tolist():
            (tile, first), *others = (view[slot] for view in each)
            if others and not first.is_floating_point():
                raise TypeError("class ids cannot be averaged over views; give logits or probabilities")
            tiles[slot] = tile, sum((v for _, v in others), first.float()) / len(views) if others else first
        return tiles

    def _note(self, tile: Tile, rank: int) -> int:
        """Tick a tile off, and return the rank that keeps its image: the first to meet it, which so has its label."""
        if tile.whole_key not in self._open:
            self._open[tile.whole_key] = rank, set(range(tile.grid.count(tile.whole_shape)))
        owner, missing = self._open[tile.whole_key]
        if tile.number not in missing:
            raise ValueError(f"tile {tile.number} of {tile.whole_key!r} came twice; add each batch of one pass once")
        missing.remove(tile.number)
        return owner


def _device_of(prediction: Any) -> torch.device:
    return prediction.device if isinstance(prediction, Tensor) else _device_of(prediction[0])


@lru_cache(maxsize=1)
def _cpu_group(world: Any) -> Any:
    return world if dist.get_backend(world) == "gloo" else dist.new_group(backend="gloo")


def _exchanged(own: list[Tensor], notes: list[Any], owners: list[list[int]], rank: int) -> list[tuple[Tile, Tensor]]:
    """Send each tile to its owner. Returns this rank's, in the plan's order, so that sums do not depend on ranks."""
    mine, transfers = [], []
    for sender, listed in enumerate(notes):
        for slot, ((tile, shape, dtype), owner) in enumerate(zip(listed, owners[sender], strict=True)):
            if sender == rank == owner:
                mine.append((tile, own[slot]))
            elif sender == rank:
                data = own[slot].cpu().reshape(-1).contiguous().view(torch.uint8)
                transfers.append((data, dist.isend(data, owner, _cpu_group(dist.group.WORLD), slot)))
            elif owner == rank:
                mine.append((tile, torch.empty(shape, dtype=dtype)))
                data = mine[-1][1].view(-1).view(torch.uint8)
                transfers.append((data, dist.irecv(data, sender, _cpu_group(dist.group.WORLD), slot)))
    for _, transfer in transfers:
        if transfer is not None:
            transfer.wait()
    return mine
