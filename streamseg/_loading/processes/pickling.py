"""Results and errors between our own processes. Arrays and tensors travel beside the pickle, not in it."""

import io
import pickle
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle
import numpy as np
import torch

from streamseg._errors import restated
from streamseg._fields.field import Field
from streamseg._formats.paged import Paged
from streamseg._loading.jobs import Failures, Job, Task
from streamseg._rendering.nearest import NearestRaster
from streamseg._rendering.smooth import SmoothRaster
from streamseg._storage.urls import credentials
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


def _reduce_unfinished(value: Any) -> Any:
    """A field's own pickle renders it, after which further steps could give other pixels than they do in a thread."""
    if isinstance(value, Field):
        return object.__reduce_ex__(value, 5)
    if not (isinstance(value, SmoothRaster) or (isinstance(value, NearestRaster) and isinstance(value.source, Paged))):
        return _reduce_tensor(value)
    state = {name: getattr(value, name) for name in vars(type(value))["__slots__"]}
    state["_rendered"] = value.source if state["_rendered"] is value.source else None
    if state["_rendered"] is None and isinstance(value.source, np.ndarray) and state["warp"] is None:
        # A tile need not take its whole image along.
        (top, rows), (left, columns) = state["rows"].trimmed(), state["columns"].trimmed()
        if not (rows.is_resized or columns.is_resized) and rows.visible and columns.visible:
            window = np.ascontiguousarray(value.source[top : top + rows.size, left : left + columns.size])
            window.flags.writeable = False
            state |= {"source": window, "rows": rows, "columns": columns}
    arguments = (state["source"],) if isinstance(value, SmoothRaster) else (value.source, value.fill)
    return type(value), arguments, (None, state)


class _ByName(pickle.Pickler):
    def __init__(self, reduce: Callable[[Any], Any], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._reduce = reduce

    def reducer_override(self, value: Any) -> Any:
        return self._reduce(value)


class _ByValue(_ByName, cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        reduced = self._reduce(value)
        return cloudpickle.Pickler.reducer_override(self, value) if reduced is NotImplemented else reduced


def dumps(value: Any, is_finished: bool = True) -> tuple[bytes, list[memoryview]]:
    """The pickle and its buffers."""
    buffers: list[pickle.PickleBuffer] = []
    data = _dumps(value, _reduce_tensor if is_finished else _reduce_unfinished, buffers)
    return data, [buffer.raw() for buffer in buffers]


def dumps_job(job: Any) -> bytes:
    """One pickle with all its arrays."""
    return _dumps(job, _reduce_unfinished, None)


def tasks_message(tasks: list[Task]) -> bytes:
    """What a worker that is not forked needs before its first job."""
    try:
        return bytes(cloudpickle.dumps((tasks, credentials())))
    except Exception as error:
        raise TypeError(f"a step cannot be sent to worker processes ({error}); use executor='threads'") from error


def job_message(tasks: list[Task], job: Job) -> bytes:
    try:
        return dumps_job((tasks.index(job.task), job[1:]))
    except Exception as error:
        raise TypeError(f"an item cannot be sent to worker processes ({error}); use executor='threads'") from error


def _dumps(value: Any, reduce: Callable[[Any], Any], buffers: list[pickle.PickleBuffer] | None) -> bytes:
    """Classes go by name if they can, so that the other side gets its own class back."""
    options = {"protocol": 5, "buffer_callback": None if buffers is None else buffers.append}
    try:
        _ByName(reduce, file := io.BytesIO(), **options).dump(value)
    except (pickle.PicklingError, AttributeError):
        (buffers or []).clear()
        _ByValue(reduce, file := io.BytesIO(), **options).dump(value)
    return file.getvalue()


class Raised:
    """An error with its type, attributes and notes, however its constructor is written."""

    def __init__(self, error: BaseException) -> None:
        self._traceback = "\n" + "".join(traceback.format_exception(error))
        whole = (form for form in _forms(error) if _survives(form, str(error)))
        stand_in = RuntimeError(f"{type(error).__name__}: {error}")
        stand_in.__notes__ = list(getattr(error, "__notes__", ()))
        self._error = next(whole, stand_in)

    def error(self) -> BaseException:
        error = self._error
        assert isinstance(error, BaseException)  # unpickling has turned any _Parts back
        error.__cause__ = WorkerTraceback(self._traceback)
        return error


def _forms(error: BaseException) -> Iterator[object]:
    """From the whole error down to one without the attributes and arguments that do not pickle, such as a lock."""
    yield error
    yield _Parts(type(error), error.args, vars(error))
    attributes = {name: value for name, value in vars(error).items() if _survives(value)}
    yield _Parts(type(error), error.args, attributes)
    yield _Parts(type(error), (str(error),), attributes)


class _Parts:
    def __init__(self, *parts: Any) -> None:
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_error, self._parts


def _rebuild_error(kind: type[BaseException], arguments: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(attributes)
    return error


def _survives(candidate: object, message: str | None = None) -> bool:
    try:
        data, buffers = dumps(candidate)
        copy = pickle.loads(data, buffers=buffers)
        return message is None or str(copy) == message
    except Exception:
        return False


def portable(result: Any) -> Any:
    """A job's result, with any collected errors reduced to what is sure to unpickle."""
    if isinstance(result, Failures):
        return Failures({slot: restated(error) for slot, error in result.items()})
    return result
