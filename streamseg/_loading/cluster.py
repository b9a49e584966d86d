"""The executor whose workers are on a Ray cluster. Each job is one of Ray's tasks.

Actors would hold their CPUs between passes, so a validation loader could wait for ever behind a training one.
"""

import io
import os
import pickle
import uuid
import weakref
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import ray

from streamseg._batching.memory import SMALL_BYTES, Allocate, MemoryPool
from streamseg._errors import DataError, printable
from streamseg._fields.collation import expanded
from streamseg._formats.recent import Recent
from streamseg._loading.executors import SECONDS_TO_STOP, Pending
from streamseg._loading.jobs import Failures, Job, Task
from streamseg._loading.processes.pickling import Raised, dumps, job_message, tasks_message
from streamseg._loading.processes.worker import pickled_result, prepared
from streamseg._loading.program import Program
from streamseg._loading.threads import Threads
from streamseg._loading.timeouts import named_inputs
from streamseg._storage import is_url, isfile
from streamseg._typing import Array

_RETRIES = 3
_MOST_COPIERS = 4
_LOADERS_KNOWN = 4

_tasks: Recent[list[Task] | Exception] = Recent(0, lambda _: 0, always_kept=_LOADERS_KNOWN)
_memory = MemoryPool()
_is_forked = False


Parcel: TypeAlias = tuple[Any, bool]
"""A buffer, and whether each of its bytes stands for an int64. Ray takes long to pickle classes and arrays."""


def _packed(buffer: memoryview) -> Parcel:
    """Ids that no field has made `Compact` are int64. Where nothing is lost, they too travel as one byte each."""
    if len(buffer) >= SMALL_BYTES and len(buffer) % 8 == 0:
        words = buffer.cast("Q")
        if all(word < 256 for word in words[:: len(words) // 64]) and np.asarray(words).max() < 256:
            np.copyto(values := _memory((len(words),), np.uint8), np.asarray(words), "unsafe")
            return pickle.PickleBuffer(values.data), True
    return pickle.PickleBuffer(buffer), False


def _unpacked(parcel: Parcel, allocate: Allocate) -> Array:
    values, is_wide = np.frombuffer(parcel[0], np.uint8), parcel[1]
    np.copyto(own := allocate(values.shape, np.int64 if is_wide else np.uint8), values)
    return own.view(np.uint8)


class _Arrival(pickle.Unpickler):
    """It expands `Compact` fields into the loader's memory."""

    def __init__(self, data: bytes, parcels: list[Parcel], allocate: Allocate) -> None:
        # Ray's memory is read-only, and batches that a loop keeps would fill it.
        super().__init__(io.BytesIO(data), buffers=[_unpacked(parcel, allocate) for parcel in parcels])
        self._allocate = allocate

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(expanded, allocate=self._allocate) if found is expanded else found


def _for_sending(task: Task) -> Task:
    """Steps after `batch` need the batch as it is."""
    return (
        replace(task, batching=replace(task.batching, is_sent=True)) if task.batching and not task.after.steps else task
    )


def _work(name: str, tasks: Any, sent: bytes) -> tuple[bytes, list[Parcel]]:
    """Runs on the cluster. Ray carries buffers through its shared memory, outside its own pickle."""
    try:
        data, buffers = pickled_result(_tasks.get(name, lambda: prepared(memoryview(tasks))), sent, _memory)
    except BaseException as error:
        data, buffers = dumps(Raised(error))
    return data, list(map(_packed, buffers))


# "DEFAULT" keeps it out of the trainer's placement group, whose CPUs are taken.
_remote_work: Any = ray.remote(
    num_cpus=1, max_retries=_RETRIES, scheduling_strategy="DEFAULT", enable_task_events=False
)(_work)


class Cluster:
    """It uses the cluster that the program is connected to, and never starts one."""

    def __init__(self, program: Program, tasks: list[Task], allocate: Allocate, workers: int, prefetch: int) -> None:
        self.depth = workers * prefetch
        self._program, self._tasks, self._connection = program, tasks, _connection()
        self._require_connection()
        self._name, message = uuid.uuid4().hex, tasks_message(list(map(_for_sending, tasks)))
        # A worker must ask its node for what is put, at each job. So a small message travels with the job instead.
        self._sent_tasks = message if len(message) < SMALL_BYTES else ray.put(np.frombuffer(message, np.uint8))
        self._copiers = Threads(allocate, min(workers, _MOST_COPIERS))
        self._unfinished: set[Any] = set()
        weakref.finalize(self, self._copiers.let_end)  # it is kept between passes

    @property
    def is_reusable(self) -> bool:
        return self._is_connected and not self._copiers.is_busy

    def submit(self, job: Job) -> Pending:
        self._require_connection()
        reference = _remote_work.remote(self._name, self._sent_tasks, job_message(self._tasks, job))
        self._unfinished.add(reference)
        # Asking now makes Ray bring the result to this node as soon as it is made.
        return self._copiers.submit(partial(self._result, job, reference, reference.future()))

    def whereabouts(self) -> None:
        return None

    def pause(self) -> None:
        self._copiers.pause()

    def interrupt(self) -> None:
        self._copiers.interrupt()

    def close(self) -> None:
        """A job that does not end in time is killed with its worker, which Ray replaces."""
        self.interrupt()
        if self._is_connected and (unfinished := list(self._unfinished)):
            _, stuck = ray.wait(unfinished, num_returns=len(unfinished), timeout=SECONDS_TO_STOP, fetch_local=False)
            for reference in stuck:
                ray.cancel(reference, force=True)
        self._unfinished.clear()
        if not _is_forked:
            self._copiers.close()

    @property
    def _is_connected(self) -> bool:
        return self._connection is not None and self._connection == _connection()

    def _require_connection(self) -> None:
        """Without one, nearly any call to Ray would start a cluster."""
        if _is_forked:
            raise RuntimeError("executor='ray' cannot work in a forked child, since Ray's connection does not survive")
        if not self._is_connected:
            raise RuntimeError("executor='ray' needs a connection to a cluster; call ray.init(address=...) first")

    def _result(self, job: Job, reference: Any, coming: Future[Any], allocate: Allocate) -> Any:
        while not wait([coming], SECONDS_TO_STOP).done:
            if not ray.is_initialized():
                raise RuntimeError("Ray was shut down while the loader was waiting for a batch")
        try:
            data, parcels = coming.result()
        except ray.exceptions.RayError as error:
            samples = named_inputs(self._program, job)
            raise RuntimeError(f"Ray could not finish the job with {samples}: {error}") from error
        finally:
            self._unfinished.discard(reference)
        result = _Arrival(data, parcels, allocate).load()
        if isinstance(result, Raised):
            _require_shared_files(raised := result.error())
            raise raised
        for failure in result.values() if isinstance(result, Failures) else ():
            _require_shared_files(failure)
        return result


def _require_shared_files(error: BaseException) -> None:
    """A node that lacks a mount must not turn sound files into bad samples."""
    if isinstance(error, DataError) and error.kind == "missing" and not is_url(error.path) and isfile(error.path):
        raise FileNotFoundError(
            printable(f"{error.path} is on this node, but not on the one that Ray chose; mount it on all, or use a URL")
        ) from error


def _connection() -> tuple[str, str] | None:
    if _is_forked or not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def _note_fork() -> None:
    global _is_forked
    _is_forked = ray.is_initialized()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
