"""Joining tiles' predictions, also across ranks."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from numpy.typing import ArrayLike
from torch import Tensor

from streamseg._arguments import flag, probability
from streamseg._errors import some_of
from streamseg._fields.instances import Instances, objects_of
from streamseg._fields.objects import Objects
from streamseg._loading.device import checked_device
from streamseg._pipe.datapipe import program_of
from streamseg._pipe.gathering import cpu_group, gathered, group_place
from streamseg._pipe.pipe import Pipe
from streamseg._structures.batch import Batch
from streamseg._structures.meta import History
from streamseg._structures.restore import dense_pairs, geometries
from streamseg._structures.stitching import (
    Assembly,
    DenseStitching,
    ObjectStitching,
    Stitched,
    dense_on_tile,
    objects_on_tile,
)
from streamseg._structures.tile import Tile

Prediction = Tensor | Sequence[Tensor] | Sequence[Instances]


class Stitcher:
    """Takes a pipe's predictions back to whole original images, and hands out each image as soon as it is whole.

    It joins `tiles` and views, and a sample that is no tile comes out at once. If the pipe is sharded over a process
    group, every rank must `add` each of its batches, and each image comes out on exactly one rank. Without a process
    group, give one stitcher the batches of all ranks.

    Args:
        pipe: The one that makes the batches.
        align_corners: As in `torch.nn.functional.interpolate`, wherever a prediction is resized.
        device: Where whole images are kept. By default, where the predictions are. Objects are always NumPy arrays.
        min_iou: Objects of one class from two tiles are one if they agree this well where both tiles look.
    """

    def __init__(
        self,
        pipe: Pipe[Any],
        *,
        align_corners: bool = False,
        device: torch.device | str | int | None = None,
        min_iou: float = 0.5,
    ) -> None:
        if not isinstance(pipe, Pipe):
            raise TypeError(f"Stitcher takes the pipe that makes the batches, got a {type(pipe).__name__}")
        self._program, self._align_corners = program_of(pipe), flag("align_corners", align_corners)
        if self._program.drop_last or self._program.tail == "drop":
            raise ValueError("drop_last and tail='drop' lose tiles and samples, so the last images would be missing")
        self._device = None if device is None else checked_device(device)
        self._min_iou = probability("min_iou", min_iou)
        self._stitchings: dict[str, Assembly] = {}
        self._open: dict[str, tuple[int, set[int]]] = {}
        """For each image that any rank has begun: that rank, and the numbers of its missing tiles."""

    def add(self, batch: Batch, prediction: Prediction | Sequence[Prediction]) -> list[Stitched]:
        """Take one step's predictions, and return the images that they complete. Fillers are left out.

        Args:
            prediction: As for `Batch.restore_dense`: (B, K, h, w) or (B, h, w), spanning the padded batch at any
                output stride. Floats are averaged in float32 where tiles overlap; class ids and booleans come from
                the tile in which a pixel lies deepest. Or an `Instances` for each sample, in the batch's pixels, with
                `scores`. For a batch with views, a list with a prediction for each, to average or to merge.
        """
        if not isinstance(batch, Batch):
            raise TypeError(f"add takes the ss.Batch and its prediction, got a {type(batch).__name__}")
        views, predictions = _by_view(batch, prediction)
        are_objects = not isinstance(predictions[0], Tensor) and not all(isinstance(p, Tensor) for p in predictions[0])
        slots = (~batch.is_filler).nonzero().flatten().tolist()
        values = (_objects if are_objects else self._dense)(views, predictions, slots)
        device = None if are_objects else self._device or _device_of(prediction)
        placed = zip(slots, values, strict=True)
        # Without other ranks, each tile's scores are let go before the next one's are made.
        rounds = ([one] for one in placed) if self._is_alone else [placed]
        wholes = [whole for some in rounds for whole in self._taken(batch, some, device)]
        complete = [key for key, (_, missing) in self._open.items() if not missing]
        for key in complete:
            del self._open[key]
        return wholes + [self._stitchings.pop(key).finished() for key in complete if key in self._stitchings]

    @property
    def _is_alone(self) -> bool:
        return group_place(self._program).world_size == 1

    def _taken(self, batch: Batch, placed: Iterable[tuple[int, Any]], device: torch.device | None) -> list[Stitched]:
        """Add (slot, prediction) pairs, of objects if there is no `device`. Returns the samples that are no tiles."""
        are_objects = device is None

        def begun(slot: int) -> Assembly:
            return self._assembly(
                batch.histories[slot], batch.originals[slot] if batch.originals else None, are_objects
            )

        wholes, own, sent = [], {}, []
        for slot, value in placed:
            if (tile := batch.histories[slot].identity.tile) is None:
                (alone := begun(slot)).add(0, value if are_objects else value.to(device))
                wholes.append(alone.finished())
            else:
                own[slot] = tile
                sent.append(_as_bytes(value) if are_objects else value)
        rank = group_place(self._program).rank
        everyones = gathered(self._program, [(t, v.shape, v.dtype) for t, v in zip(own.values(), sent, strict=True)])
        owners = [[self._note(tile, sender) for tile, _, _ in listed] for sender, listed in enumerate(everyones)]
        for (slot, tile), owner in zip(own.items(), owners[rank], strict=True):
            if owner == rank and tile.whole_key not in self._stitchings:
                self._stitchings[tile.whole_key] = begun(slot)
        for tile, data in _exchanged(sent, everyones, owners, rank):
            value = pickle.loads(data.numpy().tobytes()) if are_objects else data.to(device)
            self._stitchings[tile.whole_key].add(tile.number, value)
        return wholes

    def finish(self) -> None:
        """Call it after the last batch. It raises a ValueError if an image still lacks tiles, and forgets them."""
        lacking = [f"{key!r} lacks {len(missing)}" for key, (_, missing) in self._open.items()]
        self._open, self._stitchings = {}, {}
        if lacking:
            raise ValueError(
                f"some tiles never came: {some_of(lacking)}; add every batch of every rank, put take and filter "
                "before tiles, and look in Loader.errors for tiles that were replaced"
            )

    def _assembly(self, history: History, label: ArrayLike | None, are_objects: bool) -> Assembly:
        if are_objects:
            return ObjectStitching(history, label, self._min_iou)
        return DenseStitching(history, label, self._align_corners)

    def _dense(self, views: list[Batch], predictions: Any, slots: list[int]) -> Iterator[Tensor]:
        """For each of `slots`, the mean over the views."""
        each = [dense_pairs(*pair) for pair in zip(views, predictions, strict=True)]

        def mean(slot: int) -> Tensor:
            first, *others = (
                dense_on_tile(pairs[slot][0].detach(), view.histories[slot], self._align_corners)
                for view, pairs in zip(views, each, strict=True)
            )
            if others and not first.is_floating_point():
                raise TypeError("class ids cannot be averaged over views; give logits or probabilities")
            return sum(others, first.float()) / len(views) if others else first

        return map(mean, slots)

    def _note(self, tile: Tile, rank: int) -> int:
        """Tick a tile off, and return the rank that keeps its image: the first to meet it, which so has its label."""
        if tile.whole_key not in self._open:
            self._open[tile.whole_key] = rank, set(range(tile.grid.count(tile.whole_shape)))
        owner, missing = self._open[tile.whole_key]
        if tile.number not in missing:
            raise ValueError(f"tile {tile.number} of {tile.whole_key!r} came twice; add each batch of one pass once")
        missing.remove(tile.number)
        return owner


def _by_view(batch: Batch, prediction: Any) -> tuple[list[Batch], Any]:
    views, predictions = (batch.views, prediction) if hasattr(batch, "views") else ([batch], [prediction])
    if isinstance(predictions, Tensor) or len(predictions) != len(views):
        raise ValueError(f"the batch has {len(views)} views, so give a list with a prediction for each")
    if not all(isinstance(one, Tensor | Sequence) for one in predictions):
        raise TypeError("a prediction is a tensor, or a list with a tensor or an ss.Instances for each sample")
    return views, predictions


def _objects(views: list[Batch], predictions: Any, slots: list[int]) -> list[Any]:
    """For each of `slots`, a list with each view's."""
    each = []
    for view, found in zip(views, predictions, strict=True):
        if len(found) != len(geometries(view)) or not all(type(one) is Instances for one in found):
            raise ValueError(f"expected a tensor or an ss.Instances for each of {len(view)} samples, got {found!r:.80}")
        order = objects_of(view.instances[0]).mirror_order if hasattr(view, "instances") else None
        each.append([objects_on_tile(found[slot], view.histories[slot], order) for slot in slots])
    return list(map(list, zip(*each, strict=True)))


def _as_bytes(views: list[Objects]) -> Tensor:
    """So that objects travel between ranks as tensors do."""
    return torch.frombuffer(bytearray(pickle.dumps(views)), dtype=torch.uint8)


def _device_of(prediction: Any) -> torch.device:
    return prediction.device if isinstance(prediction, Tensor) else _device_of(prediction[0])


def _exchanged(own: list[Tensor], notes: list[Any], owners: list[list[int]], rank: int) -> list[tuple[Tile, Tensor]]:
    """Send each tile to its owner. Returns this rank's, in the plan's order, so that sums do not depend on ranks."""
    mine, transfers = [], []
    for sender, listed in enumerate(notes):
        for slot, ((tile, shape, dtype), owner) in enumerate(zip(listed, owners[sender], strict=True)):
            if sender == rank == owner:
                mine.append((tile, own[slot]))
            elif sender == rank:
                data = own[slot].cpu().reshape(-1).contiguous().view(torch.uint8)
                transfers.append((data, dist.isend(data, owner, cpu_group(dist.group.WORLD), slot)))
            elif owner == rank:
                mine.append((tile, torch.empty(shape, dtype=dtype)))
                data = mine[-1][1].view(-1).view(torch.uint8)
                transfers.append((data, dist.irecv(data, sender, cpu_group(dist.group.WORLD), slot)))
    for _, transfer in transfers:
        if transfer is not None:
            transfer.wait()
    return mine
