"""Results and errors between our own processes. Arrays and tensors travel beside the pickle, not in it."""

import io
import pickle
import traceback
from typing import Any

import cloudpickle
import torch

from streamseg._errors import DataError
from streamseg._loading.jobs import Failures
from streamseg._typing import Array


class WorkerTraceback(Exception):
    """Shown as the cause of an error that was raised in a worker process."""


def _reduce_tensor(value: Any) -> Any:
    if type(value) is not torch.Tensor or not value.is_cpu or value.layout != torch.strided:
        return NotImplemented
    if value.requires_grad or value.is_quantized or value.is_nested or value.numel() == 0:
        return NotImplemented
    value = value.resolve_conj().resolve_neg()
    if not value.permute(sorted(range(value.ndim), key=value.stride, reverse=True)).is_contiguous():
        value = value.contiguous()
    memory = value.as_strided((value.numel(),), (1,)).view(torch.uint8).numpy()
    return _rebuild_tensor, (memory, value.dtype, tuple(value.shape), value.stride())


def _rebuild_tensor(
    memory: Array, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]
) -> torch.Tensor:
    return torch.from_numpy(memory).view(dtype).as_strided(shape, strides)


class _ByName(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return _reduce_tensor(value)


class _ByValue(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        reduced = _reduce_tensor(value)
        return super().reducer_override(value) if reduced is NotImplemented else reduced


def dumps(value: Any) -> tuple[bytes, list[memoryview]]:
    """The pickle and its buffers. Classes go by name if they can, so that the parent gets its own class back."""
    try:
        return _dumps(_ByName, value)
    except (pickle.PicklingError, AttributeError):
        return _dumps(_ByValue, value)


def _dumps(pickler: Any, value: Any) -> tuple[bytes, list[memoryview]]:
    file = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler(file, protocol=5, buffer_callback=buffers.append).dump(value)
    return file.getvalue(), [buffer.raw() for buffer in buffers]


class Raised:
    """An error with its type, attributes and notes, however its constructor is written."""

    def __init__(self, error: BaseException) -> None:
        self._traceback = "\n" + "".join(traceback.format_exception(error))
        whole = (form for form in (error, _Parts(error)) if _survives(form, str(error)))
        self._error = next(whole, RuntimeError(f"{type(error).__name__}: {error}"))

    def error(self) -> BaseException:
        error = self._error
        assert isinstance(error, BaseException)  # unpickling has turned any _Parts back
        error.__cause__ = WorkerTraceback(self._traceback)
        return error


class _Parts:
    def __init__(self, error: BaseException) -> None:
        self._parts = type(error), error.args, vars(error)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_error, self._parts


def _rebuild_error(kind: type[BaseException], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(attributes)
    return error


def _survives(candidate: object, message: str) -> bool:
    try:
        data, buffers = dumps(candidate)
        return str(pickle.loads(data, buffers=buffers)) == message
    except Exception:
        return False


def portable(result: Any) -> Any:
    """A job's result, with any collected errors reduced to what is sure to unpickle."""
    if isinstance(result, Failures):
        return Failures({slot: DataError(error.path, error.problem) for slot, error in result.items()})
    return result
