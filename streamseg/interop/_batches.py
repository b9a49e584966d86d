"""What the adapters of batches share."""

from streamseg._structures.batch import Batch
from streamseg._typing import Shape


def require_batch(batch: object, adapter: str) -> None:
    if not isinstance(batch, Batch):
        raise TypeError(f"{adapter} takes an ss.Batch, got a {type(batch).__name__}; put it after .batch(size)")


def own_shapes(batch: Batch) -> list[Shape]:
    """Each sample's (height, width) without the batch's padding, but with that of the pipe's own steps."""
    height, width = batch.images.tensors.shape[-2:]
    return [history.own_shape or (height, width) for history in batch.histories]
