"""Moving batches to a device. For CUDA, the next batch is pinned and copied while this one is used."""

from collections.abc import Generator, Iterator
from itertools import repeat
from typing import Any

import torch

from streamseg._loading.executors import Executor, map_in_order
from streamseg._loading.passes import Delivery
from streamseg._structures.tree import map_tensors


def checked_device(device: torch.device | str | int) -> torch.device:
    try:
        checked = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"device={device!r} is not a torch device: {error}") from error
    if checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device={device!r}, but torch finds {torch.cuda.device_count()} GPUs; use device=None")
    return checked


def to_device(deliveries: Iterator[Delivery], device: torch.device) -> Generator[Delivery, None, None]:
    for delivery in deliveries:
        yield delivery._replace(value=map_tensors(delivery.value, lambda value: value.to(device), also="to"))


def to_cuda(deliveries: Iterator[Delivery], device: torch.device, copier: Executor) -> Generator[Delivery, None, None]:
    """`copier` runs jobs that are functions, one at a time."""
    # "cuda" means the caller's current device, which another thread would not know.
    device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
    side_stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def copy(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return (value.pin_memory() if value.device.type == "cpu" else value).to(device, non_blocking=True)

    def start_next_copy(_allocate: object) -> tuple[Delivery, Any] | None:
        if (delivery := next(deliveries, None)) is None:
            return None
        with torch.cuda.device(device), torch.cuda.stream(side_stream):
            return delivery._replace(value=map_tensors(delivery.value, copy)), side_stream.record_event()

    def claim(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value.to(device)  # an object whose tensors we cannot reach is copied on the user's stream
        # Else the allocator could hand this memory to the next copy while the training step still reads it.
        value.record_stream(torch.cuda.current_stream(device))
        return value

    for _, started in map_in_order(copier, repeat((None, start_next_copy))):
        if started is None:
            return
        delivery, copied = started
        torch.cuda.current_stream(device).wait_event(copied)
        yield delivery._replace(value=map_tensors(delivery.value, claim, also="to"))
