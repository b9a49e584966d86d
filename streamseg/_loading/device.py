"""Moving batches to a device. For CUDA, the next batch is pinned and copied while this one is used."""

import threading
from collections.abc import Generator
from functools import partial
from itertools import repeat
from typing import Any

import torch

from streamseg._loading.executors import Executor, map_in_order
from streamseg._loading.passes import Delivery
from streamseg._structures.tree import fitted, map_tensors

Deliveries = Generator[Delivery, None, None]


def checked_device(device: torch.device | str | int) -> torch.device:
    try:
        checked = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"device={device!r} is not a torch device: {error}") from error
    if checked.type == "cuda" and (checked.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device={device!r}, but torch finds {torch.cuda.device_count()} GPUs; use device=None")
    return checked


class Mover:
    """One loader's way to its device, if it has one."""

    def __init__(self, device: torch.device | None) -> None:
        self._device, self._thread, self._current = device, threading.get_ident(), 0
        # torch keeps freed memory for the stream that it was made on, so a new one in each pass would strand it.
        self._side_streams: dict[int, Any] = {}
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]  # starting CUDA here would bar a fork
            self.note_caller()

    def note_caller(self) -> None:
        """Plain "cuda" is the caller's current GPU. A prefetcher's thread has not chosen one, and so has GPU 0."""
        if self._device == torch.device("cuda"):
            current = torch.cuda.current_device()
            self._current = current if current or threading.get_ident() == self._thread else self._current

    def moved(self, deliveries: Deliveries, copier: Executor) -> Deliveries:
        """`copier` runs one job at a time."""
        if (device := self._device) is None:
            return deliveries
        if device.type != "cuda":
            return (one._replace(value=map_tensors(one.value, partial(_to, device), also="to")) for one in deliveries)
        self.note_caller()
        device = torch.device("cuda", self._current if device.index is None else device.index)
        if device.index not in self._side_streams:
            self._side_streams[device.index] = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]
        return _to_cuda(deliveries, device, self._side_streams[device.index], copier)


def _to(device: torch.device, value: Any) -> Any:
    return (fitted(value, device) if isinstance(value, torch.Tensor) else value).to(device)


def _to_cuda(deliveries: Deliveries, device: torch.device, side_stream: Any, copier: Executor) -> Deliveries:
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
